"""Context that travels with a call."""

import logging
import queue
import uuid
from contextlib import contextmanager
from contextvars import Context, ContextVar

import pytest

from katalyst_threads import Retry, SchedulerConfigurationError, current_run
from support import PATIENCE, boom, needs, nothing

TENANT, REQUEST = ContextVar("tenant"), ContextVar("request", default="none")
ACME = uuid.UUID(int=7)


def with_tenant(tenant, function):
    return Context().run(lambda: (TENANT.set(tenant), function())[1])


def test_variables_reach_monitors_logs_callbacks_and_further_calls(start, clock, store):
    seen = []

    def note(where):
        return lambda *args: seen.append((where, TENANT.get(None)))

    @contextmanager
    def monitor(run):
        note("monitor")()
        yield

    logger = logging.Logger("test", logging.WARNING)
    logger.addFilter(note("log"))
    options = {"monitors": [monitor], "listeners": [note("listener")], "logger": logger}
    scheduler = start(store=store, propagate=[TENANT, REQUEST], **options)
    second = scheduler.task("second")(lambda: seen.append(current_run().headers))

    @scheduler.task("first", retry=Retry(attempts=2, delay=1), on_error=note("on_error"))
    def first():
        if current_run().attempt == 2:
            second.schedule(after=1)
        boom()

    with_tenant(ACME, first.enqueue), clock.advance(2)
    assert {each for each in seen if type(each) is tuple} == {
        (where, ACME) for where in ("monitor", "log", "on_error", "listener")
    }
    assert {"tenant": ACME} in seen
    seen.clear(), second.enqueue(), clock.advance(0)
    assert seen == [("monitor", None), {}, ("listener", None)]


@pytest.mark.parametrize("value", [0, "", None, False])
def test_a_value_that_is_false_is_set_too(start, clock, value):
    seen = []
    task = start(propagate=[TENANT]).task("task")(lambda: seen.append(TENANT.get("unset")))
    with_tenant(value, task.enqueue), clock.advance(0)
    assert seen == [value]


def test_functions_and_using_add_headers_and_the_calls_own_win(start, clock):
    scheduler, seen = start(propagate=[TENANT, lambda: {"a": 1, "b": 1}, nothing]), []
    task = scheduler.task("task")(lambda: seen.append((TENANT.get(), current_run().headers)))
    with_tenant(1, task.using(headers={"b": 2}).using(headers={"tenant": 3}).enqueue)
    clock.advance(0)
    assert seen == [(3, {"a": 1, "b": 2, "tenant": 3})]


def test_what_cannot_be_stored_is_left_out_with_one_warning_that_shows_no_value(start, clock, logs):
    large = {"huge": "hunter2" * 2000, "large": "h" * 5000, "larger": "hunter2" * 800, 1: 2}
    scheduler, seen = start(propagate=[TENANT, boom, lambda: "hunter2", lambda: large]), []
    task = scheduler.task("task")(lambda: seen.append(sorted(current_run().headers)))
    for _ in range(2):
        with_tenant({"hunter2"}, task.using(headers={"fine": 1}).enqueue)
    clock.advance(0)
    assert seen == [["fine", "large"]] * 2
    assert len(logs.at("WARNING")) == 6 and "hunter2" not in str(logs.at("WARNING"))


def test_scheduling_a_repeating_call_again_updates_its_headers_even_while_it_runs(anywhere):
    scheduler, seen, go_on = anywhere(propagate=[TENANT]), queue.Queue(), queue.Queue()

    @scheduler.task("task")
    def task():
        seen.put(TENANT.get(None)), go_on.get(timeout=PATIENCE)

    def schedule(tenant):
        again = task.using(key="a", every=3600).enqueue
        with_tenant(tenant, again) if tenant else again()

    schedule(None), (due := task.get("a").next_run_at), schedule("é\n1"), scheduler.start()
    for count, (expected, during, after) in enumerate(
        [
            ("é\n1", 2, 2),
            (2, None, None),
            (None, 3, 3),
            (3, 3, 4),
            (4, 4, None),
            (None, None, None),
        ],
        1,
    ):
        task.run_now("a")
        assert seen.get(timeout=PATIENCE) == expected
        schedule(during), go_on.put(None)
        assert scheduler.handle("task").wait_for_runs(count, PATIENCE)
        if after != during:
            schedule(after)
        assert (task.get("a").next_run_at, task.get("a").last_run.count) == (due, count)
    task.schedule(key="a", headers={"tenant": 5}), go_on.put(None)
    assert seen.get(timeout=PATIENCE) == 5


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (TENANT, "must be a list"),
        (["tenant"], "callable"),
        ([TENANT, ContextVar("tenant")], "Rename"),
    ],
)
def test_a_bad_propagate_is_refused(make, given, words):
    with pytest.raises(SchedulerConfigurationError, match=words):
        make(propagate=given)


def test_a_copy_propagates_too(make, clock):
    scheduler, seen = make(propagate=[REQUEST, lambda: {"a": 1}]), []
    task = scheduler.task("task")(lambda: seen.append(current_run().headers))
    scheduler.one_time("job", initial_delay=1)(task.enqueue)
    with scheduler.copy():
        clock.advance(1)
    assert seen == [{"a": 1}]


def test_a_lazy_value_that_raises_is_left_out(make, logs):
    lazy = needs("django.utils.functional").SimpleLazyObject(boom)
    with_tenant(lazy, make(propagate=[TENANT]).task("task")(nothing).enqueue)
    assert ["raised ValueError" in each for each in logs.at("WARNING")] == [True]
