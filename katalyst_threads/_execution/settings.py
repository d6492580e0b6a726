"""A scheduler's options, after they have been checked."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TypeAlias

import attrs

from .._base.clock import Clock
from .._base.log import Log
from .._base.zones import Zone
from .._jobs.reports import RunRecord
from ..stores._store import Store

Around: TypeAlias = Callable[[], AbstractContextManager[object]]
Listener: TypeAlias = Callable[[RunRecord], object]


@attrs.frozen
class Settings:
    """The options of `Scheduler`, which documents them."""

    zone: Zone
    grace: timedelta | None
    clock: Clock
    log: Log
    around: tuple[Around, ...]
    listeners: tuple[Listener, ...]
    store: Store | None
