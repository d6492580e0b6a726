"""Everything that `katalyst_threads` exports."""

from ._config import Retry, ScheduleConfig
from ._cron.expression import CronExpression, CronValidator
from ._errors import (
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
from ._handle import JobHandle
from ._job import Job, cron, fixed_delay, fixed_rate, one_time
from ._record import Outcome
from ._reports import Health, JobState, JobStatus, RunRecord
from ._run import Run, current_run, sleep
from ._scheduler import Scheduler
from ._services.application import Application
from ._services.discovery import discover
from ._services.service import Service
from ._subprocess import in_subprocess

__all__ = [
    "Application",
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
    "cron",
    "current_run",
    "discover",
    "fixed_delay",
    "fixed_rate",
    "in_subprocess",
    "one_time",
    "sleep",
]
