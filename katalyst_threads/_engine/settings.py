"""A scheduler's options, after they have been checked."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import attrs

from .._base.clock import Clock
from .._base.errors import SchedulerConfigurationError, show
from .._base.log import Log
from .._base.time import Micros, micros
from .._base.validation import as_tuple, check_callable
from .._base.zones import Zone
from .._jobs.options import ConcurrencyLimit, ScheduleConfig
from .._jobs.reports import RunRecord
from ..stores._store import Store

if TYPE_CHECKING:
    from .._scheduler.scheduler import Scheduler
    from .monitors import Monitor

T = TypeVar("T")
Around: TypeAlias = Callable[[], AbstractContextManager[object]]
Propagated: TypeAlias = ContextVar[Any] | Callable[[], Mapping[str, object] | None]
Listener: TypeAlias = Callable[[RunRecord], object]


class HostContext:
    """An `around` for a web framework's context, which also wraps listeners and monitors.

    `on_idle` is called on a job's thread before it waits, to free what the context has kept open.
    `for_test` is called on a test's thread, and returns the context for a run on that thread, which
    must leave the test's connections alone.
    """

    def __init__(
        self,
        factory: Around,
        on_idle: Callable[[], object] | None = None,
        for_test: Callable[[], Around] = lambda: nullcontext,
    ) -> None:
        self.factory = factory
        self.on_idle = on_idle
        self.for_test = for_test

    def __call__(self) -> AbstractContextManager[object]:
        return self.factory()


class LoadedOnUse:
    """A stand-in for an item of an option, such as a dotted path in Django's settings."""

    def load(self) -> Any:
        """Return the item."""
        raise NotImplementedError


def loaded(items: Iterable[T]) -> list[T]:
    """List an option's items, with what each `LoadedOnUse` stands for."""
    return [each.load() if isinstance(each, LoadedOnUse) else each for each in items]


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
    propagate: tuple[Propagated, ...]
    keep: timedelta | None
    scheduler: "Scheduler"
    on_idle: tuple[Callable[[], object], ...] = attrs.field(init=False)
    """The `on_idle` functions of the `HostContext`s in `around`."""

    @on_idle.default
    def _find_on_idle(self) -> tuple[Callable[[], object], ...]:
        return tuple(e.on_idle for e in self.around if isinstance(e, HostContext) and e.on_idle)

    def keep_of(self, config: ScheduleConfig) -> Micros | None:
        """Return how long a job's finished work is remembered, if it is."""
        keep = config.keep or self.keep
        return micros(keep) if keep else None

    @property
    def host_contexts(self) -> list[Around]:
        """The items of `around` that are a web framework's contexts."""
        return [each for each in self.around if isinstance(each, HostContext)]


def as_propagated(given: Iterable[Propagated]) -> tuple[Propagated, ...]:
    """Check a user's list of context variables and functions."""
    sources = tuple(dict.fromkeys(as_tuple(given, "propagate")))
    names = [each.name for each in sources if isinstance(each, ContextVar)]
    for each in sources:
        if not isinstance(each, ContextVar):
            check_callable(each, "propagate: what is no ContextVar")
        elif names.count(each.name) > 1:
            raise SchedulerConfigurationError(
                f"propagate has two ContextVars named {show(each.name)}, and a call stores them "
                "by name. Rename one."
            )
    return sources
