"""Everything that `katalyst_threads` exports."""

from ._base.errors import (
    JobCancelled,
    JobNotFoundError,
    JobTimeoutError,
    SchedulerConfigurationError,
    SchedulerDiscoveryError,
    SchedulerError,
    SchedulerInvocationError,
    SchedulerServiceNotAvailableError,
    SchedulerStateError,
    SchedulerValidationError,
)
from ._cron.expression import CronExpression, CronValidator
from ._execution.in_subprocess import in_subprocess
from ._execution.run_context import Run, current_run, sleep
from ._jobs.job import Job, cron, fixed_delay, fixed_rate, one_time
from ._jobs.options import ConcurrencyLimit, Retry, ScheduleConfig
from ._jobs.reports import Call, Health, JobState, JobStatus, ProcessStatus, RunRecord
from ._schedule.record import Outcome
from ._scheduler.handle import JobHandle
from ._scheduler.scheduler import Scheduler
from ._scheduler.task import Task
from ._services.application import Application
from ._services.discovery import discover
from ._services.service import Service

__all__ = [
    "Application",
    "Call",
    "ConcurrencyLimit",
    "CronExpression",
    "CronValidator",
    "Health",
    "Job",
    "JobCancelled",
    "JobHandle",
    "JobNotFoundError",
    "JobState",
    "JobStatus",
    "JobTimeoutError",
    "Outcome",
    "ProcessStatus",
    "Retry",
    "Run",
    "RunRecord",
    "ScheduleConfig",
    "Scheduler",
    "SchedulerConfigurationError",
    "SchedulerDiscoveryError",
    "SchedulerError",
    "SchedulerInvocationError",
    "SchedulerServiceNotAvailableError",
    "SchedulerStateError",
    "SchedulerValidationError",
    "Service",
    "Task",
    "cron",
    "current_run",
    "discover",
    "fixed_delay",
    "fixed_rate",
    "in_subprocess",
    "one_time",
    "sleep",
]
