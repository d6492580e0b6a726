"""Each "before" in the guide gives the times of its "after", and the peers do what it says."""

import runpy
import threading
from collections import defaultdict
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from katalyst_threads import Scheduler, one_time, sleep
from katalyst_threads.testing import VirtualClock, simulate
from support import PATIENCE, ROOT, START, Body, boom, needs, nothing
from support.processes import write

travel = needs("time_machine").travel

EXAMPLES = ROOT / "docs/examples/migrating"
MADRID = ZoneInfo("Europe/Madrid")
SPRING = datetime(2030, 3, 20, 10, 17, tzinfo=MADRID)  # The clocks go forward on the 31st.
SPAN = timedelta(weeks=6)


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def our_times(scheduler, first=SPRING):
    clock, times = VirtualClock(first), defaultdict(list)

    def note(run):
        times[run.name].append(clock.now())
        return nullcontext()

    with simulate(scheduler, clock, monitors=[note]):
        clock.advance(SPAN)
    assert len(times) == len(scheduler.status())
    return times


def apschedulers_times(scheduler):
    times, end = defaultdict(list), SPRING.astimezone(UTC) + SPAN
    scheduler.start(paused=True)
    try:
        for job in scheduler.get_jobs():
            due = job.next_run_time
            while due and due <= end:
                times[job.id].append(due.astimezone(UTC))
                due = job.trigger.get_next_fire_time(due, due)
    finally:
        scheduler.shutdown()
    return times


def test_apscheduler():
    needs("apscheduler")
    with travel(SPRING, tick=False):
        before = apschedulers_times(load("apscheduler_before")["scheduler"])
    assert our_times(load("apscheduler_after")["scheduler"]) == before


def test_flask_apscheduler():
    needs("flask_apscheduler")
    with travel(SPRING, tick=False):
        before = apschedulers_times(load("flask_before")["jobs"].scheduler)
    after = load("flask_after")
    assert our_times(after["jobs"].scheduler_for(after["app"])) == before


def test_django_apscheduler(spawn, tmp_path):
    needs("django_apscheduler")
    program = f"""
import sys
sys.path += {[str(each) for each in (EXAMPLES, ROOT / "tests", Path(__file__).parent)]}
import django
from django.conf import settings
from django.core.management import call_command
settings.configure(
    INSTALLED_APPS=["django_apscheduler", "katalyst_threads.django"],
    DATABASES={{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "app.db"}}}},
    TIME_ZONE="Europe/Madrid",
)
django.setup()
call_command("migrate", verbosity=0)
from test_migrating import SPRING, apschedulers_times, load, our_times, travel
with travel(SPRING, tick=False):
    before = apschedulers_times(load("django_before")["scheduler"])
assert our_times(load("django_after")["scheduler"]) == before
print("the same times")
"""
    assert "the same times" in spawn(write(tmp_path / "compare.py", program)).finish(timeout=60)


@pytest.fixture
def schedule():
    yield (module := needs("schedule"))
    module.clear()


def test_schedule(schedule):
    first, before = SPRING + timedelta(days=30), defaultdict(list)
    with travel(first, tick=False) as time:
        load("schedule_before")
        while (due := schedule.next_run().astimezone(UTC)) <= first + SPAN:
            time.shift(due - datetime.now(UTC))
            for job in filter(lambda job: job.should_run, schedule.get_jobs()):
                before[job.job_func.__name__].append(due)
            schedule.run_pending()
        assert our_times(load("schedule_after")["scheduler"], first) == before


def test_celery_beat():
    maybe_schedule = needs("celery.schedules").maybe_schedule
    app, before = load("celery_before")["app"], defaultdict(list)
    for name, entry in app.conf.beat_schedule.items():
        rule, last = maybe_schedule(entry["schedule"], app=app), SPRING.astimezone(UTC)
        end = last + SPAN
        with travel(last, tick=False) as time:
            while (due := last + rule.remaining_estimate(last)) <= end:
                time.move_to(due)
                assert rule.is_due(last).is_due
                before[name].append(last := due)
    assert our_times(load("celery_after")["scheduler"]) == before


def test_celerys_missing_fields_are_stars():
    assert len(needs("celery.schedules").crontab(hour=7).minute) == 60


def test_schedule_counts_local_time_from_the_end_of_a_run_and_lets_errors_out(schedule):
    with travel(datetime(2030, 3, 31, tzinfo=MADRID), tick=False) as time:
        job = schedule.every(5).hours.do(time.shift, 60)
        assert job.next_run.astimezone(UTC) - datetime.now(UTC) == timedelta(hours=4)
        time.shift(4 * 3600), schedule.run_pending()
        assert job.next_run == datetime(2030, 3, 31, 10, 1)
        schedule.every().second.do(lambda: 1 / 0), time.shift(1)
        with pytest.raises(ZeroDivisionError):
            schedule.run_pending()


@pytest.fixture
def peer():
    scheduler = needs("apscheduler.schedulers.background").BackgroundScheduler(timezone="UTC")
    yield scheduler
    scheduler.shutdown()


def event_of(peer, name):
    happened = threading.Event()
    peer.add_listener(lambda event: happened.set(), getattr(needs("apscheduler.events"), name))
    return happened


def test_both_drop_a_date_job_that_has_passed(peer, start, clock):
    missed = event_of(peer, "EVENT_JOB_MISSED")
    peer.start(paused=True)
    job = peer.add_job(boom, "date", run_date=datetime.now(UTC) - timedelta(seconds=2))
    peer.resume()
    assert (job.misfire_grace_time, job.coalesce, missed.wait(PATIENCE)) == (1, True, True)
    past, dropped, repeated = START - timedelta(seconds=2), Body(clock), Body(clock)
    for _boot in range(2):
        start(one_time("a", dropped, at=past, max_lateness=1), one_time("b", repeated, at=past))
        clock.advance(0)
    assert (len(dropped.starts), len(repeated.starts)) == (0, 2)


def test_apscheduler_skips_a_tick_when_every_instance_is_busy(peer):
    skipped = event_of(peer, "EVENT_JOB_MAX_INSTANCES")
    peer.add_job(skipped.wait, "interval", [PATIENCE], seconds=0.02, max_instances=3)
    peer.start()
    assert skipped.wait(PATIENCE)
    assert peer.add_job(nothing, "interval", hours=1, next_run_time=None).next_run_time is None


def test_a_task_with_threads_stands_in_for_max_instances(clock):
    scheduler, starts = Scheduler(), []

    @scheduler.task("fetch", threads=3, max_lateness=1, at_least_once=False)
    def fetch():
        starts.append(clock.monotonic())
        sleep(45)

    scheduler.fixed_rate("start-fetch", 10)(lambda: fetch.schedule())
    with simulate(scheduler, clock):
        clock.advance(70)
        assert (starts, len(list(fetch.calls("failed")))) == ([0, 10, 20, 50, 60, 70], 2)


def test_flask_apscheduler_opens_no_app_context():
    flask, seen, ran = needs("flask"), [], threading.Event()
    jobs = needs("flask_apscheduler").APScheduler(app=flask.Flask(__name__))
    # A job that repeats, because APScheduler's removal of a finished one races with its shutdown.
    jobs.add_job(
        "job",
        lambda: (seen.append(flask.has_app_context()), ran.set()),
        trigger="interval",
        days=1,
        next_run_time=datetime.now(),
        misfire_grace_time=None,
    )
    jobs.start(), ran.wait(PATIENCE), jobs.shutdown()
    assert seen == [False]
