"""The `health` command. It is a probe, so whatever state it finds, it exits with 0 or 1."""

import json
import socket
from datetime import datetime
from typing import NamedTuple

from ..._base.errors import SchedulerError
from ..._base.time import as_datetime
from ..._jobs.reports import Health, ProcessStatus
from ..._scheduler.reporting import report_on
from ..._scheduler.scheduler import Scheduler, supervisor_of
from ..._scheduler.supervisor import Supervisor
from ..formatting import as_json, counted, format_relative, printable, printable_table
from .command import FAILED, Result

_SET_A_STORE = "Give the scheduler one, with store= or, in Flask and Django, KATALYST_STORE."


class _Findings(NamedTuple):
    """What the `health` command has found."""

    health: Health
    processes: tuple[ProcessStatus, ...] = ()
    processes_stale: bool = False


def health(scheduler: Scheduler, *, local: bool, json_wanted: bool) -> Result:
    """Report on all the jobs, or with `local` only on whether this host has a live scheduler."""
    supervisor = supervisor_of(scheduler)
    try:
        found = _check_this_host(scheduler) if local else _check_everything(supervisor)
    except SchedulerError as error:
        found = _Findings(Health((str(error),)), processes_stale=True)
    now = as_datetime(supervisor.settings.clock.wall_us())
    text = _as_json(found) if json_wanted else _as_text(found, now)
    return Result(text, status=0 if found.health.ok else FAILED)


def _check_everything(supervisor: Supervisor) -> _Findings:
    report = report_on(supervisor, in_command=True)
    found = report.health
    if not (supervisor.process().store or supervisor.started):
        why = f"Without a store, a command cannot see other processes. {_SET_A_STORE}"
        found = Health((*found.problems, why), found.warnings)
    return _Findings(found, report.processes, report.processes_stale)


def _check_this_host(scheduler: Scheduler) -> _Findings:
    if (store := supervisor_of(scheduler).process().store) is None:
        why = f"Without a store no scheduler announces itself, so --local fails. {_SET_A_STORE}"
        return _Findings(Health((why,)))
    if store.poll is None:
        why = "With poll=None no scheduler announces itself, so --local fails. Set a poll."
        return _Findings(Health((why,)))
    host = socket.gethostname()
    here = tuple(each for each in scheduler.processes() if each.name.rpartition(":")[0] == host)
    problems = () if here else (f'No scheduler on the host "{host}" is announcing itself.',)
    return _Findings(Health(problems), here)


def _as_json(found: _Findings) -> str:
    fields = {
        "ok": found.health.ok,
        "problems": found.health.problems,
        "warnings": found.health.warnings,
        "processes": [as_json(each) for each in found.processes],
        "processes_stale": found.processes_stale,
    }
    return json.dumps(fields, indent=2)


def _as_text(found: _Findings, now: datetime) -> str:
    problems = found.health.problems
    lines = [f"Not healthy: {counted(len(problems), 'problem')}." if problems else "Healthy."]
    lines += [printable(f"Problem: {each}") for each in problems]
    lines += [printable(f"Warning: {each}") for each in found.health.warnings]
    rows = [["PROCESS", "STARTED", "SEEN", "JOBS"]]
    for each in found.processes:
        started, seen = format_relative(each.started_at, now), format_relative(each.seen_at, now)
        rows.append([each.name, started, seen, f"{len(each.jobs):,}"])
    return "\n".join([*lines, "", *printable_table(rows)] if found.processes else lines)
