"""What a body reports, as every process sees it."""

import threading

import pytest

from katalyst_threads import (
    Progress,
    Retry,
    SchedulerConfigurationError,
    current_run,
    fixed_rate,
    one_time,
    sleep,
)
from support import PATIENCE, eventually, nothing
from support.cluster import kill, link_of


def count_to_three():
    for done in (1, 2, 3):
        current_run().report_progress(done, 3, f"step {done}"), sleep(10)


def test_another_process_sees_it_within_a_poll_and_until_the_run_ends(process, clock):
    worker, web = (process(fixed_rate("job", 100, count_to_three)) for _ in range(2))
    worker.task("task", threads=2)(count_to_three)
    task = web.task("task")(nothing)
    task.schedule(key="a"), task.schedule(key="b", after=10), worker.start(), clock.advance(11)
    first, second = Progress(1, 3, "step 1"), Progress(2, 3, "step 2")
    assert [each.progress for each in web.status()] == [second, None]
    assert {call.key: call.progress for call in task.calls()} == {"a": second, "b": first}
    clock.advance(19)
    assert web.status()[0].progress is None and task.get("b").progress.done > 1


def test_its_own_process_sees_it_at_once_and_a_retry_begins_with_none(start, clock, store):
    def body():
        sleep(0.1), current_run().report_progress(0.5), sleep(0.1)
        raise OSError

    scheduler = start(one_time("job", body, retry=Retry(delay=1)), store=store)
    (task := scheduler.task("task", retry=Retry(delay=1))(body)).schedule(key="a")
    for seconds, progress in ((0.15, Progress(0.5)), (1.1, None)):
        clock.advance(seconds)
        assert [scheduler.status()[0].progress, task.get("a").progress] == [progress] * 2


def test_a_dead_runs_progress_is_not_its_successors(process, clock):
    first, second = process(), process()
    first.task("task")(count_to_three).schedule(key="a"), first.start(), clock.advance(2)
    kill(first)
    task = second.task("task")(lambda: sleep(1000))
    second.start(), clock.advance(100)
    assert (task.get("a").state, task.get("a").progress) == ("running", None)


def test_a_million_reports_add_no_write_and_wait_for_no_store(process, clock):
    def writes_of(name, reports):
        def body():
            for second in range(20):
                for done in range(reports):
                    current_run().report_progress(second * reports + done)
                sleep(1)

        scheduler = process(one_time(name, body, initial_delay=1)).start()
        clock.advance(0.5), link_of(scheduler).requests.clear(), clock.advance(25)
        scheduler.close()
        return len(link_of(scheduler).requests)

    assert writes_of("busy", 50_000) <= writes_of("quiet", 0)


def test_on_every_store_a_message_stays_as_it_is(anywhere):
    message, seen = "é😀\0%s\ud800" * 200, threading.Event()
    worker = anywhere()
    reader = anywhere() if anywhere.server else worker

    @worker.task("task")
    def task():
        current_run().report_progress(1, message=message), seen.wait(PATIENCE)

    view = task if reader is worker else reader.task("task")(nothing)
    with worker:
        key = task.enqueue()
        assert eventually(lambda: view.get(key).progress) == Progress(1, None, message[:500])
        seen.set()


@pytest.mark.parametrize("amounts", [(-1,), ("3",), (1, float("nan")), (float("inf"),), (None,)])
def test_an_amount_is_a_number(amounts):
    current_run().report_progress(1, 2, "outside a job")
    with pytest.raises(SchedulerConfigurationError, match="a number, 0 or more"):
        current_run().report_progress(*amounts)
