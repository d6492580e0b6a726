"""Users' code, which must pass strict mypy. A line that mypy must refuse has an ignore, and strict
mypy fails on an ignore that is not needed."""

from datetime import UTC, datetime, timedelta
from typing import assert_type

from katalyst_threads import (
    Application,
    CronExpression,
    JobHandle,
    JobState,
    Retry,
    RunRecord,
    ScheduleConfig,
    Scheduler,
    Service,
    cron,
    current_run,
    fixed_delay,
    fixed_rate,
    in_subprocess,
    one_time,
)
from katalyst_threads.dashboard import dashboard
from katalyst_threads.flask import FlaskScheduler
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.testing import VirtualClock


def work() -> int:
    assert_type(current_run().remaining, timedelta | None)
    return 1


def on_error(name: str, error: BaseException, count: int) -> bool:
    return count < 3


scheduler = Scheduler(
    store=SQLiteStore("jobs.db", lease=10), clock=VirtualClock(), listeners=[print]
)
handle = scheduler.jobs(
    cron("a", CronExpression("0 2 * * *", dialect="crontab"), work, max_lateness=None),
    fixed_rate(ScheduleConfig("b", tags="io"), 1.5, work, overrun="skip", on_error=on_error),
    fixed_delay(
        "c", timedelta(minutes=1), in_subprocess(work), retry=Retry(on=(OSError, KeyError))
    ),
    one_time("d", work, at=datetime.now(UTC)),
)
assert_type(handle.join(timeout=1), bool)
assert_type(scheduler.close(grace=None), tuple[str, ...])
assert_type(scheduler.status()[0].state, JobState)
assert_type(scheduler.status()[0].history[0], RunRecord)
assert_type(scheduler.fixed_rate("e", 1)(work)(), int)
page = dashboard(
    scheduler.copy(only=["a"], grace=1), authorize=lambda environ: "REMOTE_USER" in environ
)


class Maintenance(Service):
    def jobs(self) -> JobHandle:
        return self.require_scheduler().jobs(one_time("f", work))


Application(resolve={int: 1}.__getitem__).register(Maintenance)

fixed_rate("x", 1, work, max_exec_time=2)  # type: ignore[call-arg]
fixed_rate("x", 1, work, overrun="queue")  # type: ignore[arg-type]
fixed_delay("x", "5s", work)  # type: ignore[arg-type]
one_time("x", on_error)  # type: ignore[arg-type]
scheduler.cron("x", "0 0 2 * * ?", timezone="UTC")  # type: ignore[call-arg]
scheduler.copy(clocks=None)  # type: ignore[call-arg]
FlaskScheduler(stor="sqlite:///jobs.db")  # type: ignore[call-arg]
