"""Closing schedulers when the process is told to end, or ends."""

import atexit
import functools
import multiprocessing
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from .._base.clock import Deadline
from . import close_log, interpreter_exit
from .supervisor import Supervisor

# Not a WeakSet, which cannot be copied safely while other threads add to it.
_started: dict[weakref.ref[Supervisor], None] = {}
_exit_deadlines: "weakref.WeakKeyDictionary[Supervisor, Deadline]" = weakref.WeakKeyDictionary()
_with_calls: dict[Supervisor, int | None] = {}
"""The unstarted schedulers that hold calls in memory.

The value is the pid of the server's master, if its forked workers inherit the calls.
"""
# The signal that began the exit, and whether the drain has begun. Both are kept by pid, because a
# forked child inherits them.
_exit_signals: dict[int, int] = {}
_draining: set[int] = set()


def close_at_exit(supervisor: Supervisor) -> None:
    """Close this scheduler at exit, if it is started and still open then."""
    _started[weakref.ref(supervisor, lambda gone: _started.pop(gone, None))] = None
    _with_calls.pop(supervisor, None)
    _add_thread_hook()
    if multiprocessing.parent_process():
        _add_multiprocessing_hook(os.getpid())


def warn_of_calls_at_exit(supervisor: Supervisor) -> None:
    """Warn at exit of the calls in memory of a scheduler that was never started."""
    _with_calls[supervisor] = os.getpid() if supervisor.host.is_master() else None


def grace_deadline(supervisor: Supervisor) -> Deadline:
    """Return the end of the grace period.

    At exit the first deadline is reused, so `close()` in a user's exit hook adds no second grace.
    """
    return _exit_deadlines.get(supervisor) or Deadline(supervisor.settings.grace)


def close_all() -> None:
    """Close every open scheduler, as the process ends."""
    close_together(open_schedulers())


def close_together(supervisors: list[Supervisor], *, logs_stop: bool = True) -> None:
    """Stop each scheduler before waiting for any, so that their graces do not add up."""
    deadlines = {each: grace_deadline(each) for each in supervisors}
    _exit_deadlines.update(deadlines)
    for supervisor in deadlines:
        supervisor.stop()
    for supervisor, deadline in deadlines.items():
        supervisor.close(deadline, logs_stop=logs_stop)


def exit_on_signal(number: int, *, wait_for_threads: bool = True) -> None:
    """Have a signal raise `SystemExit`, if it would otherwise kill the process with no drain.

    Without `wait_for_threads`, the signal still kills a process that has non-daemon threads left
    after the drain.
    """
    on_main = threading.current_thread() is threading.main_thread()
    if on_main and signal.getsignal(number) is signal.SIG_DFL:
        _add_thread_hook()
        signal.signal(number, functools.partial(_exit, os.getpid(), wait_for_threads))


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Call `stop` on SIGINT or SIGTERM while the block lasts, if this is the main thread.

    Yield a list, to which each signal that is received is appended.
    """
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        stop()

    on_main = threading.current_thread() is threading.main_thread()
    names = ("SIGINT", "SIGTERM", "SIGBREAK") if on_main else ()  # The last is Windows' Ctrl-Break.
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    old = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in old.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def open_schedulers() -> list[Supervisor]:
    """List the schedulers that were started in this process, and are not closed or closing."""
    started = [each for ref in _started.copy() if (each := ref()) and each.started]
    return [each for each in started if not (each.closed or each in _exit_deadlines)]


def _exit(installed_in: int, wait_for_threads: bool, number: int, _: object) -> None:
    if os.getpid() != installed_in:
        # A forked child, such as a pool's worker, inherited this handler, and should die of the
        # signal.
        _end_by_signal(number)
    elif installed_in not in _draining:  # A repeated signal must not cut the drain short.
        if not wait_for_threads:
            _exit_signals[installed_in] = number
        sys.exit(0)


def _end_by_signal(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@functools.cache
def _add_thread_hook() -> None:
    interpreter_exit.call_before_pools_close(_close_before_pools)


@functools.cache
def _add_multiprocessing_hook(pid: int) -> None:
    """Close the schedulers first when a `multiprocessing` child exits.

    Before Python 3.13, such a child closes its queues and pools before `threading`'s exit hooks
    run.
    """
    from multiprocessing.util import Finalize

    Finalize(None, _close_unless_threads_serve, exitpriority=sys.maxsize)


def _close_unless_threads_serve() -> None:
    if not interpreter_exit.ServingThreads().exist():
        close_all()


def _close_before_pools() -> None:
    """Wait for the threads that still serve, then drain while the pools are open."""
    if number := _exit_signals.get(os.getpid()):
        _drain()
        if interpreter_exit.ServingThreads().exist():
            _end_by_signal(number)
    elif open_schedulers():
        serving = interpreter_exit.ServingThreads()
        try:
            with interpreter_exit.main_thread_ended() as can_wait:
                if can_wait or not serving.exist():
                    try:
                        serving.wait()
                    finally:  # Ctrl-C ends the wait, and the jobs are still drained.
                        _drain()
        except BaseException:
            interpreter_exit.close_process_pools()
            raise


def _drain() -> None:
    _draining.add(os.getpid())
    close_all()


# This hook is for a scheduler that starts after the main thread has ended. Hooks run last first, so
# it runs before loguru's, which removes the sinks, and before the one that the first
# `weakref.finalize` registers, which removes temporary folders. The dummy `finalize` makes sure
# that weakref has registered its hook before ours.
weakref.finalize(close_all, int).detach()
atexit.register(close_all)


def unstarted_with_calls() -> list[Supervisor]:
    """List the schedulers whose calls in memory an exit would drop."""
    return list(_with_calls.copy())


@atexit.register
def warn_of_unstarted_calls(spared: Container[Supervisor] = ()) -> None:
    """Warn, once, of the calls in memory that no scheduler was started for."""
    for supervisor in [each for each in unstarted_with_calls() if each not in spared]:
        master = _with_calls.pop(supervisor, None)
        was_started = supervisor.started or supervisor.started_in_parent
        if not (was_started or supervisor.closed or master == os.getpid()):
            close_log.warn_of_dropped_work(supervisor.log, supervisor.process())
