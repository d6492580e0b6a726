"""The buttons that change a job or a call. `_actions.py` carries out what they post."""

from .._jobs.reports import Call, JobState
from .._status.job_report import JobReport
from ._html import Html, tag
from ._view import View, row_id


def job_controls(job: JobReport, view: View) -> Html | None:
    """Render Pause or Resume, and Run now, unless the job has ended everywhere."""
    status = job.status
    if status.state in (JobState.COMPLETED, JobState.CANCELLED) and not job.runs_in:
        return None
    return _form(
        view.closed(),
        {"job": status.name},
        _button("Resume", "resume") if job.is_paused else _button("Pause", "pause"),
        None if job.is_task else _button("Run now", "run-now"),
    )


def call_controls(job: JobReport, call: Call, view: View) -> Html:
    """Render Run now and Remove."""
    return _form(
        view.only(row_id(job.status)),
        {"job": job.status.name, "key": call.key},
        _button("Run now", "run-now"),
        _button("Remove", "unschedule"),
    )


def _form(back_to: View, fields: dict[str, str], *buttons: Html | None) -> Html:
    return tag(
        "form.controls",
        *(tag("input", type="hidden", name=name, value=value) for name, value in fields.items()),
        *buttons,
        method="post",
        action=back_to.url("action"),
        aria_label=", ".join(fields.values()),
    )


def _button(label: str, action: str) -> Html:
    return tag("button", label, name="action", value=action)
