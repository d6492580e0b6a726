"""Carrying out what a form posts to `/action`, and logging who asked."""

from collections.abc import Mapping
from http import HTTPStatus

from .._base.errors import JobNotFoundError, SchedulerConfigurationError, SchedulerError
from .._scheduler.steering import steer
from .._scheduler.supervisor import Supervisor
from .._scheduler.task_access import calls_of


def act(
    supervisor: Supervisor, form: Mapping[str, str], user: str | None
) -> tuple[HTTPStatus, str]:
    """Carry out one action, and say what came of it."""
    name, action, key = form.get("job", ""), form.get("action", ""), form.get("key") or None
    try:
        status, text = HTTPStatus.OK, _carry_out(supervisor, name, action, key)
    except JobNotFoundError as error:
        status, text = HTTPStatus.NOT_FOUND, str(error)
    except SchedulerConfigurationError as error:
        status, text = HTTPStatus.BAD_REQUEST, str(error)
    except SchedulerError as error:
        status, text = HTTPStatus.CONFLICT, str(error)
    # With repr(), a line break in a field cannot pass for another line of the log.
    supervisor.log.emit(
        "INFO" if status is HTTPStatus.OK else "WARNING",
        "Status page: {} asked for {!r} on job {job!r}{}. {}",
        f"user {user!r}" if user else "an unnamed user",
        action,
        "" if key is None else f", call {key!r}",
        " ".join(text.split()),
        job=name,
    )
    return status, text


def _carry_out(supervisor: Supervisor, name: str, action: str, key: str | None) -> str:
    match action, key:
        case ("pause" | "resume" | "run-now") as verb, None if name:
            return " ".join(steer(supervisor, verb, name=name))
        case "run-now", str(key):
            calls_of(supervisor, name).run_now(key)
            return f'Call "{key}" of task "{name}" is due now.'
        case "unschedule", str(key):
            return _unschedule(supervisor, name, key)
    raise SchedulerConfigurationError(
        "Post a job, and the action pause, resume or run-now. For a call, post its key too, and "
        "the action run-now or unschedule."
    )


def _unschedule(supervisor: Supervisor, name: str, key: str) -> str:
    call = calls_of(supervisor, name).unschedule(key, None)
    if call is None:
        raise JobNotFoundError(f'Task "{name}" has no call with the key "{key}".')
    running = " Its run in flight goes on." if call.state == "running" else ""
    return f'Call "{key}" of task "{name}" is removed.{running}'
