"""What has become of the calls that the reader has just run, for the messages about them."""

import json
from contextlib import suppress
from datetime import UTC, datetime

from .._base.errors import SchedulerError
from .._hosting.formatting import format_datetime
from .._scheduler.supervisor import Supervisor
from .._scheduler.task_access import calls_of
from ._html import Html, shortened, tag
from ._run_error import ended_at
from ._view import View

_LONGEST_ERROR = 160


def watch(supervisor: Supervisor, name: str, key: str) -> str | None:
    """Return the name under which the script asks what a call that is about to be run has done."""
    with suppress(SchedulerError):
        call = calls_of(supervisor, name).reader.get(key)
        last = call.last_run.started_at.isoformat() if call and call.last_run else None
        return json.dumps([name, key, last])
    return None


def follow_ups(supervisor: Supervisor, view: View) -> Html:
    """Render a message for each watched call that has failed since."""
    messages = []
    for watched in view.watched:
        with suppress(SchedulerError, TypeError, ValueError):
            name, key, before = json.loads(watched)
            call = calls_of(supervisor, name).reader.get(key)
            run = call.last_run if call else None
            if run and run.error and run.started_at != (before and datetime.fromisoformat(before)):
                when = format_datetime(ended_at(run), UTC)
                text = f'Call "{key}" failed{" again" * bool(before)} at {when}: '
                messages.append(
                    tag("p", text, shortened(run.error, _LONGEST_ERROR), data_watch=watched)
                )
    return tag("div", *messages, id="follow-ups")
