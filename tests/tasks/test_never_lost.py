"""Without a store, a call runs, or its loss is reported. And which scheduler a task addresses."""

from contextlib import contextmanager

import pytest

from katalyst_threads import SchedulerStateError, one_time
from support import boom, nothing

DROPS = 'Task "task" drops 2 call(s), as there is no store to keep them in'


@pytest.mark.parametrize("started", [False, True])
def test_close_warns_once_of_the_calls_that_it_drops(make, logs, started):
    scheduler = make()
    task, _ = scheduler.task("task")(nothing), scheduler.task("idle")(nothing)
    task.schedule(after=60)
    task.schedule(every=60, key="again")
    if started:
        scheduler.start()
    scheduler.close()
    scheduler.close()
    assert logs.at("WARNING") == [DROPS]


@pytest.mark.parametrize("last_line", ["", "scheduler.start()", "scheduler.close()"])
def test_exit_warns_once_too(script, last_line):
    program = f"""
        from katalyst_threads import Scheduler
        scheduler = Scheduler()
        task = scheduler.task("task")(print)
        task.schedule(after=600), task.schedule(after=600)
        {last_line}
    """
    assert script(program).finish().count(DROPS) == 1


@pytest.mark.parametrize(
    ("end", "reason"),
    [(lambda s: s.stop(), "has stopped"), (lambda s: s.handle("task").cancel(), "is cancelled")],
)
def test_where_the_task_will_never_run_schedule_raises_unless_there_is_a_store(
    make, logs, tmp_path, end, reason
):
    plain, stored = make(), make(store=f"sqlite:///{tmp_path}/jobs.db")
    lost, kept = (each.task("task")(nothing) for each in (plain, stored))
    end(plain), end(stored)
    with pytest.raises(SchedulerStateError, match=f"would never run: .*{reason}"):
        lost.schedule()
    assert list(lost.calls()) == []
    assert kept.get(kept.schedule()).state == "waiting"
    stored.close()
    assert logs.at("WARNING") == []


def test_schedule_raises_in_a_fork_of_a_started_scheduler(script):
    program = """
        import os
        from katalyst_threads import Scheduler
        scheduler = Scheduler().start()
        task = scheduler.task("task")(print)
        if os.fork():
            os.wait()
        else:
            task.schedule()
    """
    assert "would never run: this process is a fork" in script(program).finish()


def test_schedule_raises_if_the_store_is_unavailable(make, tmp_path):
    (tmp_path / "jobs.db").write_text("This is no database. " * 100)
    task = make(store=f"sqlite:///{tmp_path}/jobs.db").task("task")(nothing)
    with pytest.raises(SchedulerStateError, match="unavailable"):
        task.schedule()


def test_all_that_a_copy_runs_addresses_the_copy(make, clock, tmp_path):
    ran = []

    @contextmanager
    def monitor(run):
        if run.name == "job":
            task.schedule("monitor")
        yield

    def listener(run):
        if run.name == "job":
            task.schedule("listener")

    def body():
        task.schedule("body")
        foreign.schedule()
        boom()

    job = one_time("job", body, on_error=lambda *_: task.schedule("on_error"))
    store = f"sqlite:///{tmp_path}/jobs.db"
    scheduler = make(job, store=store, monitors=[monitor], listeners=[listener])
    task, foreign = scheduler.task("task")(ran.append), make().task("task")(nothing)
    with scheduler.copy().copy():
        clock.advance(0)
        task.schedule("outside", key="outside")
        clock.advance(0)
    assert ran == ["monitor", "body", "on_error", "listener"]
    assert [call.key for call in task.calls()] == ["outside"]
    assert len(list(foreign.calls())) == 1
