"""The commands that retry, remove and cancel."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..._base.errors import SchedulerConfigurationError
from ..._scheduler import repair
from ..._scheduler.scheduler import Scheduler, supervisor_of
from ..._scheduler.steering import check_has_store, check_is_shared
from ..._scheduler.supervisor import Supervisor
from ..formatting import printable


def retry_or_remove(
    scheduler: Scheduler, verb: str, name: str, key: str | None, failed: bool, error: str | None
) -> str:
    """Do that to one call, or to the failed ones."""
    supervisor, is_retry = _steering(scheduler, verb, name), verb == "retry"
    if (key is not None) == (failed or error is not None):
        raise SchedulerConfigurationError(
            f"{verb} takes either a call's KEY, or --failed with or without --error TEXT."
        )
    if key is not None:
        done = (repair.retry_call if is_retry else repair.remove_call)(supervisor, name, key)
    else:
        with _progress_line() as show:
            done = repair.clear_failed(supervisor, name, error, retry=is_retry, on_progress=show)
    return printable(done.text)


def cancel(scheduler: Scheduler, name: str, key: str | None) -> str:
    """Cancel a call, or a job's run in progress."""
    return printable(repair.cancel(_steering(scheduler, "cancel", name), name, key).text)


def _steering(scheduler: Scheduler, verb: str, name: str) -> Supervisor:
    supervisor = supervisor_of(scheduler)
    check_has_store(supervisor, verb)
    check_is_shared(supervisor, verb, name)
    return supervisor


@contextmanager
def _progress_line() -> Iterator[Callable[[int], object]]:
    """Count on one line of a terminal, and wipe that line at the end."""

    def write(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text:30}\r", end="", file=sys.stderr, flush=True)

    try:
        yield lambda count: write(f"{count:,} calls so far")
    finally:
        write("")
