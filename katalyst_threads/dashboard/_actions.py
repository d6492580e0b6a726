"""Carrying out what a form posts to `/action`, and logging who asked."""

from collections.abc import Mapping
from http import HTTPStatus

from .._base.errors import (
    JobNotFoundError,
    SchedulerConfigurationError,
    SchedulerError,
    SchedulerStateError,
)
from .._scheduler import repair
from .._scheduler.repair import Done
from .._scheduler.reporting import report_on
from .._scheduler.steering import steer
from .._scheduler.supervisor import Supervisor


def act(
    supervisor: Supervisor, form: Mapping[str, str], user: str | None
) -> tuple[HTTPStatus, Done]:
    """Carry out one action, and say what came of it."""
    name, action, key = form.get("job", ""), form.get("action", ""), form.get("key") or None
    try:
        status, done = HTTPStatus.OK, _carry_out(supervisor, name, action, key, form)
    except JobNotFoundError as error:
        status, done = HTTPStatus.NOT_FOUND, Done(str(error))
    except SchedulerConfigurationError as error:
        status, done = HTTPStatus.BAD_REQUEST, Done(str(error))
    except SchedulerError as error:
        status, done = HTTPStatus.CONFLICT, Done(str(error))
    # With repr(), a line break in a field cannot pass for another line of the log.
    supervisor.log.emit(
        "INFO" if status is HTTPStatus.OK else "WARNING",
        "Status page: {} asked for {!r} on job {job!r}{}. {}",
        f"user {user!r}" if user else "an unnamed user",
        action,
        "" if key is None else f", call {key!r}",
        " ".join(done.text.split()),
        job=name,
    )
    return status, done


def _carry_out(
    supervisor: Supervisor, name: str, action: str, key: str | None, form: Mapping[str, str]
) -> Done:
    match action, key:
        case ("pause" | "resume" | "run-now") as verb, None if name:
            return Done(" ".join(steer(supervisor, verb, name=name)))
        case "cancel-run", None if name:
            return _cancel_run(supervisor, name, form.get("runs"))
        case (("retry-failed" | "remove-failed"), None) if name:
            error = form.get("error") or None
            return repair.clear_failed(supervisor, name, error, retry=action == "retry-failed")
        case "run-now", str(key):
            return repair.retry_call(supervisor, name, key)
        case "unschedule", str(key):
            return repair.remove_call(supervisor, name, key)
        case "cancel", str(key):
            return repair.cancel(supervisor, name, key)
    raise SchedulerConfigurationError(
        "Post a job, and the action pause, resume or run-now, or else cancel-run, retry-failed or "
        "remove-failed. For a call, post its key too, and the action cancel, run-now or unschedule."
    )


def _cancel_run(supervisor: Supervisor, name: str, runs_shown: str | None) -> Done:
    """Cancel the run that the reader saw, and no later one."""
    (job,) = report_on(supervisor, only=name).jobs
    if runs_shown not in (None, str(job.status.runs)):
        raise SchedulerStateError(f'That run of job "{name}" has ended, so nothing was cancelled.')
    return repair.cancel(supervisor, name, None)
