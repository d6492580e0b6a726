"""The buttons that change a job or a call. `_actions.py` carries out what they post."""

from collections.abc import Mapping

from .._jobs.reports import Call, JobState
from .._status.job_report import JobReport
from ._html import Html, hidden_inputs, tag
from ._view import View, row_id

_QUESTIONS = {
    "unschedule": 'Remove call "{key}" of task "{job}"? That cannot be undone.',
    "cancel": 'Cancel call "{key}" of task "{job}"? It will not run again.',
    "cancel-run": 'Cancel the run of job "{job}"? It will not be repeated.',
    "retry-failed": 'Run every failed call of task "{job}"{which} again?',
    "remove-failed": 'Remove every failed call of task "{job}"{which}? That cannot be undone.',
}


def question_for(action: str, fields: Mapping[str, str]) -> str | None:
    """Return what the reader is asked before an action, if anything."""
    which = f' with "{error}" in its error' if (error := fields.get("error")) else ""
    question = _QUESTIONS.get(action)
    return question and question.format(job=fields.get("job"), key=fields.get("key"), which=which)


def job_controls(job: JobReport, view: View) -> Html | None:
    """Render Pause or Resume, Run now and Cancel, unless the job has ended everywhere."""
    status = job.status
    if status.state in (JobState.COMPLETED, JobState.CANCELLED) and not job.runs_in:
        return None
    fields = {"job": status.name}
    buttons = {"resume": "Resume"} if job.is_paused else {"pause": "Pause"}
    if not job.is_task:
        buttons["run-now"] = "Run now"
        if status.running_for and status.running_for.total_seconds() >= 1:
            buttons["cancel-run"], fields["runs"] = "Cancel", str(status.runs)
    return _form(view.closed(), fields, buttons)


def call_controls(job: JobReport, call: Call, view: View) -> Html | None:
    """Render Run now and Remove or, for a call that is running, Cancel."""
    buttons = {"run-now": "Run now", "unschedule": "Remove"}
    if call.state == "running":
        buttons = {"cancel": "Cancel"}
    elif call.state in ("succeeded", "cancelled"):
        del buttons["run-now"]
    return _form(view.only(row_id(job.status)), {"job": job.status.name, "key": call.key}, buttons)


def failed_call_controls(job: JobReport, error: str, view: View) -> Html:
    """Render the buttons for all failed calls, or for those with some words in their error."""
    fields = {"job": job.status.name} | ({"error": error} if error else {})
    labels = ("Run these again", "Remove these") if error else ("Run all again", "Remove all")
    buttons = dict(zip(("retry-failed", "remove-failed"), labels, strict=True))
    return _form(view.only(row_id(job.status)), fields, buttons)


def confirmation(fields: Mapping[str, str], view: View) -> Html:
    """Render the form with which a reader without JavaScript answers yes."""
    inputs = hidden_inputs(fields.items())
    return tag("form", *inputs, tag("button", "Yes"), method="post", action=view.url("action"))


def _form(back_to: View, fields: dict[str, str], buttons: dict[str, str]) -> Html:
    return tag(
        "form.controls",
        *hidden_inputs(fields.items()),
        *(_button(label, action, fields, back_to) for action, label in buttons.items()),
        method="post",
        action=back_to.url("action"),
        aria_label=", ".join(value for name, value in fields.items() if name != "runs"),
    )


def _button(label: str, action: str, fields: dict[str, str], back_to: View) -> Html:
    question, url = question_for(action, fields), back_to.url("action")
    asking = question and f"{url}{'&' if '?' in url else '?'}ask=1"
    return tag("button", label, name="action", value=action, data_ask=question, formaction=asking)
