"""Keeping the lease of a call whose row an app's open transaction has locked.

Such a lease cannot be renewed in its row. So it is extended under a key of its own, which whoever
finds the row's lease expired reads before taking the call back.
"""

from collections.abc import Collection
from typing import Any, Self

import attrs

from .._base.time import Micros
from .._shared.connection_pool import StoreUnavailable
from .._shared.document import Change, all_succeeded
from .._shared.json_format import Fields, fields_of, replaceable_document
from .._shared.store_client import StoreClient


@attrs.define
class _Extensions:
    """The stored ends of a task's extended leases."""

    until: dict[str, Micros] = attrs.Factory(dict)
    """When each extended lease ends, by its token."""
    unknown: dict[str, Any] = attrs.Factory(dict)

    def copy(self) -> Self:
        # A shallow copy is enough, because `extend` replaces the `until` dict and never mutates it.
        return attrs.evolve(self)


class LeaseExtensions:
    """The extended leases of one task. Both methods raise if the store fails."""

    def __init__(self, client: StoreClient, task_key: str) -> None:
        self._client = client
        self._document = replaceable_document(
            f"{task_key}\tleases", _Extensions, _extensions_from, fields_of
        )

    def extend(self, tokens: Collection[str]) -> None:
        """Extend leases by their full length."""

        def rule(extensions: _Extensions, now: Micros) -> None:
            live = {token: until for token, until in extensions.until.items() if now < until}
            extensions.until = live | dict.fromkeys(tokens, now + self._client.lease_length)

        self._apply(Change(self._document, rule, urgent=True))

    def live_tokens(self) -> set[str]:
        """Read the extensions, and return the tokens of those that have not expired."""
        self._apply(change := self._document.read())
        value, now = change.snapshot.value, change.snapshot.time.now
        return {token for token, until in value.until.items() if now < until}

    def _apply(self, change: Change[_Extensions, None]) -> None:
        self._client.apply_once([change])
        if not all_succeeded([change]):
            raise StoreUnavailable(str(change.error))


def _extensions_from(fields: Fields) -> _Extensions:
    return _Extensions({token: int(at) for token, at in fields.pop("until").items()}, fields)
