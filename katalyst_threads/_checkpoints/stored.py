"""A checkpoint as the store holds it: format 1, under a key of its own beside the job's record."""

import json
from typing import NamedTuple

from .._base.errors import SchedulerConfigurationError
from .._base.time import Micros
from .._engine.ledger import Work
from .._shared.json_format import Fields, dump, load, take, to_json
from .._shared.store_client import StoreClient
from ..stores._store import Row, Write, key_in

MISSING = Row(None, None)
NO_VALUE = "null"


class Saved(NamedTuple):
    """The text of a checkpoint's row, decoded."""

    value: str
    """The user's value, as JSON."""
    used_at: Micros
    """When it was last saved or taken over."""
    key: str | None
    """The key of its call, if it is a call's."""


def prefix_of(client: StoreClient, job: str) -> str:
    """Return what the keys of a job's checkpoints begin with. Their work's id follows."""
    return key_in(client.store, f"{job}\tcheckpoint\t")


def decode(text: str | None) -> Saved:
    """Read a row's text. Raise if it is damaged or of a newer format."""

    def read(fields: Fields) -> Saved:
        used_at, key = take(fields, "used_at", int), take(fields, "key", str | None)
        return Saved(to_json(fields["value"]), used_at, key)

    if text is None:
        return Saved(NO_VALUE, 0, None)
    return load(text, read, "checkpoint", "Repair it, or delete it to start that work afresh.")


class CheckpointRow:
    """One checkpoint, on the scheduler's own connections. Methods raise `StoreUnavailable`.

    It does not go through the client's batches, as on SQLite one of those may be waiting for the
    transaction of the very body that reads.
    """

    def __init__(self, client: StoreClient, job: str, work: Work) -> None:
        self.key = prefix_of(client, job) + work.id
        self.work = work
        self._job = job
        self._client = client

    def text_for(self, value: str) -> str:
        """Return the row's text for a value. It is ASCII, which any database holds."""
        now = self._client.store_clock.estimate()
        return dump({"used_at": now, "key": self.work.key, "value": json.loads(value)})

    def value_of(self, row: Row) -> str:
        """Return the value in a row."""
        try:
            return decode(row.text).value
        except SchedulerConfigurationError as error:
            raise SchedulerConfigurationError(f'Job "{self._job}" cannot go on: {error}') from None

    def read(self) -> Row:
        """Return the row as it was last committed."""
        rows, _ = self._client.pool.read(lambda each: each.read([self.key]))
        return rows.get(self.key, MISSING)

    def swap(self, old_version: str | None, version: str, value: str) -> bool:
        """Write a value, unless the row has changed or a transaction has locked it."""
        write = Write(self.key, old_version, version, self.text_for(value))
        return bool(self._client.pool.use(lambda each: each.swap([write]), urgent=False))

    def delete(self) -> None:
        """Delete the row."""
        self._client.pool.use(lambda each: each.delete([self.key]), urgent=False)
