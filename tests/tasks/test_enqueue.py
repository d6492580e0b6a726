"""Keywords, `using`, `reschedule`, and what is said of the usual mistakes."""

import copy
import enum
import functools
import pickle
from datetime import timedelta

import pytest

from katalyst_threads import (
    JobNotFoundError,
    Retry,
    Scheduler,
    SchedulerConfigurationError,
    SchedulerStateError,
    current_run,
)
from support import PATIENCE, START, Body, boom, needs, nothing
from support.calls import anything, far_future

top_level = Scheduler()


@top_level.task("double")
def double(number):
    return 2 * number


renamed = top_level.task("renamed")(anything)


class Holder:
    @staticmethod
    @top_level.task("held")
    def held(number):
        return number


def test_every_keyword_of_enqueue_is_the_functions(start, clock, store):
    scheduler, ran = start(store=store), []

    @scheduler.task("mail")
    def mail(user, *, key, after=None):
        ran.append((clock.monotonic(), current_run().key, user, key, after))

    later = mail.using(after=60, key="a")
    assert later.using(key="b", after=30).enqueue(2, key="k") == "b"
    assert later.enqueue(user=1, key="k", after="noon") == "a"
    made = mail.enqueue(3, key=None)
    clock.advance(60)
    assert ran == [(0, made, 3, None, None), (30, "b", 2, "k", None), (60, "a", 1, "k", "noon")]


def test_a_call_reports_when_it_was_made_and_its_attempts(start, clock, store):
    scheduler, seen = start(store=store), []

    @scheduler.task("task", retry=Retry(attempts=3, delay=10, factor=1))
    def task(secret):
        seen.append(task.get("a").attempts), boom()

    clock.advance(5)
    task.using(key="a", after=1, priority=-3).enqueue(secret="hunter2")
    call = task.get("a")
    assert (call.attempts, call.priority, call.created_at) == (0, -3, START + timedelta(seconds=5))
    assert call.kwargs == {"secret": "hunter2"} and "hunter2" not in repr(call)
    clock.advance(1)
    assert task.get("a").attempts == 1
    clock.advance(20)
    assert (seen, task.get("a").attempts, task.get("a").state) == ([1, 2, 3], 3, "failed")
    scheduler.handle("task").pause(), task.run_now("a")
    assert (task.get("a").attempts, task.get("a").priority) == (0, -3)
    assert (current_run().args, current_run().kwargs, current_run().headers) == ((), {}, {})


def test_keywords_that_do_not_fit_in_this_process_are_offered_again(make, clock, tmp_path, logs):
    web, worker = (make(store=f"sqlite:///{tmp_path}/jobs.db") for _ in range(2))
    web.task("task")(anything).using(key="a").enqueue(added=1)
    task = worker.task("task")(nothing)
    worker.start(), clock.advance(0)
    assert task.get("a").state == "waiting" and "'added'" in logs.at("WARNING")[0]


def test_reschedule_moves_a_call_and_every_continues_from_there(start, clock, store):
    task = start(store=store).task("task")(body := Body(clock))
    task.schedule(key="once", after=500), task.schedule(key="every", every=100, priority=1)
    task.reschedule("once", after=5), task.reschedule("every", at=START + timedelta(seconds=130))
    clock.advance(340)
    assert body.starts == [5, 130, 230, 330]


def test_reschedule_on_each_store(anywhere, gate):
    scheduler = anywhere()
    task = scheduler.task("task")(lambda word: gate() if word == "gate" else boom())
    task.using(key="a", every=60, priority=5, end_at=far_future(10)).enqueue(word="a")
    task.reschedule("a", at=far_future())
    call = task.get("a")
    assert (call.next_run_at, call.priority, call.kwargs) == (far_future(), 5, {"word": "a"})
    with pytest.raises(SchedulerConfigurationError, match="later end_at"):
        task.reschedule("a", at=far_future(11))
    with pytest.raises(SchedulerConfigurationError, match="needs after= or at="):
        task.reschedule("a")
    with pytest.raises(JobNotFoundError, match="'b'"):
        task.reschedule("b", after=1)
    task.schedule("boom", key="failed"), task.schedule("gate", key="running")
    scheduler.start(), gate.reached()
    for key, remedy in (("failed", "run_now"), ("running", "after its run")):
        with pytest.raises(SchedulerStateError, match=remedy):
            task.reschedule(key, after=1)
    task.schedule("new", key="running"), task.reschedule("running", at=far_future(5)), gate.open()
    assert scheduler.handle("task").wait_for_runs(2, PATIENCE)
    assert [each.next_run_at for each in task.calls("waiting")] == [far_future(), far_future(5)]


@pytest.mark.parametrize("option", ["key", "after", "priority"])
def test_an_option_that_the_function_has_too_gets_one_warning(make, logs, option):
    mail = make().task("mail")(lambda user, key=None, after=None, priority=0: None)
    mail.schedule(1, 2, 3, 4, **{option: 5}), mail.using(**{option: 5}).enqueue(1), mail.schedule(1)
    assert logs.at("WARNING") == []
    mail.schedule(1, **{option: 5}), mail.schedule(2, **{option: 6})
    assert [f"using({option}=...)" in each for each in logs.at("WARNING")] == [True]


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda task: task.schedule(user_id=7), TypeError, r"enqueue\(user_id=...\)"),
        (lambda task: task.schedule(7, countdown=30), TypeError, "Use after="),
        (lambda task: task.schedule(args=(7,)), TypeError, "enqueue"),
        (lambda task: task.schedule(7, Priority=1), TypeError, "Did you mean 'priority'"),
        (lambda task: task.using(eta=START), TypeError, "Use at="),
        (lambda task: task.using(retries=3), TypeError, "retry=Retry"),
        (lambda task: task.enqueue(7, key=1, after=30), ValueError, r"using\(after=...\)"),
        (lambda task: task.enqueue(7, key=1, countdown=30), ValueError, "using.* Use after="),
        (lambda task: task.schedule(7, key=1), ValueError, r"enqueue\(key=...\)"),
        (lambda task: task.schedule(7), ValueError, "For keywords use enqueue"),
        (lambda task: task.delay(7), AttributeError, "Use enqueue"),
        (lambda task: task.apply_async((7,)), AttributeError, "Use using"),
    ],
)
def test_a_mistake_is_told_what_to_write(make, mistake, error, advice):
    task = make().task("task")(lambda user_id, *, key: None)
    with pytest.raises(error, match=advice):
        mistake(task)
    assert list(task.calls()) == []


def test_a_method_is_refused_and_a_task_that_a_class_holds_is_not(start, clock, logs):
    scheduler, ran = start(), []
    with pytest.raises(SchedulerConfigurationError, match="is a method"):

        class Wrong:
            @scheduler.task("method")
            def send(self, user): ...

    class Mailer:
        @scheduler.task("held")
        def held(user):
            ran.append(user)

        def bound(self, user):
            ran.append(user)

        @scheduler.task("wrapped")
        @needs("contextlib").contextmanager(lambda: (yield))()
        def wrapped(self): ...

    Mailer.held.enqueue(1), Mailer().held.enqueue(2), clock.advance(0)
    scheduler.task("bound")(Mailer().bound).enqueue(3), clock.advance(0)
    assert (ran, logs.at("WARNING")) == ([1, 2, 3], [])
    Mailer.wrapped.enqueue(5)
    assert ["looks like a method" in each for each in logs.at("WARNING")] == [True]


@pytest.mark.parametrize("base", [str, int])
def test_an_enums_member_as_a_key_keeps_its_name_and_gets_one_warning(make, logs, base):
    task, plan = make().task("task")(nothing), enum.Enum("Plan", {"PRO": base(7)}, type=base)
    assert task.schedule(key=enum.StrEnum("Fine", "pro").pro) == "pro" and not logs.at("WARNING")
    assert task.schedule(key=plan.PRO) == task.unschedule(plan.PRO).key == "Plan.PRO"
    assert [".value" in each for each in logs.at("WARNING")] == [True]


@pytest.mark.parametrize("after", [-1, -1e30, timedelta(days=-1)])
def test_a_negative_delay_is_due_now(make, after):
    task = make().task("task")(nothing)
    assert task.get(task.schedule(after=after)).next_run_at == START


def test_a_delay_is_exact_under_freezegun(make, store):
    scheduler = make(clock=None, store=store)
    task = scheduler.task("task")(nothing)
    with needs("freezegun").freeze_time(START):
        with scheduler.bulk():
            task.schedule(after=1800)
        task.schedule(after=1800), task.schedule(every=1800, key="every")
        task.reschedule(task.schedule(), after=1800)
        assert [each.next_run_at for each in task.calls()] == [START + timedelta(minutes=30)] * 4


WEEK, HOUR = timedelta(days=7), timedelta(hours=1)
MONDAYS = {"cron": "0 0 9 ? * 1"}


@pytest.mark.parametrize(
    ("schedule", "first", "again", "warns"),
    [
        ({"every": WEEK}, {"at": START + HOUR}, {"at": START + HOUR}, False),
        ({"every": WEEK}, {"at": START + HOUR}, {"at": START + HOUR - 9 * WEEK}, False),
        ({"every": WEEK}, {"at": START + HOUR}, {"at": START + HOUR + 3 * WEEK}, False),
        ({"every": WEEK}, {"at": START + HOUR}, {}, False),
        ({"every": WEEK}, {"at": START + HOUR}, {"at": START, "replace": False}, False),
        ({"every": WEEK}, {"at": START + HOUR}, {"at": START + 2 * HOUR}, True),
        ({"every": WEEK}, {"at": START + HOUR}, {"at": START + HOUR + 4 * WEEK}, True),
        ({"every": WEEK}, {"at": START + 9 * WEEK}, {"at": START}, True),
        ({"every": WEEK}, {}, {"after": 60}, True),
        (MONDAYS, {"at": START}, {"at": START + HOUR}, False),
        (MONDAYS, {"at": START}, {"at": START + 9 * WEEK}, True),
        (MONDAYS, {"at": START + 9 * WEEK}, {"at": START}, True),
    ],
)
def test_a_time_that_would_have_moved_a_repeating_call_gets_a_warning(
    start, clock, logs, schedule, first, again, warns
):
    task = start().task("task")(nothing)
    task.schedule(key="a", **schedule, **first), clock.advance(2 * WEEK + 3 * HOUR)
    before = task.get("a").next_run_at
    task.schedule(key="a", **schedule, **again)
    assert task.get("a").next_run_at == before
    assert ["reschedule(" in each for each in logs.at("WARNING")] == [True] * warns


def test_a_delay_at_each_boot_gets_no_warning(make, clock, logs):
    task = make().task("task")(nothing)
    task.schedule(key="a", every=WEEK, after=60), clock.advance(5)
    task.schedule(key="a", every=WEEK, after=60)
    assert logs.at("WARNING") == []


def test_a_task_is_pickled_and_copied_by_reference(make):
    for task in (double, renamed, Holder.held):
        assert pickle.loads(pickle.dumps(task)) is copy.deepcopy(task) is copy.copy(task) is task
    assert pickle.loads(pickle.dumps(functools.partial(double, 4)))() == 8
    local = make().task("local")(nothing)
    assert copy.deepcopy([local]) == [local]
    with pytest.raises(pickle.PicklingError, match="top level"):
        pickle.dumps(local)


def test_a_task_runs_in_a_subprocess_and_in_a_pool(script):
    program = """
        import multiprocessing
        from functools import partial
        from katalyst_threads import Scheduler, in_subprocess

        @Scheduler().task("show")
        def show(number):
            print("got", number, flush=True)

        if __name__ == "__main__":
            in_subprocess(partial(show, 1))()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(show, [2])
    """
    assert script(program).finish().split() == ["got", "1", "got", "2"]


def test_a_repeating_call_that_is_moved_before_its_retry_continues_from_there(start, clock, store):
    body = Body(clock, ValueError())
    task = start(store=store).task("task", retry=Retry(delay=10))(body)
    task.schedule(key="a", every=100, after=0, headers={"id": 1}), clock.advance(1)
    task.reschedule("a", after=249), clock.advance(400)
    assert body.starts == [0, 250, 350]
