"""What is sent to Sentry for one run: an event for each ERROR, and a check-in at each end."""

import hashlib
import socket
import uuid
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TYPE_CHECKING

import sentry_sdk
from sentry_sdk.crons import capture_checkin

from .._base.errors import (
    JobTimeoutError,
    SchedulerConfigurationError,
    is_instance,
    show,
    summarize,
)
from .._base.log import ERROR_REPORTERS
from .._base.time import SECOND
from .._base.tracebacks import exc_info_of, traceback_of
from .._engine.attempt import Attempt
from .._engine.monitors import TaskMonitor
from .._engine.run_context import Run
from .._rules.record import FinishedRun, Outcome
from .._rules.triggers import FixedDelay
from ._schedules import Inexpressible, monitor_config, slug_of

if TYPE_CHECKING:
    from sentry_sdk._types import Event, Hint, MonitorConfig


class SentryMonitor(TaskMonitor):
    """A monitor that reports runs to Sentry. Pass it in `monitors`, and call `sentry_sdk.init`.

    Each run gets a scope of its own, tagged with the job's name. Each failure in it that is logged
    as an ERROR becomes one event, with the real exception, and so does each call that fails
    for good. A one-off call's run continues the trace in which the call was scheduled.

    Args:
        check_ins: Whether scheduled runs also send cron check-ins, so that Sentry notices a run
            that never began or never ended. They create a Sentry monitor for each job. A job whose
            schedule Sentry cannot express gets events only, and one warning.

    Raises:
        SchedulerConfigurationError: If `check_ins` is not `True` or `False`.

    Example:
        >>> scheduler = Scheduler(monitors=[SentryMonitor()])
    """

    def __init__(self, *, check_ins: bool = True) -> None:
        if not isinstance(check_ins, bool):
            raise SchedulerConfigurationError(
                f"SentryMonitor: check_ins must be True or False; got {show(check_ins)}."
            )
        self._check_ins = check_ins
        self._warned: set[tuple[str, str]] = set()

    def __call__(self, run: Run) -> AbstractContextManager[None]:
        """Return the context manager that watches one run. The scheduler calls this."""
        if isinstance(run, Attempt) and (config := self._config_to_send(run)):
            return _WatchedRun(run, _CheckIn(run, config))
        return _WatchedRun(run, None)

    def _trace_headers(self) -> dict[str, object]:
        if not sentry_sdk.get_client().is_active():
            return {}
        found = {"sentry-trace": sentry_sdk.get_traceparent(), "baggage": sentry_sdk.get_baggage()}
        return {name: value for name, value in found.items() if value}

    def _report_failed_call(self, task: str, run: FinishedRun) -> None:
        with sentry_sdk.isolation_scope() as scope:
            scope.set_tag("job", task)
            scope.set_context("job", {"name": task, "run": run.number, "key": run.key})
            scope.fingerprint = [task, run.outcome.value]
            why = run.error or "Its run was cancelled."
            sentry_sdk.capture_message(f'A call of task "{task}" failed for good: {why}', "error")

    def _config_to_send(self, run: Attempt) -> "MonitorConfig | None":
        """Return the job's description for Sentry, if this run is to check in."""
        # A manual run would pass for the scheduled one, and hide that it was missed.
        if not self._check_ins or run.job.schedule is None or run.claim.tick is None:
            return None
        job, trigger = run.job, run.job.schedule.trigger
        try:
            config = monitor_config(trigger, job.config)
        except Inexpressible as why:
            # One-time jobs share one warning: a program may register them without end.
            if (topic := (job.name if trigger.repeats else "", str(why))) not in self._warned:
                self._warned.add(topic)
                template = 'Job "{job}" sends Sentry its failures, but no check-ins: {}.'
                job.log.emit("WARNING", template, str(why), job=job.name)
            return None
        return None if _is_backlog(run) else config


class _WatchedRun:
    """The context around one run. `contextmanager` would write to its error, which may fail."""

    def __init__(self, run: Run, check_in: "_CheckIn | None") -> None:
        self._run = run
        self._check_in = check_in
        self._reported: list[str] = []
        """How the log begins to tell of each failure that has been sent."""

    def __enter__(self) -> None:
        run = self._run
        with ExitStack() as stack:
            scope = stack.enter_context(sentry_sdk.isolation_scope())
            scope.clear_breadcrumbs()
            scope.set_tag("job", run.name)
            facts = {"name": run.name, "run": run.count, "key": run.key}
            scope.set_context("job", facts | {"scheduled_at": run.scheduled_at.isoformat()})
            scope.add_event_processor(self._drop_if_reported)
            if "sentry-trace" in (headers := run.headers):
                names = headers.keys() & {"sentry-trace", "baggage"}
                sentry_sdk.continue_trace({name: str(headers[name]) for name in names})
            reporters = (*ERROR_REPORTERS.get(), self._report)
            stack.callback(ERROR_REPORTERS.reset, ERROR_REPORTERS.set(reporters))
            if self._check_in:
                scope.set_context("monitor", {"slug": self._check_in.slug})
                self._check_in.begin()
            self._cleanup = stack.pop_all()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._cleanup:
            if self._check_in:
                self._check_in.end(error)

    def _report(self, error: BaseException) -> None:
        summary = summarize(error)
        if exc_info := exc_info_of(error):
            sentry_sdk.capture_exception(exc_info)
        else:  # The SDK would trust its attributes, and follow all of its causes.
            kind, _, message = summary.partition(": ")
            sentry_sdk.capture_event(
                {
                    "level": "error",
                    "exception": {"values": [{"type": kind, "value": message}]},
                    "extra": {"traceback": traceback_of(error)},
                }
            )
        self._reported.append(f'"{self._run.name}" failed: {summary}')

    def _drop_if_reported(self, event: "Event", hint: "Hint") -> "Event | None":
        """Drop the second event that a logging integration makes of a failure's ERROR.

        It goes by the text, which survives a bridge between loguru and `logging`. The record may
        be written on another thread, after the run, but always in this scope.
        """
        message = getattr(hint.get("log_record"), "msg", None)
        is_second = isinstance(message, str) and any(each in message for each in self._reported)
        return None if is_second else event


class _CheckIn:
    """The messages that tell Sentry Crons that a scheduled run has begun, and how it ended."""

    def __init__(self, run: Attempt, config: "MonitorConfig") -> None:
        self.slug = slug_of(run.name)
        self._run = run
        self._send = partial(capture_checkin, self.slug, _check_in_id(run), monitor_config=config)

    def begin(self) -> None:
        self._began = self._run.job.clock.monotonic_us()
        self._send(status="in_progress")

    def end(self, error: BaseException | None) -> None:
        # The repeat ends this check-in. If none comes, Sentry reports a timeout.
        if error is None or not _will_be_repeated(self._run, error):
            seconds = (self._run.job.clock.monotonic_us() - self._began) / SECOND
            self._send(status="ok" if error is None else "error", duration=seconds)


def _check_in_id(run: Attempt) -> str:
    """Return a check-in's id. A repeat gets that of the interrupted run, in any process."""
    job = run.job
    if not job.config.at_least_once:
        return uuid.uuid4().hex
    options = sentry_sdk.get_client().options
    place = "" if job.settings.store else (socket.gethostname(), job.pid)
    parts = (options.get("dsn"), options.get("environment"), place, job.name, run.claim.tick)
    return uuid.UUID(bytes=hashlib.sha256(repr(parts).encode()).digest()[:16], version=4).hex


def _will_be_repeated(run: Attempt, error: BaseException) -> bool:
    job = run.job
    if (
        not job.config.at_least_once
        or run.state.is_cancelled
        or is_instance(error, JobTimeoutError)
    ):
        return False
    if run.cause() is Outcome.LOST:
        return True
    # Without a store, only a job that replaces this one can repeat the run.
    return job.must_repeat_if_cancelled and bool(job.settings.store or job.cancellation.by_user)


def _is_backlog(run: Attempt) -> bool:
    """Tell whether a later tick is due already.

    Sentry takes six check-ins a minute for a monitor. A burst of made-up runs would lose the end of
    one, which then counts as a timeout. So only the last of them checks in.
    """
    schedule, claim = run.job.schedule, run.claim
    if (
        not schedule
        or claim.tick is None
        or claim.is_repeat
        or isinstance(schedule.trigger, FixedDelay)
    ):
        return False
    started = claim.tick + claim.started - claim.scheduled  # On the clock that the ticks follow.
    return schedule.trigger.latest(claim.tick, started - schedule.jitter) > claim.tick
