"""What processes store about themselves, and its JSON.

The *roster* lists the processes' ids, and changes only when one comes or goes. Each process has a
small *heartbeat*, which it writes at every poll, and a *job list*, which it writes when it changes.
"""

from typing import Any, NamedTuple, Self

import attrs

from .._base.time import Micros, as_datetime
from .._engine.ledger import RunId
from .._jobs.reports import Progress
from .._shared.document import Document
from .._shared.json_format import fields_of, replaceable_document, take
from ..stores._store import Store, key_in

ALL_JOBS = ""
"""As a notice, stands for more jobs than a heartbeat has room for. No job has this name."""
JOB_LIST_LOST = "\tjobs"
"""As a notice, asks a process to write its job list again."""


@attrs.define
class Roster:
    """The processes that may be live."""

    ids: dict[str, Micros] = attrs.Factory(dict)
    """Each process's id, and when it counts as gone if it never writes a heartbeat."""
    unknown: dict[str, Any] = attrs.Factory(dict)

    def copy(self) -> Self:
        return attrs.evolve(self, ids=self.ids.copy())


class Trouble(NamedTuple):
    """A problem or a warning."""

    is_problem: bool
    text: str


class LongRun(NamedTuple):
    """A run that is past its time limit, or has taken a minute."""

    token: str
    time_left: Micros | None
    """Until its time limit, as of the heartbeat."""
    stack: str


@attrs.define
class Heartbeat:
    """A process's sign of life. One that was never written has no name."""

    name: str = ""
    started: Micros = 0
    seen: Micros = 0
    until: Micros = 0
    """After this the process counts as gone."""
    revision: int = 0
    """The revision of the process's job list."""
    long_runs: dict[str, LongRun] = attrs.Factory(dict)
    notices: list[str] = attrs.Factory(list)
    """The jobs that other processes have resumed, paused or asked to run, since its last poll."""
    emptied_at: Micros = 0
    """When the process last found that the store had been emptied, if it has."""
    progress: dict[RunId, Progress] = attrs.Factory(dict)
    trouble: list[Trouble] = attrs.Factory(list)
    """The problems and warnings of the jobs that the process does not share."""
    unknown: dict[str, Any] = attrs.Factory(dict)

    def copy(self) -> Self:
        return attrs.evolve(self)  # Rules replace its collections, and never change them.


@attrs.define
class JobList:
    """The jobs that a process declares."""

    running: list[str] = attrs.Factory(list)
    others: list[str] = attrs.Factory(list)
    """The names of the jobs that are placed elsewhere, or have ended."""
    ended_by: dict[str, str] = attrs.Factory(dict)
    """What cancelled or ended a shared job in this process."""
    revision: int = 0
    schedules: dict[str, str] = attrs.Factory(dict)
    """The schedule of each shared job that it runs, in words."""
    unknown: dict[str, Any] = attrs.Factory(dict)

    def copy(self) -> Self:
        return attrs.evolve(self)  # Rules replace its collections, and never change them.


def roster_in(store: Store) -> Document[Roster]:
    """Return the document of a namespace's roster."""
    return replaceable_document(key_in(store, "\tprocesses"), Roster, _roster_from, fields_of)


def heartbeat_in(store: Store, process_id: str) -> Document[Heartbeat]:
    """Return the document of a process's heartbeat."""
    key = key_in(store, f"\tprocess\t{process_id}")
    return replaceable_document(key, Heartbeat, _heartbeat_from, _fields_of_heartbeat)


def job_list_in(store: Store, process_id: str) -> Document[JobList]:
    """Return the document of a process's job list."""
    key = key_in(store, f"\tprocess\t{process_id}\tjobs")
    return replaceable_document(key, JobList, _job_list_from, _fields_if_set)


def _fields_if_set(value: Heartbeat | JobList) -> dict[str, Any]:
    """Leave out the optional fields that are empty."""
    return {
        name: each
        for name, each in fields_of(value).items()
        if each or name not in ("emptied_at", "progress", "schedules", "trouble")
    }


def _fields_of_heartbeat(heartbeat: Heartbeat) -> dict[str, Any]:
    progress = [(*run, *attrs.astuple(each)) for run, each in heartbeat.progress.items()]
    return _fields_if_set(heartbeat) | ({"progress": progress} if progress else {})


def _roster_from(fields: dict[str, Any]) -> Roster:
    return Roster({key: int(until) for key, until in fields.pop("ids").items()}, fields)


def _heartbeat_from(fields: dict[str, Any]) -> Heartbeat:
    started, seen, until = (take(fields, name, int) for name in ("started", "seen", "until"))
    as_datetime(started), as_datetime(seen)  # A bad time raises now, not when displayed.
    long_runs = {
        job: LongRun(str(token), None if left is None else int(left), str(stack))
        for job, (token, left, stack, *_) in fields.pop("long_runs").items()
    }
    name, revision = take(fields, "name", str), take(fields, "revision", int)
    notices, emptied_at = _texts(fields, "notices"), take(fields, "emptied_at", int, 0)
    as_datetime(emptied_at)
    progress = {RunId(*each[:3]): Progress(*each[3:6]) for each in fields.pop("progress", ())}
    trouble = [Trouble(bool(each[0]), str(each[1])) for each in fields.pop("trouble", ())]
    return Heartbeat(
        name,
        started,
        seen,
        until,
        revision,
        long_runs,
        notices,
        emptied_at,
        progress,
        trouble,
        fields,
    )


def _job_list_from(fields: dict[str, Any]) -> JobList:
    ended_by = {job: str(why) for job, why in fields.pop("ended_by").items()}
    schedules = {job: str(text) for job, text in fields.pop("schedules", {}).items()}
    running, others = _texts(fields, "running"), _texts(fields, "others")
    return JobList(running, others, ended_by, take(fields, "revision", int), schedules, fields)


def _texts(fields: dict[str, Any], name: str) -> list[str]:
    return [str(each) for each in take(fields, name, list)]
