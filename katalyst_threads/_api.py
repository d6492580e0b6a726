"""Everything that `katalyst_threads` exports."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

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
from ._engine.run_context import Run, current_run, sleep
from ._jobs.job import Job, cron, fixed_delay, fixed_rate, one_time
from ._jobs.options import ConcurrencyLimit, RateLimit, ScheduleConfig
from ._jobs.reports import Call, Health, JobState, JobStatus, ProcessStatus, Progress, RunRecord
from ._jobs.retries import Retry, RetryLater
from ._rules.record import Outcome
from ._scheduler.handle import JobHandle
from ._scheduler.scheduler import Scheduler
from ._tasks.task import Task

if TYPE_CHECKING:
    from ._engine.in_subprocess import in_subprocess
    from ._services.application import Application
    from ._services.discovery import discover
    from ._services.service import Service
else:
    _IMPORTED_ON_USE = {
        "Application": "._services.application",
        "Service": "._services.service",
        "discover": "._services.discovery",
        "in_subprocess": "._engine.in_subprocess",
    }

    def __getattr__(name: str) -> object:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(name)
        return getattr(_import_module(_IMPORTED_ON_USE[name], __package__), name)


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
    "Progress",
    "RateLimit",
    "Retry",
    "RetryLater",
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
