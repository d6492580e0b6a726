"""What has been released stays: it may be added to, but nothing in it may go or change.

The surface is in tests/data/released-api.json. To store that of a new release, run at its commit:

    python tests/project/released_api.py

The data says only that a parameter is optional. What leaving it out does is tested here.
"""

import argparse
import enum
import json
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import attrs
import pytest
import released_api
from released_api import FILE, PARTS, breaks, command, describe, json_keys, signature

import katalyst_threads as kt
from katalyst_threads import stores
from katalyst_threads.testing import VirtualClock
from support import PATIENCE, START, Body, needs, nothing, outcomes

RELEASED = json.loads(FILE.read_text())
PACKAGES = {"prometheus": "prometheus_client", "flask": "flask", "django": "django"}


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_that_was_released_has_gone_or_changed(part):
    if part in PACKAGES:
        needs(PACKAGES[part])
    assert breaks(RELEASED[part], PARTS[part]()) == []


def test_what_the_data_cannot_say_of_errors():
    assert not issubclass(kt.JobCancelled, Exception)
    assert kt.SchedulerValidationError("bad").errors == []
    assert kt.SchedulerValidationError("bad", ["why"]).errors == ["why"]


# The comparison itself.


def function(given):
    return {"f": signature(given)}


def report(*required, **optional):
    fields = {name: attrs.field() for name in required}
    fields |= {name: attrs.field(default=value) for name, value in optional.items()}
    return describe("Report", attrs.make_class("Report", fields, slots=True))


def members(**found):
    return describe("Thing", type("Thing", (), found))


def error(*bases):
    return describe("Error", type("Error", bases, {}))


def states(**values):
    return describe("State", enum.StrEnum("State", values))


def flags(*words, **options):
    parser = argparse.ArgumentParser()
    for word in words:
        parser.add_argument(word, **options)
    return released_api.argparse_commands("run", parser)


def keys(value):
    return {"keys": json_keys(value)}


def options(call):
    facts = function(lambda **options: 0)
    released_api.spell_out(facts, "f", kt.ScheduleConfig, call)
    return facts


OLD = function(lambda a, b=1, *, c=1: 0)
BREAKS = {
    "name removed": (OLD, {}),
    "parameter removed": (OLD, function(lambda a, b=1: 0)),
    "parameter renamed": (OLD, function(lambda z, b=1, *, c=1: 0)),
    "keyword renamed": (OLD, function(lambda a, b=1, *, z=1: 0)),
    "parameter inserted": (OLD, function(lambda a, z=1, b=1, *, c=1: 0)),
    "made keyword-only": (OLD, function(lambda a, *, b=1, c=1: 0)),
    "made positional-only": (OLD, function(lambda a, /, b=1, *, c=1: 0)),
    "made required": (OLD, function(lambda a, b=1, *, c: 0)),
    "new and required": (OLD, function(lambda a, b=1, *, c=1, z: 0)),
    "inserted before *jobs": (function(lambda *jobs: 0), function(lambda z=1, *jobs: 0)),
    "option removed": (options(lambda tags=0, retry=0: 0), options(lambda tags=0: 0)),
    "fields reordered": (report("a", "b"), report("b", "a")),
    "required field added": (report("a"), report("a", "b")),
    "method removed": (members(go=lambda self: 0), members()),
    "property made a method": (members(ok=property()), members(ok=lambda self: 0)),
    "no longer static": (members(go=staticmethod(nothing)), members(go=lambda self: 0)),
    "base removed": (error(kt.SchedulerError, ValueError), error(kt.SchedulerError)),
    "enum value changed": (states(A="a"), states(A="b")),
    "flag renamed": (flags("--for"), flags("--during")),
    "flag made required": (flags("--for"), flags("--for", required=True)),
    "flag takes a value": (flags("--json", action="store_true"), flags("--json")),
    "argument added": (flags("target"), flags("target", "name")),
    "inner key renamed": (keys({"jobs": [{"a": 1}]}), keys({"jobs": [{"b": 1}]})),
    "key's type changed": (keys({"a": 1}), keys({"a": "1"})),
    "label renamed": ({"runs": "counter {job_name}"}, {"runs": "counter {job}"}),
}
ADDITIONS = {
    "name": (OLD, OLD | {"g": "(a)"}),
    "optional keyword": (OLD, function(lambda a, b=1, *, z=1, c=1: 0)),
    "optional last parameter": (OLD, function(lambda a, b=1, z=1, *, c=1: 0)),
    "another default": (OLD, function(lambda a=..., b=..., *, c=...: 0)),
    "option": (options(lambda tags=0: 0), options(lambda tags=0, retry=0: 0)),
    "options written out": (options(lambda tags=0: 0), function(lambda *, tags=0: 0)),
    "last field with a default": (report("a"), report("a", b=None)),
    "method": (members(), members(go=lambda self, a: 0)),
    "base": (error(kt.SchedulerError), error(kt.SchedulerError, ValueError)),
    "enum member": (states(A="a"), states(B="b", A="a")),
    "flag": (flags("target"), flags("target", "--for")),
    "key": (keys({"a": 1}), keys({"a": 2.5, "b": 1})),
}


@pytest.mark.parametrize("case", BREAKS)
def test_the_comparison_finds_a_break(case):
    assert breaks(*BREAKS[case])


@pytest.mark.parametrize("case", ADDITIONS)
def test_the_comparison_allows_an_addition(case):
    assert breaks(*ADDITIONS[case]) == []


# What an omitted argument does.


@pytest.fixture(params=["function", "decorator", "flask"])
def declare(request, make, clock):
    """Start one job, declared in each of the ways that have defaults of their own."""

    def declare(kind, *schedule, script=(), **options):
        body, scheduler = Body(clock, *script), make()
        if request.param == "function":
            scheduler.jobs(getattr(kt, kind)("job", *schedule, body, **options))
        elif request.param == "decorator":
            getattr(scheduler, kind)("job", *schedule, **options)(body)
        else:
            app = needs("flask").Flask(__name__)
            jobs = needs("katalyst_threads.flask").FlaskScheduler(app, store=None)
            getattr(jobs, kind)("job", *schedule, **options)(body)
            scheduler = jobs.scheduler_for(app).copy(clock=clock, time_zone="UTC")
            request.addfinalizer(scheduler.close)
        scheduler.start()
        clock.advance(0)
        return SimpleNamespace(starts=body.starts, walls=body.walls, scheduler=scheduler)

    return declare


@pytest.mark.parametrize(("late", "runs"), [(299, 1), (301, 0)])
def test_cron_makes_up_a_match_only_within_five_minutes(declare, clock, late, runs):
    job = declare("cron", "0 0 1 * * ?")
    clock.jump(3600 + late)
    assert len(job.starts) == runs


def test_cron_reads_the_katalyst_dialect(declare, clock):
    job = declare("cron", "0 0 0 * * 5")  # Neither other dialect takes it.
    clock.advance(timedelta(days=2))
    assert job.walls == [datetime(2026, 1, 2, tzinfo=UTC)]


def test_cron_follows_the_dialect_of_a_parsed_expression(declare, clock):
    job = declare("cron", kt.CronExpression("1 0 * * *", dialect="crontab"))
    clock.advance(60)
    assert job.starts == [60]


def test_expressions_are_in_the_katalyst_dialect():
    assert kt.CronExpression("0 0 0 * * 5").dialect == "katalyst"
    assert kt.CronValidator.is_valid("0 0 0 * * 5")
    assert kt.CronValidator.validate("0 0 0 * * 5") == []


def test_fixed_rate_catches_up(declare, clock):
    job = declare("fixed_rate", 10, script=[35])
    clock.advance(50)
    assert job.starts == [0, 35, 35, 35, 40, 50]


def test_one_time_runs_at_once(declare, clock):
    job = declare("one_time")
    clock.advance(3600)
    assert job.starts == [0]


def test_a_job_has_no_tag_delay_jitter_limit_or_retry_and_outlives_a_failure(declare, clock):
    job = declare("fixed_delay", 10**6, script=[10**6, ValueError()])
    clock.advance(3 * 10**6)
    assert job.starts == [0, 2 * 10**6, 3 * 10**6]
    assert outcomes(job.scheduler) == ["success", "failure", "success"]
    assert not job.scheduler.status()[0].tags


def test_a_bare_config_is_the_same_as_a_name():
    assert kt.one_time(kt.ScheduleConfig("job"), nothing).config == kt.one_time("job", print).config


@pytest.mark.parametrize(
    ("given", "error", "starts"),
    [
        ({}, Exception(), [0, 1, 3]),
        ({}, SystemExit(), [0]),
        ({"attempts": 9}, Exception(), [0, 1, 3, 7, 15, 31, 63, 123, 183]),
    ],
)
def test_retry_tries_any_exception_three_times_and_doubles_its_wait_up_to_a_minute(
    start, clock, given, error, starts
):
    body = Body(clock, *[error] * 20)
    start(kt.one_time("job", body, retry=kt.Retry(**given)))
    clock.advance(3600)
    assert body.starts == starts


def test_a_scheduler_has_no_jobs_or_store_and_uses_real_time_and_loguru(logs, monkeypatch):
    monkeypatch.setenv("KATALYST_STORE", "senseless")
    before = datetime.now(UTC) - timedelta(seconds=1)
    for _ in range(2):  # Under a store the second would wait for the next tick.
        with kt.Scheduler() as scheduler:
            assert scheduler.status() == ()
            assert scheduler.jobs(kt.fixed_rate("job", 3600, nothing)).wait_for_runs(1, PATIENCE)
            assert before < scheduler.status()[0].history[0].started_at <= datetime.now(UTC)
    assert logs.at("INFO")


def test_the_zone_is_the_systems(spawn):
    program = """
import runpy, sys
from datetime import UTC, datetime
from katalyst_threads import Scheduler, cron
from katalyst_threads.testing import VirtualClock

clock = VirtualClock(datetime(2026, 1, 1, tzinfo=UTC))
with Scheduler([cron("job", "0 0 9 * * ?", print)], clock=clock) as scheduler:
    clock.advance(0)
    assert scheduler.status()[0].next_run_at == datetime(2026, 1, 1, 3, 30, tzinfo=UTC)
sys.argv[1:] = ["cron", "0 0 9 * * ?"]
runpy.run_module("katalyst_threads", run_name="__main__")
"""
    assert "03:30:00" in spawn("-c", program, env={"TZ": "IST-5:30"}).finish()


def test_a_job_takes_its_schedulers_zone(start, clock):
    body = Body(clock)
    start(kt.cron("job", "0 0 9 * * ?", body), time_zone="Asia/Kolkata")
    clock.advance(timedelta(days=1))
    assert body.walls == [START + timedelta(hours=3.5)]


def test_jobs_does_not_replace(make):
    with pytest.raises(kt.SchedulerConfigurationError):
        make(kt.one_time("job", nothing)).jobs(kt.one_time("job", nothing))


def test_handle_needs_only_a_name_or_only_a_tag(make):
    scheduler = make(kt.one_time("a", nothing, tags="tag"), kt.one_time("b", nothing))
    assert scheduler.handle("b").names == ("b",)
    assert scheduler.handle(tag="tag").names == ("a",)


def test_a_copy_has_every_job_and_setting_but_the_store(make, clock, tmp_path):
    runs, jobs = [], [kt.fixed_rate(name, 10, nothing) for name in "ab"]
    original = make(*jobs, listeners=[runs.append], store=stores.SQLiteStore(tmp_path / "jobs.db"))
    with original.copy(), original.copy():
        clock.advance(10)
    assert sorted(run.name for run in runs) == list("aaaabbbb")


def test_close_waits_five_seconds_and_other_waits_go_on(start, make, gate):
    """These waits are in real time, so they all share the same five seconds."""
    stuck = start(kt.one_time("job", gate), clock=None)
    gate.reached()
    jobs = start(kt.one_time("a", gate), clock=None)
    plain_clock = VirtualClock()
    start(kt.one_time("job", gate), clock=plain_clock)
    application = kt.Application()
    application.enable_scheduler(make(kt.one_time("job", gate), clock=None, grace=0))
    waits = [
        jobs.handle("a").join,
        partial(jobs.handle("a").wait_for_runs, 1),
        stuck.handle("job").cancel_and_join,
        make(kt.one_time("job", gate), clock=None, grace=0).run,
        partial(command, "run", "sample:it", scheduler=make(kt.one_time("job", gate), grace=0)),
        application.run,
        partial(plain_clock.advance, 1),  # Its patience is longer than this test.
    ]
    with ThreadPoolExecutor(len(waits)) as pool:
        waiting, began = [pool.submit(each) for each in waits], time.monotonic()
        left = stuck.close()
        took, ended = time.monotonic() - began, [each for each in waiting if each.done()]
        gate.open()
    assert left == ("job",) and 4.9 < took < 7
    assert ended == [] and not any(each.exception() for each in waiting)


def test_close_takes_the_schedulers_grace(start, gate):
    scheduler = start(kt.one_time("job", gate), grace=0)
    gate.reached()
    began = time.monotonic()
    assert scheduler.close() == ("job",) and time.monotonic() - began < 4


def test_a_virtual_clock_starts_at_the_present_second():
    before = datetime.now(UTC).replace(microsecond=0)
    now = VirtualClock().now()
    assert before <= now <= datetime.now(UTC) and now.microsecond == 0


def test_a_job_is_shared_in_the_default_namespace_with_a_lease_of_30_seconds(
    start, clock, tmp_path
):
    start(kt.fixed_rate("job", 60, Body(clock, 1)), store=stores.SQLiteStore(tmp_path / "jobs.db"))
    clock.advance(0)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as database:
        ((key, record),) = database.execute(
            "SELECT key, record FROM katalyst_jobs WHERE NOT instr(key, char(9))"
        )
    holder = json.loads(record)["holder"]
    assert (key, holder["until"] - holder["started"]) == ("default:job", 30 * 10**6)


@pytest.mark.parametrize(
    ("kind", "package", "url"),
    [("PostgresStore", "psycopg", "postgresql:///?host={}"), ("RedisStore", "redis", "unix://{}")],
)
def test_the_other_stores_have_the_same_namespace_and_lease(kind, package, url, tmp_path):
    needs(package)
    store = getattr(stores, kind)(url.format(tmp_path))  # Nothing connects yet.
    assert (store.namespace, store.lease) == ("default", timedelta(seconds=30))


def test_an_application_makes_its_scheduler_and_nothing_unregistered_is_resolved(make):
    class Needy(kt.Service):
        def schedule(self, missing: Body) -> kt.JobHandle:
            return self.require_scheduler().jobs()

    with closing(kt.Application()) as application:
        assert application.enable_scheduler().status() == ()
        application.register(Needy())
        for call in (application.start, partial(kt.discover, make(), Needy())):
            with pytest.raises(kt.SchedulerInvocationError):
                call()


@pytest.mark.parametrize(("config", "running"), [({}, True), ({"KATALYST_ENABLED": "0"}, False)])
def test_flask_waits_for_an_app_has_no_jobs_and_is_enabled(config, running, caplog):
    app, jobs = needs("flask").Flask(__name__), needs("katalyst_threads.flask").FlaskScheduler()
    app.config.update(config)
    with released_api.without_settings():
        jobs.init_app(app)
    with closing(jobs.scheduler_for(app)) as scheduler, caplog.at_level("INFO", "katalyst_threads"):
        app.test_client().get("/")
        assert (scheduler.status(), scheduler.is_running) == ((), running)
    assert "katalyst_threads" in {record.name for record in caplog.records}


def test_the_cron_command_shows_the_next_five_runs_in_the_katalyst_dialect():
    before = datetime.now(UTC).replace(microsecond=0, tzinfo=None)
    output = command("cron", "* * * * * *", "--zone", "UTC")
    times = sorted(set(re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", output)))
    assert len(times) == 5
    assert 0 < (datetime.fromisoformat(times[0]) - before).total_seconds() < PATIENCE


def test_the_list_command_gives_json_only_when_asked(make):
    output = command("list", "sample:it", scheduler=make(kt.one_time("nightly", nothing)))
    assert "nightly" in output and not output.startswith("[")
