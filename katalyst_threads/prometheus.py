"""A scheduler's status as Prometheus metrics."""

from collections.abc import Callable, Iterator, Sequence

from ._base.errors import SchedulerConfigurationError, missing_extra, show
from ._jobs.reports import JobState, JobStatus
from ._scheduler.reporting import report_on
from ._scheduler.scheduler import Scheduler, supervisor_of
from ._status.job_report import JobReport

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError as error:
    raise ImportError(missing_extra(__name__, "prometheus")) from error

__all__ = ["SchedulerCollector"]

_LABEL = "job_name"  # Prometheus keeps "job" for the target that it scraped.
_COUNTERS = {
    "runs": "Runs that have finished, with any outcome.",
    "successes": "Runs that succeeded.",
    "failures": "Runs that raised.",
    "timeouts": "Runs that outlasted their time limit.",
    "failed_attempts": "Attempts that raised or timed out, whether or not they were retried.",
    "skipped": "Ticks that were passed over.",
}


_GAUGES: dict[str, tuple[str, Callable[[JobStatus], float | None]]] = {
    "consecutive_failures": (
        "Failures and timeouts since the last success.",
        lambda job: job.consecutive_failures,
    ),
    "running_seconds": (
        "How long the run in flight has lasted, or 0.",
        lambda job: job.running_for.total_seconds() if job.running_for else 0,
    ),
    "next_run_timestamp_seconds": (
        "When the next run is due.",
        lambda job: job.next_run_at.timestamp() if job.next_run_at else None,
    ),
    "last_duration_seconds": (
        "How long the last run lasted.",
        lambda job: job.history[-1].duration.total_seconds() if job.history else None,
    ),
    "last_success_timestamp_seconds": (
        "When the last success ended.",
        lambda job: job.last_success_at.timestamp() if job.last_success_at else None,
    ),
    "backlog_seconds": (
        "How long a task's oldest due call has waited, or 0.",
        lambda job: None if job.backlog is None else job.backlog.total_seconds(),
    ),
    "stale": (
        "1 if the store could not be read, so that the job's metrics are as last seen.",
        lambda job: job.stale,
    ),
}
_TASK_GAUGES = {
    "waiting_calls": "A task's calls that are waiting, counted up to 100,000.",
    "failed_calls": "A task's calls that are failed, counted up to 100,000.",
}


class SchedulerCollector(Collector):
    """A Prometheus collector of a scheduler's health and each job's counts, read at every scrape.

    Args:
        scheduler: The scheduler to read.

    Raises:
        SchedulerConfigurationError: If it is no `Scheduler`.

    Example:
        >>> REGISTRY.register(SchedulerCollector(scheduler))
    """

    def __init__(self, scheduler: Scheduler) -> None:
        if not isinstance(scheduler, Scheduler):
            raise SchedulerConfigurationError(
                f"SchedulerCollector takes a Scheduler; got {show(scheduler)}."
            )
        self._scheduler = scheduler

    def describe(self) -> Iterator[Metric]:
        """Name the metrics, so that registering them does not touch the store."""
        return _metrics([], healthy=False, processes=0)

    def collect(self) -> Iterator[Metric]:
        """Return the metrics as they are now."""
        supervisor = supervisor_of(self._scheduler)
        supervisor.keep_connections()
        report = report_on(supervisor)
        processes = None if report.processes_stale else len(report.processes)
        return _metrics(report.jobs, healthy=report.health.ok, processes=processes)


def _metrics(
    reports: Sequence[JobReport], *, healthy: bool, processes: int | None
) -> Iterator[Metric]:
    jobs = [each.status for each in reports]
    yield GaugeMetricFamily(
        "katalyst_scheduler_healthy", "1 if health() finds no problem.", healthy
    )
    yield GaugeMetricFamily(
        "katalyst_scheduler_processes", "Live processes, if they could be read.", processes
    )
    for name, text in _COUNTERS.items():
        counter = CounterMetricFamily(f"katalyst_job_{name}", text, labels=[_LABEL])
        for job in jobs:
            counter.add_metric([job.name], getattr(job, name))
        yield counter
    for name, (text, read) in _GAUGES.items():
        gauge = GaugeMetricFamily(f"katalyst_job_{name}", text, labels=[_LABEL])
        for job in jobs:
            if (value := read(job)) is not None:
                gauge.add_metric([job.name], value)
        yield gauge
    for name, text in _TASK_GAUGES.items():
        gauge = GaugeMetricFamily(f"katalyst_job_{name}", text, labels=[_LABEL])
        for task in (each.status for each in reports if each.is_task):
            gauge.add_metric([task.name], getattr(task, name))
        yield gauge
    states = GaugeMetricFamily(
        "katalyst_job_state", "1 for the job's state.", labels=[_LABEL, "state"]
    )
    for job in jobs:
        for state in JobState:
            states.add_metric([job.name, state.value], job.state is state)
    yield states
