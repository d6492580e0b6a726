"""The subscribers that write a job's events to the log."""

from .._base.errors import show_call, summarize
from .._base.time import SECOND, as_datetime, format_approximate, format_duration
from .._rules.decisions import (
    CallNotRun,
    RunGivenUp,
    RunLost,
    ScheduleRestarted,
    SkipCause,
    TicksSkipped,
)
from .._rules.record import SUCCESS, Outcome
from .events import Events, RetryScheduled, RunEnded, RunPostponed, RunStuck
from .job_context import JobContext


def subscribe_log(events: Events) -> None:
    """Log each kind of event."""
    events.subscribe(RunEnded, _run_ended)
    events.subscribe(RetryScheduled, _retry_scheduled)
    events.subscribe(RunPostponed, _run_postponed)
    events.subscribe(RunStuck, _run_stuck)
    events.subscribe(RunLost, _run_lost)
    events.subscribe(RunGivenUp, _run_given_up)
    events.subscribe(CallNotRun, _call_not_run)
    events.subscribe(TicksSkipped, _ticks_skipped)
    events.subscribe(ScheduleRestarted, _schedule_restarted)


def _run_ended(job: JobContext, event: RunEnded) -> None:
    run = event.run
    if run.outcome is SUCCESS:
        job.failure_log.succeeded("")
        if job.has_succeeded and not job.log.wants_trace():
            return
        level = "TRACE" if job.has_succeeded else "INFO"
        template, job.has_succeeded = 'Job "{job}" succeeded in {duration:.3f} s', True
    elif event.failure is not None:
        details = (run.number, run.duration / SECOND, run.key and show_call(run.key, run.function))
        job.failure_log.failed(
            "", event.failure, *details, always_report=event.claim.is_one_off_call
        )
        return
    elif run.outcome is Outcome.LOST:
        level, template = "ERROR", 'Job "{job}" lost its run: {error}'
    elif run.interrupted and job.config.at_least_once and event.claim.tick is not None:
        level, template = "INFO", 'Job "{job}" was interrupted, and its run is due again'
        if run.error:
            level, template = "WARNING", template + ". It raised {error}"
    elif run.error is None:
        level, template = "INFO", 'Job "{job}" was cancelled'
    else:
        level, template = "WARNING", 'Job "{job}" was cancelled, and raised {error}'
    seconds = run.duration / SECOND
    template = _with_key(template, run.key)
    job.log.emit(
        level,
        template,
        show_call(run.key, run.function),
        job=job.name,
        run=run.number,
        duration=seconds,
        error=run.error,
    )


def _retry_scheduled(job: JobContext, event: RetryScheduled) -> None:
    key = event.claim.key
    job.log.emit(
        "WARNING",
        _with_key('Job "{job}" failed attempt {1} of {2}, and tries again in {3}: {error}', key),
        show_call(key, event.claim.function),
        event.attempt.attempt,
        event.attempts,
        format_duration(event.delay),
        job=job.name,
        run=event.claim.number,
        error=summarize(event.error),
    )


def _run_postponed(job: JobContext, event: RunPostponed) -> None:
    claim, delay = event.claim, format_duration(event.delay)
    template = _with_key('Job "{job}" raised RetryLater, and runs again in {1}', claim.key)
    job.log.emit(
        "DEBUG",
        template,
        show_call(claim.key, claim.function),
        delay,
        job=job.name,
        run=claim.number,
    )


def _run_stuck(job: JobContext, event: RunStuck) -> None:
    job.log.emit(
        "ERROR",
        'Job "{job}" is still running {} past its max_execution_time, and a thread cannot be '
        "killed. Break the call with on_cancel, or use in_subprocess. It is at:",
        format_approximate(event.overtime),
        stack=event.stack,
        job=job.name,
        run=event.number,
    )


def _run_lost(job: JobContext, event: RunLost) -> None:
    run = event.run
    template = _with_key('Job "{job}" lost a run: {error}', run.key)
    if event.is_due_again:
        template += " The run is due again."
    job.log.emit(
        "ERROR",
        template,
        show_call(run.key, run.function),
        job=job.name,
        run=run.number,
        error=run.error,
    )


def _call_not_run(job: JobContext, event: CallNotRun) -> None:
    if event.is_summed_up:
        return
    level, verb = ("ERROR", "failed") if event.run else ("WARNING", "did not run")
    template = 'Call {} of job "{job}" {}: {error}'
    job.log.emit(
        level, template, show_call(event.key, event.function), verb, job=job.name, error=event.why
    )


def _run_given_up(job: JobContext, event: RunGivenUp) -> None:
    template = (
        'Job "{job}" gave up its run for {1}: its process died or lost the lease {2} times. If the '
        "body kills its process, by running out of memory for instance, use in_subprocess."
    )
    job.log.emit(
        "ERROR",
        _with_key(template, event.key),
        show_call(event.key, event.function),
        as_datetime(event.tick),
        event.tries,
        job=job.name,
    )


def _ticks_skipped(job: JobContext, event: TicksSkipped) -> None:
    if event.cause is SkipCause.LATE:
        return
    is_paused = event.cause is SkipCause.PAUSED
    job.log.emit(
        "WARNING",
        'Job "{job}" skipped {} {}, the first due {} ago, at {}. {}',
        event.ticks,
        "run(s) while it was paused" if is_paused else "missed run(s)",
        format_approximate(event.lateness),
        as_datetime(event.first),
        event.policy or "They are not made up.",
        job=job.name,
    )


def _schedule_restarted(job: JobContext, event: ScheduleRestarted) -> None:
    template = 'Job "{job}" starts afresh: the clock stepped back by {}.'
    job.log.emit("WARNING", template, format_approximate(event.step_back), job=job.name)


def _with_key(template: str, key: str | None) -> str:
    """Make a template name a task's call, if there is a key. The key must be argument 0."""
    return template if key is None else template.replace("Job ", "Call {0} of job ", 1)
