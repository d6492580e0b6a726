"""Closing schedulers when the process is told to end, or ends."""

import atexit
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._base.clock import Deadline
from .supervisor import Supervisor

# Not a WeakSet, which cannot be copied safely while other threads add to it.
_started: dict[weakref.ref[Supervisor], None] = {}


def close_at_exit(supervisor: Supervisor) -> None:
    """Close this scheduler at interpreter exit, if it is still open then."""
    _started[weakref.ref(supervisor, lambda gone: _started.pop(gone, None))] = None


@atexit.register  # Hooks run last first, so this one runs before loguru's removes the sinks.
def _close_all() -> None:
    """Stop every open scheduler before waiting for any, so that their graces do not add up."""
    supervisors = [
        each for ref in _started.copy() if (each := ref()) and each.started and not each.closed
    ]
    deadlines = [Deadline(each.settings.grace) for each in supervisors]
    for supervisor in supervisors:
        supervisor.stop()
    for supervisor, deadline in zip(supervisors, deadlines, strict=True):
        supervisor.close(deadline)


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on SIGINT or SIGTERM while the block lasts, if this is the main thread."""
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    old = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in old.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
