"""When a job's ticks fall, and when their runs start."""

import re

import attrs

from .._base.time import Micros
from .record import Record, Tally
from .triggers import Trigger


@attrs.frozen
class Schedule:
    """A job's trigger, with the options that shift its ticks."""

    name: str
    trigger: Trigger
    initial_delay: Micros = 0
    jitter: Micros = 0
    at_least_once: bool = False
    starts_paused: bool = False
    """Whether the job counts as paused until it has a record."""
    identity: str | None = attrs.field(
        init=False, default=attrs.Factory(lambda self: self.trigger.identity, takes_self=True)
    )
    """The trigger's `identity`, cached because it is too slow to compute at every run."""
    _in_words: str | None = attrs.field(init=False, default=None, eq=False)

    @property
    def in_words(self) -> str:
        """The trigger as text, the same in every process. Each poll asks, so it is cached."""
        if self._in_words is None:
            # A tzinfo without a name prints its address, which is another in each process.
            object.__setattr__(self, "_in_words", re.sub(r" at 0x\w+", "", str(self.trigger)))
        return self._in_words or ""

    @property
    def makes_up_ticks(self) -> bool:
        """Whether the job has asked for the ticks that were missed in downtime."""
        return self.at_least_once or self.trigger.runs_all_missed

    def new_record(self) -> Record:
        """Return the record of a job that has none yet."""
        return Record(tally=Tally(paused=self.starts_paused))

    def next_tick(self, record: Record) -> Micros | None:
        """Return the first tick that is not used up. The record must have its anchor."""
        return self.trigger.next(record, (record.anchor or 0) + self.initial_delay)

    def start_of(self, record: Record, tick: Micros) -> Micros:
        """Return a tick plus its jitter. The jitter is a hash, so all processes agree on it."""
        if not self.jitter:
            return tick
        import hashlib  # It loads OpenSSL, which is slow, and few jobs have jitter.

        digest = hashlib.sha256(f"{self.name} {record.anchor} {tick}".encode()).digest()
        return tick + int.from_bytes(digest) % self.jitter
