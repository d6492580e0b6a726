"""The four kinds of job as decorators, for whatever can register a job."""

from collections.abc import Callable
from datetime import datetime
from types import EllipsisType
from typing import TypeVar, Unpack

import attrs

from .._base.time import Duration
from .._cron.dialects import Dialect
from .._cron.expression import CronExpression
from .._rules.triggers import Missed, Overrun
from .job import Body, Job, cron, fixed_delay, fixed_rate, one_time
from .options import JobOptions, ScheduleConfig

F = TypeVar("F", bound=Body)


class JobDecorators:
    """The decorators that register a function as a job, and return it unchanged."""

    def cron(
        self,
        name: str | ScheduleConfig,
        expression: str | CronExpression,
        *,
        dialect: Dialect | None = None,
        max_lateness: Duration | EllipsisType | None = ...,
        missed: Missed = "latest",
        start_at: datetime | None = None,
        end_at: datetime | None = None,
        **options: Unpack[JobOptions],
    ) -> Callable[[F], F]:
        """Register the decorated function, to run at each match of `expression`.

        The arguments and errors are those of `katalyst_threads.cron`, without `fn`.

        Example:
            >>> @scheduler.cron("nightly", "0 0 2 * * ?")
            ... def work(): ...
        """
        return self._decorator(
            cron(
                name,
                expression,
                _placeholder,
                dialect=dialect,
                max_lateness=max_lateness,
                missed=missed,
                start_at=start_at,
                end_at=end_at,
                **options,
            )
        )

    def fixed_delay(
        self,
        name: str | ScheduleConfig,
        delay: Duration,
        *,
        start_at: datetime | None = None,
        end_at: datetime | None = None,
        **options: Unpack[JobOptions],
    ) -> Callable[[F], F]:
        """Register the decorated function, to run `delay` after each run ends.

        The arguments and errors are those of `katalyst_threads.fixed_delay`, without `fn`.

        Example:
            >>> @scheduler.fixed_delay("poll", 5)
            ... def work(): ...
        """
        return self._decorator(
            fixed_delay(name, delay, _placeholder, start_at=start_at, end_at=end_at, **options)
        )

    def fixed_rate(
        self,
        name: str | ScheduleConfig,
        period: Duration,
        *,
        overrun: Overrun = "catch_up",
        start_at: datetime | None = None,
        end_at: datetime | None = None,
        **options: Unpack[JobOptions],
    ) -> Callable[[F], F]:
        """Register the decorated function, to run every `period`.

        The arguments and errors are those of `katalyst_threads.fixed_rate`, without `fn`.

        Example:
            >>> @scheduler.fixed_rate("heartbeat", 10)
            ... def work(): ...
        """
        return self._decorator(
            fixed_rate(
                name,
                period,
                _placeholder,
                overrun=overrun,
                start_at=start_at,
                end_at=end_at,
                **options,
            )
        )

    def one_time(
        self,
        name: str | ScheduleConfig,
        *,
        at: datetime | None = None,
        max_lateness: Duration | None = None,
        **options: Unpack[JobOptions],
    ) -> Callable[[F], F]:
        """Register the decorated function, to run once.

        The arguments and errors are those of `katalyst_threads.one_time`, without `fn`.

        Example:
            >>> @scheduler.one_time("warm-up", initial_delay=10)
            ... def work(): ...
        """
        return self._decorator(
            one_time(name, _placeholder, at=at, max_lateness=max_lateness, **options)
        )

    def _decorator(self, draft: Job) -> Callable[[F], F]:
        def register(fn: F) -> F:
            self._register(attrs.evolve(draft, fn=fn))
            return fn

        return register

    def _register(self, job: Job) -> None:
        raise NotImplementedError


def _placeholder() -> None:
    """Stands in for the body, so that the other arguments are checked where they are written."""
