"""Users' code, which must pass strict mypy. A line that mypy must refuse has an ignore, and strict
mypy fails on an ignore that is not needed."""

from datetime import UTC, datetime, timedelta
from typing import assert_type

from katalyst_threads import (
    Application,
    Call,
    CronExpression,
    JobHandle,
    JobState,
    Retry,
    RunRecord,
    ScheduleConfig,
    Scheduler,
    Service,
    Task,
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
from katalyst_threads.testing import VirtualClock, simulate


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


@scheduler.task("remind", threads=2, retry=Retry())
def remind(user: int, text: str = "", *, loud: bool = False) -> bytes:
    return b""


@FlaskScheduler().task("six")
def six(a: int, b: str, c: float, d: list[int], e: int | None, f: bool = False) -> None: ...


@scheduler.task("many")
def many(*numbers: int) -> None: ...


nullary: Task[[], int] = scheduler.task("nullary")(work)
assert_type(remind(7, text="a", loud=True), bytes)
assert_type(remind.schedule(7), str)
assert_type(remind.unschedule(7), Call | None)
assert_type(next(remind.calls("failed")).last_run, RunRecord | None)
remind.schedule(7, "a", after=timedelta(1), key=7, replace=False)
nullary.schedule(cron=CronExpression("0 0 9 * * ?"), key="a")
six.schedule(1, "b", 3, [], None)
six.schedule(1, "b", 3.0, [4], 5, True)
many.schedule()
many.schedule(1, 2, 3, 4, 5, 6, 7, 8)
with simulate(scheduler, VirtualClock(), only="remind") as simulated:
    assert_type(simulated, Scheduler)

remind("7")  # type: ignore[arg-type]
remind.schedule()  # type: ignore[call-overload]
remind.schedule("7")  # type: ignore[call-overload]
remind.schedule(7, 8)  # type: ignore[call-overload]
remind.schedule(7, "a", True)  # type: ignore[call-overload]
remind.schedule(7, text="a")  # type: ignore[call-overload]
remind.schedule(7, after="1h")  # type: ignore[call-overload]
nullary.schedule(1)  # type: ignore[call-overload]
six.schedule(1, "b", "c", [], None)  # type: ignore[call-overload]
six.schedule(1, "b", 3, [], None, "f")  # type: ignore[call-overload]
many.schedule(1, 2, 3, "4")  # type: ignore[call-overload]
remind.calls("done")  # type: ignore[arg-type]
scheduler.task("x", jitter=1)  # type: ignore[call-arg]

assert_type(remind.enqueue(7, text="a", loud=True), str)
assert_type(remind.using(after=60, priority=1).using(key=7).enqueue(user=7), str)
with scheduler.bulk(), FlaskScheduler().bulk():
    remind.reschedule(7, after=60)
remind.enqueue("7")  # type: ignore[arg-type]
remind.enqueue(7, after=60)  # type: ignore[call-arg]
remind.using(after=60).enqueue(7, loud=1)  # type: ignore[arg-type]
remind.using(countdown=60)  # type: ignore[call-arg]
remind.delay(7)  # type: ignore[attr-defined]
