import itertools
import re
import time
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from katalyst_threads import CronExpression, Retry, cron, fixed_delay, fixed_rate, one_time, sleep
from support import PATIENCE, Body, boom, needs, nothing

SentryMonitor = needs("katalyst_threads.sentry").SentryMonitor
tz = needs("dateutil.tz")


@pytest.fixture
def watch(start, sent):
    return lambda *jobs, **options: start(*jobs, monitors=[SentryMonitor()], **options)


@pytest.fixture
def config_of(watch, clock, sent):
    """Run a job until it checks in, and give what Sentry was told of it."""

    def config_of(job, **options):
        scheduler = watch(job, **options)
        clock.advance(0)
        if not sent.check_ins:
            clock.advance(scheduler.status()[0].next_run_at - clock.now())
        return sent.check_ins[0]["monitor_config"]

    return config_of


def test_a_run_checks_in_at_both_ends(watch, clock, sent):
    watch(cron("nightly", "0 0 2 * * ?", Body(clock, 5, OSError()), time_zone="Europe/Madrid"))
    clock.advance(timedelta(days=2))
    assert sent.statuses == ["in_progress", "ok", "in_progress", "error"]
    first, ended, second, failed = sent.check_ins
    assert (
        first["check_in_id"]
        == ended["check_in_id"]
        != second["check_in_id"]
        == failed["check_in_id"]
    )
    assert (ended["monitor_slug"], ended["duration"]) == ("nightly", 5)
    assert ended["monitor_config"] == {
        "schedule": {"type": "crontab", "value": "0 2 * * *"},
        "timezone": "Europe/Madrid",
    }


@pytest.mark.parametrize(
    ("dialect", "text", "crontab"),
    [
        ("katalyst", "0 30 9 * * 1-5", "30 9 * * 1-5"),
        ("katalyst", "0 0 0 13 * 5", "0 0 13 * 5"),
        ("katalyst", "0 0 0 */10 * 1", "0 0 1,11,21,31 * 1"),
        ("katalyst", "0 0 0 1-31 * 1", "0 0 * * *"),
        ("katalyst", "0 0 0 13 * 0-6", "0 0 * * *"),
        ("katalyst", "0 */30 * * * ?", "0-59/30 0-23 * * *"),
        ("katalyst", "0 30 2 ? 3,10 0", "30 2 * 3,10 0"),
        ("crontab", "*/30 * * * *", "*/30 * * * *"),
        ("crontab", "0 9 * * sat-sun", "0 9 * * 0,6"),
        ("crontab", "0 9 * * */2", "0 9 * * 0,2,4,6"),
        ("crontab", "0 9 1-7 * 7", "0 9 1-7 * 0"),
        ("crontab", "@weekly", "0 0 * * 0"),
        ("quartz", "0 30 9 ? * 2-6", "30 9 * * 1-5"),
        ("quartz", "0 0 22-1 ? * FRI-MON *", "0 0-1,22-23 * * 0-1,5-6"),
        ("quartz", "0 0 0 ? * L", "0 0 * * 6"),
    ],
)
def test_the_crontab_means_the_same_instants(config_of, dialect, text, crontab):
    expression, zone = CronExpression(text, dialect=dialect), ZoneInfo("Europe/Madrid")
    assert (
        config_of(cron("job", expression, nothing, time_zone=zone))["schedule"]["value"] == crontab
    )
    for month in (3, 10):  # Across each change of the clocks.
        after = datetime(2026, month, 22, tzinfo=zone)
        both = zip(
            expression.upcoming(after), needs("cronsim").CronSim(crontab, after), strict=False
        )
        for ours, theirs in itertools.islice(both, 400 if "/30" in text else 60):
            assert ours.astimezone(UTC) == theirs.astimezone(UTC)


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (UTC, "UTC"),
        ("Asia/Tokyo", "Asia/Tokyo"),
        (tz.gettz("America/New_York"), "America/New_York"),
        (timezone(timedelta(hours=3)), "Etc/GMT-3"),
    ],
)
def test_the_zone_is_sent_by_name(config_of, zone, name):
    assert config_of(cron("job", "0 0 2 * * ?", nothing), time_zone=zone)["timezone"] == name


@pytest.mark.parametrize(("setting", "name"), [(":Asia/Tokyo", "Asia/Tokyo"), ("UTC0", "UTC")])
def test_the_systems_zone_is_sent_by_name(config_of, setting, name):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", setting)
            time.tzset()
            assert (
                config_of(cron("job", "0 0 2 * * ?", nothing), time_zone=None)["timezone"] == name
            )
    finally:
        time.tzset()


@pytest.mark.parametrize(
    ("job", "value", "margin", "runtime"),
    [
        (fixed_rate("job", 7200, nothing), 120, None, None),
        (fixed_rate("job", 600, nothing, jitter=90), 10, 3, None),
        (fixed_rate("job", 600, nothing, max_execution_time=60, retry=Retry()), 10, None, 6),
        (fixed_delay("job", 600, nothing), 10, 31, None),
        (fixed_delay("job", 600, nothing, max_execution_time=90), 10, 3, 3),
        (cron("job", "45 */5 * * * ?", nothing), "*/5 * * * *", 2, None),
    ],
)
def test_sentry_allows_what_the_job_is_allowed(config_of, job, value, margin, runtime):
    config = config_of(job)
    assert config["schedule"]["value"] == value
    assert (config.get("checkin_margin"), config.get("max_runtime")) == (margin, runtime)


@pytest.mark.parametrize(
    ("job", "why"),
    [
        (fixed_rate("job", 36030, boom), "whole number of minutes"),
        (cron("job", "0,30 0 2 * * ?", boom), "more than once in a minute"),
        (cron("job", "0 0 2 * * ? 2026", boom, dialect="quartz"), "no years"),
        (cron("job", "0 0 2 L * ?", boom, dialect="quartz"), "no L, W or #"),
        (cron("job", "0 0 2 ? * 2#1", boom, dialect="quartz"), "no L, W or #"),
        (cron("job", "week=2 hour=2", boom, dialect="apscheduler"), "no weeks"),
        (cron("job", "0 2 last * *", boom, dialect="apscheduler"), "no days such as 'last'"),
        (cron("job", "0 2 */2 * mon", boom, dialect="crontab"), "both its day fields"),
        (cron("job", "0 0 2 * * ?", boom, time_zone=timezone(timedelta(minutes=90))), "no name"),
        (one_time("job", boom), "does not repeat"),
    ],
)
def test_another_schedule_gets_events_only_and_says_so_once(watch, clock, sent, logs, job, why):
    watch(job)
    clock.advance(timedelta(days=60))
    (warning,) = [each for each in logs.at("WARNING") if "Sentry" in each]
    assert why in warning
    assert (set(sent.errors), sent.check_ins) == ({"ValueError"}, [])


def test_a_call_of_a_task_gets_events_only_in_silence(watch, clock, sent, logs):
    watch().task("job")(boom).schedule(key="user-7", every=5, after=0)
    clock.advance(1)
    assert (sent.check_ins, logs.at("WARNING")) == ([], [])
    assert sent.events[0]["contexts"]["job"]["key"] == "user-7"


def test_names_get_valid_slugs_that_differ(watch, clock, sent):
    names = ["a-b", "a b", "A.b", "日次", "月次", "7", "x" * 60 + "1", "x" * 60 + "2"]
    watch(*(fixed_rate(name, 60, nothing) for name in names))
    clock.advance(1)
    slugs = {each["monitor_slug"] for each in sent.check_ins}
    assert len(slugs) == len(names) and "a-b" in slugs
    assert all(re.fullmatch(r"(?!\d+$)[a-z0-9_-]{1,50}", each) for each in slugs)


def test_a_manual_run_gets_events_only(watch, clock, sent):
    watch(cron("job", "0 0 2 * * ?", boom)).handle("job").run_now()
    clock.advance(1)
    assert (sent.errors, sent.check_ins) == (["ValueError"], [])


@pytest.mark.parametrize("at_least_once", [False, True])
def test_an_interrupted_run_that_nothing_repeats_is_an_error(watch, clock, sent, at_least_once):
    scheduler = watch(fixed_rate("job", 60, lambda: sleep(9), at_least_once=at_least_once))
    clock.advance(1)
    scheduler.close(PATIENCE)
    assert (sent.statuses, sent.events) == (["in_progress", "error"], [])


@pytest.mark.parametrize("by", ["another scheduler", "a replacement"])
def test_a_repeat_ends_the_check_in_of_the_interrupted_run(watch, clock, sent, tmp_path, by):
    job = cron("job", "0 0 * * * ?", Body(clock, 9), at_least_once=True)
    store = f"sqlite:///{tmp_path}/jobs.db" if by == "another scheduler" else None
    scheduler = watch(job, store=store)
    clock.advance(3601)
    if store:
        scheduler.close(PATIENCE)
        watch(job, store=store)
    else:
        scheduler.jobs(job, replace=True)
    clock.advance(3601)
    assert sent.statuses == ["in_progress", "in_progress", "ok", "in_progress", "ok"]
    ids = [each["check_in_id"] for each in sent.check_ins]
    assert ids[0] == ids[1] == ids[2] != ids[3] == ids[4]
    assert sent.events == []


def test_only_the_last_run_of_a_backlog_checks_in(watch, clock, sent):
    scheduler = watch(cron("job", "0 * * * * ?", nothing, missed="all", max_lateness=None))
    clock.advance(1)
    clock.jump(600)
    clock.advance(1)
    assert (scheduler.status()[0].runs, sent.statuses) == (10, ["in_progress", "ok"])


@pytest.mark.parametrize(
    ("declare", "when"), [(cron, "0 * * * * ?"), (fixed_rate, 60), (fixed_delay, 60)]
)
def test_sentry_expects_no_run_outside_a_jobs_dates(watch, clock, sent, logs, declare, when):
    soon = clock.now() + timedelta(minutes=5)
    watch(
        declare("ends", when, nothing, end_at=soon), declare("starts", when, nothing, start_at=soon)
    )
    clock.advance(299)
    assert sent.check_ins == []
    clock.advance(300)
    assert {each["monitor_slug"] for each in sent.check_ins} == {"starts"}
    assert ["end_at" in each for each in logs.at("WARNING")] == [True]
