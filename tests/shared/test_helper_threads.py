"""The threads that serve all jobs: what each may be held up by, and what a fault in one does."""

import threading

import pytest

from katalyst_threads import fixed_rate, sleep
from katalyst_threads._engine.watchdog import Watchdog
from katalyst_threads._fleet.heartbeat_writer import HeartbeatWriter
from katalyst_threads._rules import rules
from katalyst_threads._tasks.call_leases import CallLeases
from katalyst_threads._tasks.history import TaskHistory
from support import PATIENCE, Body, eventually, nothing, outcomes
from support.calls import UnreliableStore
from support.servers import on


@pytest.fixture
def fault(monkeypatch):
    """Have a function raise, until `fault.undo()`."""

    def fault(owner, name):
        monkeypatch.setattr(owner, name, lambda *_: 1 / 0)

    fault.undo = monkeypatch.undo
    return fault


@on("sqlite")
@pytest.mark.parametrize(
    ("owner", "name", "duty"),
    [
        (CallLeases, "renew", "renews leases"),
        (rules, "renew", "renews leases"),
        (TaskHistory, "write", "makes delayed writes"),
        (HeartbeatWriter, "write", "polls the store"),
    ],
)
def test_a_fault_is_logged_once_and_is_a_problem_while_it_lasts(
    make, server, clock, logs, fault, owner, name, duty
):
    job, call = Body(clock, 100), Body(clock, 0, 100)
    scheduler = make(fixed_rate("job", 1000, job), store=server.store())
    task = scheduler.task("task")(call)
    task.schedule(), task.schedule(), fault(owner, name), scheduler.start(), clock.advance(15)
    sentence = f"The thread that {duty} failed, and is trying again: ZeroDivisionError"
    assert [each.startswith(sentence) for each in scheduler.health().problems] == [True]
    fault.undo(), clock.advance(200)
    assert scheduler.health().problems == ()
    assert [each.startswith(sentence) for each in logs.at("ERROR")] == [True]
    assert (job.starts, call.starts) == ([0], [0, 0])
    assert [each.successes for each in make_observer(make, server).status()] == [2]


def make_observer(make, server):
    observer = make(store=server.store())
    observer.task("task")(nothing)
    return observer


def test_the_watchdog_goes_on_after_a_fault(make, gate, logs, fault):
    scheduler = make(fixed_rate("job", 1000, gate, max_execution_time=0.01), clock=None)
    fault(Watchdog, "_report_stuck"), scheduler.start()
    eventually(lambda: "watches the clock" in str(scheduler.health().problems))
    fault.undo()
    eventually(lambda: "is still running" in str(logs.at("ERROR")))
    eventually(lambda: "watches the clock" not in str(scheduler.health().problems))


@on("sqlite")
def test_the_histories_of_all_tasks_go_in_one_batch_and_not_on_a_thread_that_renews(
    make, server, clock
):
    store, requests = UnreliableStore(server.store(), poll=None), []
    scheduler = make(fixed_rate("job", 1000, Body(clock, 100)), store=store)
    for number in range(40):
        scheduler.task(f"task-{number}")(nothing).schedule(after=5.1)
    scheduler.task("long")(lambda: sleep(100)).schedule()
    scheduler.start(), clock.advance(1)
    store.loses_reply = lambda *call: requests.append((threading.current_thread().name, *call))
    clock.advance(30)
    saves = [
        (by, args[0]) for by, name, *args in requests if name == "swap" and "\\ttask" in str(args)
    ]
    assert {by for by, _ in saves} == {"katalyst-outbox"}
    assert [len(writes) for _, writes in saves] == [1, 39]  # The first run's goes at once.
    assert {name for by, name, *_ in requests if by == "katalyst-call-leases"} == {"renew"}


@on("postgres")
def test_a_locked_table_of_calls_costs_no_job_its_lease(make, server, gate):
    scheduler = make(fixed_rate("job", 1000, gate), clock=None, store=server.store(lease=2.5))
    has_begun = threading.Event()
    scheduler.task("task")(lambda: has_begun.set() or sleep(PATIENCE)).schedule()
    scheduler.start(), gate.reached(), has_begun.wait(PATIENCE)
    lease_end = lambda: server.records()["default:job"]["holder"]["until"]  # noqa: E731
    with server.connect() as connection:
        connection.execute("LOCK TABLE katalyst_calls")
        before = lease_end()
        eventually(lambda: lease_end() > before + 5_000_000)
    gate.open()
    assert scheduler.handle("job").wait_for_runs(1, PATIENCE)
    assert outcomes(scheduler) == ["success"]
