"""The four kinds of job as decorators, for whatever can register a job."""

from collections.abc import Callable
from datetime import datetime
from typing import TypeVar, Unpack

from .._base.time import Duration
from .._cron.dialects import Dialect
from .._cron.expression import CronExpression
from .._schedule.triggers import Overrun
from . import job
from .job import MAX_LATENESS, Body, Job
from .options import JobOptions, ScheduleConfig

F = TypeVar("F", bound=Body)


class JobDecorators:
    """Each decorator registers the function as a job, and returns it unchanged."""

    def cron(
        self,
        name: str | ScheduleConfig,
        expression: str | CronExpression,
        *,
        dialect: Dialect | None = None,
        max_lateness: Duration | None = MAX_LATENESS,
        **options: Unpack[JobOptions],
    ) -> Callable[[F], F]:
        """Register the function as `cron(...)` would declare it."""
        return self._decorator(
            job.cron(
                name, expression, _later, dialect=dialect, max_lateness=max_lateness, **options
            )
        )

    def fixed_delay(
        self, name: str | ScheduleConfig, delay: Duration, **options: Unpack[JobOptions]
    ) -> Callable[[F], F]:
        """Register the function as `fixed_delay(...)` would declare it."""
        return self._decorator(job.fixed_delay(name, delay, _later, **options))

    def fixed_rate(
        self,
        name: str | ScheduleConfig,
        period: Duration,
        *,
        overrun: Overrun = "catch_up",
        **options: Unpack[JobOptions],
    ) -> Callable[[F], F]:
        """Register the function as `fixed_rate(...)` would declare it."""
        return self._decorator(job.fixed_rate(name, period, _later, overrun=overrun, **options))

    def one_time(
        self,
        name: str | ScheduleConfig,
        *,
        at: datetime | None = None,
        **options: Unpack[JobOptions],
    ) -> Callable[[F], F]:
        """Register the function as `one_time(...)` would declare it."""
        return self._decorator(job.one_time(name, _later, at=at, **options))

    def _decorator(self, draft: Job) -> Callable[[F], F]:
        def register(fn: F) -> F:
            self._register(Job(draft.config, fn, draft._trigger))
            return fn

        return register

    def _register(self, job: Job) -> None:
        raise NotImplementedError


def _later() -> None:
    """Stands in for the body, so that all else is checked before the decorator is applied."""
