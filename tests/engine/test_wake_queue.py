"""Jobs that share a tick wake each other in turn. That needs real timers."""

import threading
from datetime import UTC, datetime, timedelta

import pytest

from katalyst_threads import one_time
from katalyst_threads._base.clock import REAL_CLOCK
from katalyst_threads._base.time import HOUR
from katalyst_threads._engine.wake_queue import WakeQueue
from support import PATIENCE, eventually


@pytest.mark.parametrize("cancelled", [slice(0), slice(30), slice(30, 59), slice(0, 60, 2)])
def test_each_runs_on_time_whichever_others_are_cancelled(start, cancelled):
    at, starts = datetime.now(UTC) + timedelta(seconds=1.5), {}
    scheduler = start(clock=None)
    handles = [
        scheduler.jobs(one_time(str(n), lambda n=n: starts.setdefault(n, datetime.now(UTC)), at=at))
        for n in range(60)
    ]
    for handle in handles[cancelled]:
        assert handle.cancel_and_join(PATIENCE)
    wanted = set(range(60)) - set(range(60)[cancelled])
    eventually(lambda: wanted <= starts.keys())
    assert min(starts.values()) >= at


def test_a_job_that_waits_for_its_turn_can_be_run_now_and_closed(start):
    at = datetime.now(UTC) + timedelta(hours=1)
    scheduler = start(*(one_time(str(n), print, at=at, tags="all") for n in range(30)), clock=None)
    everyone = scheduler.handle(tag="all")
    for count in (1, 2):
        everyone.run_now()
        assert everyone.wait_for_runs(count, PATIENCE)
    assert scheduler.close(PATIENCE) == () and everyone.is_completed


def test_a_job_does_not_queue_behind_those_that_follow_a_slower_clock():
    queue, now = WakeQueue(REAL_CLOCK), REAL_CLOCK.monotonic_us()
    waiters = [REAL_CLOCK.waiter(str(number)) for number in range(9)]
    threads = [
        threading.Thread(target=queue.wait, args=(waiter, until, 0), daemon=True)
        for waiter, until in zip(waiters, [now + HOUR] * 8 + [now], strict=True)
    ]
    for thread in threads[:8]:
        thread.start()
    eventually(lambda: [tick.timers for tick in queue._ticks.copy().values()] == [8])
    threads[8].start()
    threads[8].join(PATIENCE)
    still_waits = threads[8].is_alive()
    for waiter in waiters:
        waiter.wake()
    assert not still_waits
