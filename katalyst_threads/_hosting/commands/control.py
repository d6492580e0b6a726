"""The commands that run jobs or change the store."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC

from ..._base.errors import SchedulerConfigurationError, show
from ..._base.time import duration
from ..._scheduler.placement import placement_from_text
from ..._scheduler.reporting import find_orphans, remove_orphan
from ..._scheduler.scheduler import Scheduler, supervisor_of
from ..._scheduler.steering import Action, steer
from ..formatting import counted, format_datetime, printable, printable_table
from .command import Target


def run(target: Target, seconds: float | None, only_tags: str | None, skip_tags: str | None) -> str:
    """Run the jobs until a signal, or for `seconds`. Either list of tags replaces both settings."""
    if only_tags is not None or skip_tags is not None:
        supervisor_of(target.scheduler).placement = placement_from_text(only_tags, skip_tags)
    with _event_set_after(seconds) as until:
        target.run(until)
    return ""


def steer_jobs(scheduler: Scheduler, action: Action, name: str | None, tag: str | None) -> str:
    """Pause, resume or ask for a run of one job, or of all with a tag, through the store."""
    if (name is None) == (tag is None):
        got = "neither" if name is None else f"both {show(name)} and --tag {show(tag)}"
        raise SchedulerConfigurationError(f"{action} takes a job's NAME or --tag TAG; got {got}.")
    sentences = steer(supervisor_of(scheduler), action, name=name, tag=tag, needs_store=True)
    return "\n".join(map(printable, sentences))


def orphans(scheduler: Scheduler, *, remove: str | None) -> str:
    """List what is stored under names that nothing declares, or remove it for one name."""
    supervisor = supervisor_of(scheduler)
    if remove is not None:
        gone = remove_orphan(supervisor, remove)
        parts = ["its record"] if gone.has_record else []
        counts = {"waiting call": gone.waiting_calls, "failed call": gone.failed_calls}
        parts += [counted(count, noun) for noun, count in counts.items() if count]
        return printable(f'Removed "{gone.name}": {", ".join(parts) or "its calls"}.')
    rows = [["NAME", "RECORD", "LAST RUN", "WAITING CALLS", "FAILED CALLS"]]
    for each in find_orphans(supervisor):
        last = format_datetime(each.last_run_at, UTC) if each.last_run_at else "-"
        record = "yes" if each.has_record else "no"
        rows.append([each.name, record, last, f"{each.waiting_calls:,}", f"{each.failed_calls:,}"])
    if not rows[1:]:
        return "There are no orphans."
    advice = "Check that no other process still runs a name, then use `orphans --remove NAME`."
    return "\n".join([*printable_table(rows), "", advice])


@contextmanager
def _event_set_after(seconds: float | None) -> Iterator[threading.Event]:
    """Return an event for `run(until)` that is set after so many seconds, or never."""
    elapsed = threading.Event()
    limit = None if seconds is None else duration(seconds, "--for").total_seconds()
    timer = threading.Timer(limit or 0, elapsed.set)
    if limit is not None:
        timer.start()
    try:
        yield elapsed
    finally:
        timer.cancel()
