"""What has been released stays: it may be added to, but nothing in it may go or change.

Each release's surface is in tests/data/released-api-COMMIT.json. released_api.py says how to add one.

The data says only that a parameter is optional. What leaving it out does is tested here.
"""

import argparse
import enum
import json
import re
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from types import SimpleNamespace

import attrs
import pytest
import released_api
from released_api import PARTS, breaks, command, describe, file_of, json_keys, signature

import katalyst_threads as kt
from katalyst_threads import stores
from katalyst_threads.dashboard import dashboard
from katalyst_threads.testing import VirtualClock, simulate
from support import PATIENCE, START, Body, boom, needs, nothing, outcomes
from support.released import RELEASES

RELEASED = {commit: json.loads(file_of(commit).read_text()) for commit in RELEASES}
PACKAGES = {
    "prometheus": "prometheus_client",
    "sentry": "sentry_sdk",
    "flask": "flask",
    "django": "django",
}


@cache
def present(part):
    return PARTS[part]()


@pytest.mark.parametrize(
    ("release", "part"), [(release, part) for release in RELEASED for part in RELEASED[release]]
)
def test_nothing_that_was_released_has_gone_or_changed(release, part):
    if part in PACKAGES:
        needs(PACKAGES[part])
    assert breaks(RELEASED[release][part], present(part)) == []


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
    "no longer callable": (members(__call__=lambda self: 0), members()),
    "no longer a container": (members(__contains__=lambda self, name: 0), members()),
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
def test_the_other_stores_have_the_same_namespace_lease_and_poll(kind, package, url, tmp_path):
    needs(package)
    store = getattr(stores, kind)(url.format(tmp_path))  # Nothing connects yet.
    assert (store.namespace, store.lease) == ("default", timedelta(seconds=30))
    assert store.poll == timedelta(seconds=1)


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


# What an omitted argument does, of those that came with fda48e7.


def test_a_job_starts_unpaused_and_has_no_description_or_end(declare, clock):
    job = declare("fixed_rate", timedelta(days=3650))
    clock.advance(timedelta(days=36500))
    assert (len(job.starts), job.scheduler.status()[0].description) == (11, None)


def test_cron_makes_up_only_the_latest_match(declare, clock):
    job = declare("cron", "0 0 1-3 * * ?", max_lateness=None)
    clock.jump(timedelta(hours=4))
    assert [run.scheduled_at.hour for run in job.scheduler.status()[0].history] == [3]


def test_cron_with_at_least_once_makes_up_a_match_of_any_age(declare, clock):
    job = declare("cron", "0 0 1 1 1 ?", at_least_once=True)
    clock.jump(timedelta(days=300))
    assert len(job.starts) == 1


def test_one_time_runs_however_late(declare):
    assert declare("one_time", at=START - timedelta(days=3650)).starts == [0]


def test_replacing_a_job_cancels_its_run_which_is_not_repeated(start, clock):
    body = Body(clock, 10)
    job = kt.cron("job", "1 0 0 * * ?", body)
    scheduler = start(job)
    clock.advance(2)
    scheduler.jobs(job, replace=True)
    clock.advance(3600)
    assert (body.starts, outcomes(scheduler)) == ([1], ["cancelled"])


def test_run_returns_once_all_jobs_have_ended(make):
    scheduler = make(kt.one_time("job", nothing), clock=None)
    thread = threading.Thread(target=scheduler.run)
    thread.start()
    thread.join(PATIENCE)
    assert not thread.is_alive() and outcomes(scheduler) == ["success"]


def test_a_scheduler_runs_jobs_of_every_tag_all_at_once(start, clock):
    body = Body(clock, *[10] * 40)
    start(*(kt.one_time(f"job {n}", body, tags=f"tag {n}") for n in range(40)))
    clock.advance(0)
    assert body.starts == [0] * 40


def test_a_limit_has_one_place_which_all_processes_share(start, clock, tmp_path):
    body, url = Body(clock, 10, 10), f"sqlite:///{tmp_path}/jobs.db"
    for name in "ab":
        start(kt.fixed_rate(name, 3600, body, concurrency=kt.ConcurrencyLimit("one")), store=url)
        clock.advance(0)
    clock.advance(30)
    assert body.starts == [0, pytest.approx(10.5, abs=0.5)]


def test_from_fields_gives_any_value_to_larger_fields_and_the_least_to_smaller_ones():
    times = kt.CronExpression.from_fields(hour=9).upcoming(START)
    assert [next(times) - START, next(times) - START] == [timedelta(hours=9), timedelta(hours=33)]


@pytest.fixture(params=["decorator", "flask"])
def declare_task(request, make, clock):
    """Start one task, in Kolkata's time zone, declared in each way."""

    def declare_task(body, **options):
        if request.param == "decorator":
            scheduler = make(time_zone="Asia/Kolkata")
            task = scheduler.task("task", **options)(body)
        else:
            app = needs("flask").Flask(__name__)
            jobs = needs("katalyst_threads.flask").FlaskScheduler(
                app, store=None, clock=clock, time_zone="Asia/Kolkata"
            )
            task, scheduler = jobs.task("task", **options)(body), jobs.scheduler_for(app)
            request.addfinalizer(scheduler.close)
        scheduler.start()
        return task

    return declare_task


def test_a_task_runs_one_call_at_a_time_however_late_and_does_not_retry(declare_task, clock):
    task = declare_task(body := Body(clock, 10**6, ValueError()))
    task.schedule(key="slow")
    task.schedule(key="late", after=1)
    clock.advance(10**6 + 3600)
    assert (body.starts, task.get("late").state) == ([0, 10**6], "failed")


def test_a_task_starts_an_interrupted_call_again(make, clock, tmp_path):
    body = Body(clock, 10)
    for is_first in (True, False):
        with make(store=f"sqlite:///{tmp_path}/jobs.db") as scheduler:
            task = scheduler.task("task")(body)
            if is_first:
                task.schedule()
            clock.advance(1)
    assert body.starts == [0, 1]


def test_a_call_runs_once_and_at_once_under_a_new_key(declare_task, clock):
    task = declare_task(body := Body(clock))
    assert task.schedule() != task.schedule()
    clock.advance(3600)
    assert body.starts == [0, 0]


def test_a_call_replaces_the_one_with_its_key(declare_task):
    task = declare_task(lambda word: None)
    for word in ("old", "new"):
        task.schedule(word, key="key", after=10)
    assert task.get("key").args == ("new",)


def test_a_repeating_call_waits_one_period_and_has_no_end(declare_task, clock):
    task = declare_task(body := Body(clock))
    task.schedule(key="key", every=10**8)
    clock.advance(10**9)
    assert body.starts == [n * 10**8 for n in range(1, 11)]


def test_a_call_takes_its_tasks_zone(declare_task):
    task = declare_task(nothing)
    task.schedule(key="key", cron="0 0 9 * * ?")
    assert task.get("key").next_run_at == START + timedelta(hours=3.5)


def test_calls_and_its_command_give_those_in_every_state(start, clock):
    scheduler = start()
    task = scheduler.task("task")(Body(clock, ValueError(), 10))
    for after in (0, 1, 60):
        task.schedule(after=after)
    clock.advance(2)
    listed = json.loads(command("calls", "sample:it", "task", "--json", scheduler=scheduler))
    assert [call.state for call in task.calls()] == ["running", "waiting", "failed"]
    assert [call["state"] for call in listed] == ["running", "waiting", "failed"]


@pytest.mark.parametrize("words", [["history", "task"], ["calls", "task"], ["health"]])
def test_the_other_commands_give_json_only_when_asked(words):
    with released_api.sample() as scheduler:
        status = int(words == ["health"])  # Without --local, it sees the failing job.
        output = command(words[0], "sample:it", *words[1:], scheduler=scheduler, status=status)
    assert "ZeroDivisionError" in output and output[0] not in "[{"


def test_the_orphans_command_removes_nothing(make, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/jobs.db"
    with make(kt.fixed_rate("renamed", 60, nothing), store=url):
        clock.advance(0)
    for _ in range(2):
        assert "renamed" in command("orphans", "sample:it", scheduler=make(store=url))


def test_simulate_runs_every_job_and_no_monitor(make, clock):
    body, watched = Body(clock), []
    jobs = [kt.one_time(name, body) for name in "ab"]
    with simulate(make(*jobs, monitors=[lambda run: nullcontext(watched.append(run))]), clock):
        clock.advance(0)
    assert (body.starts, watched) == ([0, 0], [])


@pytest.mark.parametrize("kind", ["SQLiteStore", "DjangoStore", "SQLAlchemyStore"])
def test_a_file_and_an_apps_database_have_the_same_namespace_lease_and_poll(kind, tmp_path):
    given = [tmp_path / "jobs.db"] if kind == "SQLiteStore" else []
    if kind == "DjangoStore":
        needs("django")
    if kind == "SQLAlchemyStore":
        given = [needs("sqlalchemy").create_engine(f"sqlite:///{tmp_path}/jobs.db")]
    store = getattr(stores, kind)(*given)  # Nothing connects yet.
    assert (store.namespace, store.lease.seconds, store.poll) == (
        "default",
        30,
        timedelta(seconds=1),
    )


def test_django_stores_in_the_default_database_and_its_page_is_guarded_and_read_only(script):
    needs("django")
    program = """
        import django
        from django.conf import settings
        from django.db import connections
        from django.test import RequestFactory
        from katalyst_threads.stores import DjangoStore

        settings.configure(
            INSTALLED_APPS=["katalyst_threads.django"],
            DATABASES={
                name: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{name}.db"}
                for name in ("other", "default")
            },
            KATALYST_STORE=DjangoStore(),
        )
        django.setup()
        from katalyst_threads.django import dashboard_urls, scheduler

        def status(request, authorized):
            urls = dashboard_urls(authorize=lambda request: authorized)
            (match,) = filter(None, (each.resolve(request.path[1:]) for each in urls))
            return match.func(request, **match.kwargs).status_code

        scheduler.task("task")(lambda: None).schedule()
        assert [name for name in connections if connections[name].introspection.table_names()] == ["default"]
        form, requests = {"job": "task", "action": "pause"}, RequestFactory(HTTP_SEC_FETCH_SITE="same-origin")
        print("statuses:", status(requests.get("/health"), False), status(requests.post("/action", form), True))
    """
    assert "statuses: 403 403" in script(program).finish()


def test_the_status_page_is_read_only(start):
    app = dashboard(start(kt.fixed_rate("job", 60, nothing)), authorize=lambda environ: True)
    assert released_api.wsgi_post(app, "job=job&action=pause") == 403


def test_the_sentry_monitor_sends_check_ins(start, clock):
    sdk, kinds = needs("sentry_sdk"), []

    class InMemory(sdk.transport.Transport):
        def capture_envelope(self, envelope):
            kinds.extend(item.type for item in envelope.items)

    sdk.init("http://key@127.0.0.1/1", transport=InMemory, default_integrations=False)
    try:
        monitor = needs("katalyst_threads.sentry").SentryMonitor()
        start(kt.cron("job", "0 1 0 * * ?", boom), monitors=[monitor])
        clock.advance(60)
    finally:
        sdk.get_client().close()
        sdk.Scope.get_global_scope().set_client(None)
    assert sorted(kinds) == ["check_in", "check_in", "event"]
