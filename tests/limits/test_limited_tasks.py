"""Tasks under a concurrency limit: a call is claimed only when it can start."""

from collections import Counter

from katalyst_threads import ConcurrencyLimit, current_run, one_time, sleep
from support import START, Body
from support.calls import UnreliableStore
from support.servers import on

pytestmark = on("sqlite")
FOUR, HERE = (ConcurrencyLimit("limit", size, per_process=True) for size in (4, 1))


def test_an_idle_process_gets_its_share_and_waiting_asks_nothing_of_the_store(make, server, clock):
    runs, stores = Counter(), [UnreliableStore(server.store()) for _ in range(2)]

    def body():
        runs.update([current_run().scheduler])
        sleep(100)

    first, second = (make(store=each, concurrency=FOUR) for each in stores)
    for number in range(100):
        first.task(str(number))(body).schedule(), second.task(str(number))(body)
    first.start(), clock.advance(1), second.start(), clock.advance(1)
    assert runs == {first: 4, second: 4}
    assert server.sql("SELECT count(*) FROM katalyst_calls WHERE phase = 1") == [(8,)]
    stores[0].requests.clear(), clock.advance(5)
    assert stores[0].requests.total() <= 6  # Two polls.
    clock.advance(1300)
    assert runs.total() == 100 and min(runs.values()) >= 48


def test_every_process_shows_a_task_as_queued_until_its_call_starts(make, server, clock):
    worker = make(
        one_time("hog", lambda: sleep(100), at=START), concurrency=HERE, store=server.store()
    )
    web, body = make(store=server.store()), Body(clock)
    worker.task("task")(body), web.task("task")(body).schedule(after=1)
    worker.start(), clock.advance(90)
    assert (web.status()[0].state, "overdue" in str(web.health())) == ("queued", False)
    clock.advance(20)
    assert (body.starts, worker.status()[1].state) == ([100], "waiting")


def test_only_the_call_that_waited_at_the_limit_is_exempt_from_max_lateness(make, server, clock):
    worker = make(
        one_time("hog", lambda: sleep(100), at=START), concurrency=HERE, store=server.store()
    )
    runs = []
    task = worker.task("task", max_lateness=5)(runs.append)
    task.schedule("first", after=1), task.schedule("behind", after=2)
    worker.start(), clock.advance(200)
    assert (runs, [call.args for call in task.calls("failed")]) == (["first"], [("behind",)])


def test_a_shared_place_is_handed_on_quickly_among_many_processes(make, server, clock):
    runs, limit = [], ConcurrencyLimit("limit")
    for _ in range(16):
        scheduler = make(store=server.store())
        task = scheduler.task("task", concurrency=limit)(lambda: runs.append(sleep(0.05)))
        for _ in range(10):
            task.schedule()
        scheduler.start()
    clock.advance(5)
    assert 5 * 12 <= len(runs) <= 5 * 20
