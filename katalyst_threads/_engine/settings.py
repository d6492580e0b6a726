"""A scheduler's options, after they have been checked."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .._base.clock import Clock
from .._base.log import Log
from .._base.zones import Zone
from .._jobs.options import ConcurrencyLimit
from .._jobs.reports import RunRecord
from ..stores._store import Store

if TYPE_CHECKING:
    from .._scheduler.scheduler import Scheduler
    from .monitors import Monitor

Around: TypeAlias = Callable[[], AbstractContextManager[object]]
Listener: TypeAlias = Callable[[RunRecord], object]


class HostContext:
    """An `around` for a web framework's context, which also wraps listeners and monitors.

    `on_idle` is called on a job's thread before it waits, to free what the context has kept open.
    """

    def __init__(self, factory: Around, on_idle: Callable[[], object] | None = None) -> None:
        self.factory = factory
        self.on_idle = on_idle

    def __call__(self) -> AbstractContextManager[object]:
        return self.factory()


@attrs.frozen(eq=False)
class Settings:
    """A scheduler's checked options. `Scheduler` documents each of them."""

    zone: Zone
    grace: timedelta | None
    clock: Clock
    log: Log
    around: tuple[Around, ...]
    listeners: tuple[Listener, ...]
    monitors: tuple["Monitor", ...]
    store: Store | None
    concurrency: ConcurrencyLimit | None
    scheduler: "Scheduler"
    on_idle: tuple[Callable[[], object], ...] = attrs.field(init=False)
    """The `on_idle` functions of the `HostContext`s in `around`."""

    @on_idle.default
    def _find_on_idle(self) -> tuple[Callable[[], object], ...]:
        return tuple(e.on_idle for e in self.around if isinstance(e, HostContext) and e.on_idle)

    @property
    def host_contexts(self) -> list[Around]:
        """The items of `around` that are a web framework's contexts."""
        return [each for each in self.around if isinstance(each, HostContext)]
