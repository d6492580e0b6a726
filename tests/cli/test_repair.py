"""Putting things right after an outage, through each of the three command lines."""

import json
import sys
from datetime import timedelta

import pytest

from katalyst_threads import CronExpression, JobNotFoundError, cron, current_run, fixed_rate, sleep
from support import START, Body, boom, nothing, outcomes
from support.command_lines import everywhere

NIGHTLY, DAY = "0 0 2 * * ?", 86_400


class Billing:
    """Bills ten accounts, and fails at the sixth while the provider is down."""

    def __init__(self):
        self.billed, self.is_down = [], True

    def __call__(self):
        run = current_run()
        for account in range((run.checkpoint or 0) + 1, 11):
            if account == 6 and self.is_down:
                raise OSError("down")
            self.billed.append((run.scheduled_at, account)), run.save_checkpoint(account)


@everywhere
@pytest.mark.parametrize("at", ["2026-01-02T02:00", " 2026-01-02  02:00:00 ", "2026-01-01t17:00z"])
def test_a_night_that_failed_halfway_goes_on_from_its_checkpoint(command, make, clock, url, at):
    body = Billing()
    job = cron("billing", NIGHTLY, body, time_zone="Asia/Tokyo")
    with make(job, store=url):
        clock.advance(DAY)
    body.is_down = False
    output = command(make(job, store=url, clock=None), "trigger", "billing", "--at", at)
    assert 'Job "billing" for Fri 2026-01-02 02:00:00 JST: success' in output
    assert body.billed == [(START + timedelta(hours=17), each) for each in range(1, 11)]
    assert "02:00:00 JST (manual)" in command(make(job, store=url), "history", "billing")


def test_the_second_that_is_shown_finds_an_interval_jobs_tick(command, make, clock, url):
    job = fixed_rate("billing", DAY, body := Billing())
    clock.advance(0.25)
    with make(job, store=url):
        clock.advance(1)
    body.is_down = False
    command(make(job, store=url, clock=None), "trigger", "billing", "--at", "2026-01-01 00:00:00")
    assert [account for _, account in body.billed] == list(range(1, 11))


def test_a_time_that_is_no_tick_is_a_warning_and_a_bare_date_is_refused(command, make, logs):
    scheduler = make(cron("job", NIGHTLY, nothing), clock=None)
    assert "is 2026-01-05T02:00:00" in command(
        scheduler, "trigger", "job", "--at", "2026-01-05", status=2
    )
    assert "no ISO date" in command(scheduler, "trigger", "job", "--at", "tuesday", status=2)
    command(scheduler, "trigger", "job", "--at", "2026-01-05T03:00")
    assert "that is no tick" in logs.at("WARNING")[0]


@pytest.fixture
def outage(make, clock, url):
    """A worker whose task has 6 failed calls, and a scheduler for commands."""

    def charge(number):
        raise ConnectionError(f"no route to {number}") if number % 3 else ValueError("expired")

    worker, steering = make(store=url, keep=DAY), make(store=url, keep=DAY)
    worker.task("charge")(charge)
    task = steering.task("charge")(charge)
    [task.schedule(number, key=number) for number in range(6)], worker.start(), clock.advance(5)
    return worker, steering, task


@everywhere
def test_failed_calls_are_run_again_and_removed(command, outage):
    worker, steering, task = outage
    worker.close()
    output = command(steering, "retry", "charge", "--error", "connectionerror:  NO route")
    assert "4 failed calls" in output and "no live process runs the task" in output
    assert 'Call "0" of task "charge" is due now' in command(steering, "retry", "charge", "0")
    assert "1 failed call" in command(steering, "remove", "charge", "--failed")
    assert "is removed" in command(steering, "remove", "charge", "5")
    assert "has no failed call" in command(steering, "retry", "charge", "--failed")
    assert sorted(call.key for call in task.calls("waiting")) == ["0", "1", "2", "4"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["retry", "charge"], "either a call's KEY, or --failed"),
        (["remove", "charge", "1", "--failed"], "either a call's KEY, or --failed"),
        (["remove", "charge", "--error", " "], "some words of the error"),
        (["retry", "charge", "77"], "no call with the key"),
        (["cancel", "charge"], "Give the key of a call"),
        (["cancel", "charge", "77"], "no call with the key"),
        (["history", "charge", "--outcome", "bad"], "outcome must be one of"),
        (["history", "charge", "--since", "monday"], "--since 'monday' is no ISO date"),
    ],
)
def test_a_wrong_command_changes_nothing(command, outage, arguments, words):
    assert words in command(outage[1], *arguments, status=2)
    assert len(list(outage[2].calls("failed"))) == 6


def test_progress_shows_on_a_terminal_only(command, outage, monkeypatch):
    assert "so far" not in command(outage[1], "remove", "charge", "--error", "expired")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\r4 calls so far" in command(outage[1], "remove", "charge", "--failed")


@everywhere
def test_cancel_reaches_a_call_and_a_jobs_run(command, make, clock, url):
    job = fixed_rate("job", 1000, Body(clock, 100))
    worker, steering = make(job, store=url), make(job, store=url)
    worker.task("task")(sleep).schedule(100, key="a"), steering.task("task")(sleep)
    worker.start(), clock.advance(1)
    assert "stays scheduled" in command(steering, "cancel", "job")
    assert "is cancelled" in command(steering, "cancel", "task", "a")
    clock.advance(2)
    assert outcomes(worker) == outcomes(worker, 1) == ["cancelled"]
    assert "no run in progress" in command(steering, "cancel", "job")


@pytest.mark.parametrize("verb", ["retry", "remove", "cancel"])
def test_they_need_a_store(command, make, verb):
    (scheduler := make()).task("task")(nothing)
    assert "there is no store" in command(scheduler, verb, "task", "a", status=2)


@everywhere
def test_history_is_filtered(command, outage, clock):
    _, steering, task = outage
    clock.advance(3600), task.run_now(1), clock.advance(5)

    def keys(*flags):
        return [
            run["key"]
            for run in json.loads(command(steering, "history", "charge", "--json", *flags))
        ]

    assert keys("--key", "1") == ["1", "1"] and keys("--outcome", " Success") == []
    assert keys("--since", "2026-01-01 01:00") == ["1"]
    assert keys("--until", "2026-01-01T01:00", "--outcome", "failure") == list("012345")
    assert "has no such runs" in command(steering, "history", "charge", "--until", "2026-01-01")


def test_status_of_one_job_has_its_period_or_its_expression(command, make):
    scheduler = make(cron("a", NIGHTLY, boom), fixed_rate("b", 90, boom))
    a, b = scheduler.status("a"), scheduler.status("b")
    assert (a, b) == scheduler.status()
    assert (a.period, a.expression) == (None, CronExpression(NIGHTLY))
    assert (b.period, b.expression) == (timedelta(seconds=90), None)
    listed = json.loads(command(scheduler, "list", "--json"))
    assert [(e["period"], e["expression"]) for e in listed] == [(None, NIGHTLY), (90, None)]
    with pytest.raises(JobNotFoundError):
        scheduler.status("c")
