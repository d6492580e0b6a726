"""The manual's Redis user can do everything, and needs each command that it is given."""

import re
from contextlib import closing

import pytest

from katalyst_threads import ConcurrencyLimit, SchedulerStateError, fixed_rate
from katalyst_threads._scheduler.reporting import find_orphans, remove_orphan
from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads.stores import RedisStore
from katalyst_threads.stores._store import RequestRefused, backend_of
from support import PATIENCE, ROOT, boom, eventually, nothing
from support.servers import on

RULES = re.search(r"ACL SETUSER \w+ on >\w+ (.*)", (ROOT / "docs/stores.md").read_text())[1]
FOR_HINTS = re.search(r"ACL SETUSER \w+ (&.*)", (ROOT / "docs/stores.md").read_text())[1]
COMMANDS = re.findall(r"\+(\w+)", RULES)
FOR_JOBS = ["eval", "time", "hmget", "hset", "select"]

pytestmark = on("redis")


@pytest.fixture
def store_without(server):
    def store(*commands):
        rules = [*RULES.split(), *FOR_HINTS.split(), *(f"-{each}" for each in commands)]
        server.command("ACL", "SETUSER", "narrow", "reset", "on", ">HUSH", *rules)
        return RedisStore(f"redis://narrow:HUSH@127.0.0.1:{server.port}/1", poll=0.05)

    return store


def use_everything(make, store, wait):
    """Use jobs, limits, tasks, processes and orphans."""
    done, limit = [], ConcurrencyLimit("one", 1)
    job = fixed_rate("job", 3600, boom, concurrency=limit, at_least_once=True)
    old = make(job, clock=None, store=store)
    task = old.task("task")(lambda: done.append(1))
    task.schedule(), task.schedule(after=600), task.schedule(after=600, key="gone")
    assert task.unschedule("gone")
    with old:
        wait(lambda: done and old.handle("job").wait_for_runs(1, 0) and old.processes())
        assert old.status()[0].history
    new = supervisor_of(make(clock=None, store=store))
    assert [each.name for each in find_orphans(new)] == ["job", "task"]
    remove_orphan(new, "job"), remove_orphan(new, "task")
    assert find_orphans(new) == []


def refusals_in(logs):
    return [each for each in logs.at("ERROR") if "The store" in each]


def test_the_manuals_commands_are_enough(make, server, store_without, logs):
    server.command("ACL", "LOG", "RESET")
    use_everything(make, store_without(), eventually)
    assert not refusals_in(logs)
    refusals = server.command("ACL", "LOG")
    # redis-py tries to give its own name and version, and does without.
    assert not [each for each in refusals if "client|" not in str(each)]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_is_needed_and_is_named_when_refused(make, store_without, logs, command):
    def wait(condition):
        eventually(lambda: condition() or refusals_in(logs))
        if not condition():
            raise SchedulerStateError(refusals_in(logs)[0])

    with pytest.raises(SchedulerStateError) as caught:
        use_everything(make, store_without(command), wait)
    cause, _, remedy = str(caught.value).partition("Allow the Redis user ")
    assert re.search(f"{command.upper()} failed|'{command}'", cause) and RULES in remedy
    assert "HUSH" not in cause


def test_jobs_and_processes_need_only_the_first_few(make, store_without, logs):
    store = store_without(*set(COMMANDS) - set(FOR_JOBS))
    job = fixed_rate(
        "job", 0.05, nothing, concurrency=ConcurrencyLimit("one", 1), at_least_once=True
    )
    with make(job, clock=None, store=store) as scheduler:
        assert scheduler.handle("job").wait_for_runs(3, PATIENCE)
        eventually(scheduler.processes)
        assert scheduler.health().ok
    assert any("DEL failed" in each for each in refusals_in(logs))
    assert not any("unavailable" in each for each in refusals_in(logs))
    assert not make(clock=None, store=store).processes()


@pytest.mark.parametrize(
    ("command", "request_"),
    [
        ("DEL", lambda connection: connection.delete(["default:job"])),
        ("HMGET", lambda connection: connection.call_table.get("default:task", "key")),
        ("ZRANGEBYLEX", lambda connection: connection.tasks("default:")),
    ],
)
def test_a_refusal_does_not_pass_for_an_empty_answer(store_without, command, request_):
    connection = backend_of(store_without(command)).connect()
    with closing(connection), pytest.raises(RequestRefused, match=f"{command} failed"):
        request_(connection)


def test_a_call_that_was_refused_half_way_can_be_scheduled_again(make, store_without):
    done = []
    scheduler = make(clock=None, store=store_without("zadd"))
    task = scheduler.task("task")(lambda: done.append(1))
    with pytest.raises(SchedulerStateError, match="ZADD failed"):
        task.schedule(key="key")
    store_without()
    task.schedule(key="key", replace=False)
    with scheduler:
        eventually(lambda: done)


@pytest.mark.parametrize("command", ["zadd", "zrem"])
def test_a_refused_claim_is_logged_once_and_loses_no_call(make, store_without, logs, command):
    done = []
    scheduler = make(fixed_rate("job", 0.05, nothing), clock=None, store=store_without())
    scheduler.task("task")(lambda: done.append(1)).schedule()
    store_without(command)
    with scheduler:
        eventually(lambda: refusals_in(logs))
        assert scheduler.handle("job").wait_for_runs(3, PATIENCE) and not done
        store_without()
        eventually(lambda: done)
    (refusal,) = refusals_in(logs)
    assert f"{command.upper()} failed" in refusal
