import json
from datetime import timedelta

import pytest

from katalyst_threads import Retry, sleep
from support import START, boom, needs
from support.mishaps import STORED, kill

SentryMonitor = needs("katalyst_threads.sentry").SentryMonitor


def test_a_failed_call_is_one_event_with_its_key_and_no_call_checks_in(sent, make, clock, logs):
    scheduler = make(monitors=[SentryMonitor()])

    @scheduler.task("remind", retry=Retry(attempts=3, delay=10))
    def remind(password):
        if password:
            raise ValueError("no such user")

    with scheduler:
        remind.schedule("hunter2", key="bad")
        remind.schedule("", cron="0 * * * * ?", key="good")
        clock.advance(29)
        assert sent.events == []
        clock.advance(100)
    (event,) = sent.events
    assert sent.errors == ["ValueError"] and sent.check_ins == []
    assert (event["tags"]["job"], event["contexts"]["job"]["key"]) == ("remind", "bad")
    assert "hunter2" not in json.dumps({**event, "exception": None})  # The SDK fills the frames.
    assert not [each for each in logs.at("WARNING") if "check-ins" in each]


def test_a_one_off_call_continues_the_trace_that_scheduled_it(start, clock, sent):
    sdk, trace = needs("sentry_sdk"), "a" * 32
    task = start(monitors=[SentryMonitor()]).task("task")(lambda: sdk.capture_message("ran"))
    with sdk.isolation_scope():
        sdk.continue_trace({"sentry-trace": f"{trace}-{'b' * 16}-1"})
        task.schedule(after=1), task.schedule(every=2, key="repeating")
    task.schedule(after=3), clock.advance(3)
    assert [e["contexts"]["trace"]["trace_id"] == trace for e in sent.events] == [
        True,
        False,
        False,
    ]


def test_every_call_that_fails_for_good_is_an_event(start, clock, sent):
    scheduler = start(monitors=[SentryMonitor()])
    task = scheduler.task("task", retry=Retry(attempts=2), max_lateness=60)(boom)
    for number in range(30):
        task.schedule(key=number)
    for number in range(30, 40):
        task.schedule(key=number, at=START - timedelta(hours=1))
    task.schedule(key="repeating", every=1), clock.advance(10)
    assert sorted(int(each["contexts"]["job"]["key"]) for each in sent.events) == list(range(40))
    assert (sent.errors.count("ValueError"), sent.errors.count(None)) == (30, 10)


@STORED
@pytest.mark.parametrize(("at_least_once", "deaths"), [(False, 1), (True, 5)])
def test_a_call_that_fails_for_good_as_its_process_dies_is_an_event(
    start, clock, store, sent, at_least_once, deaths
):
    def declare(scheduler):
        return scheduler.task("task", at_least_once=at_least_once)(lambda: sleep(3600))

    declare(scheduler := start(store=store)).schedule(key="a"), clock.advance(1)
    for _ in range(deaths):
        assert sent.events == []
        kill(scheduler, clock)
        task = declare(scheduler := start(store=store, monitors=[SentryMonitor()]))
        clock.advance(60)
    assert task.get("a").state == "failed"
    (event,) = sent.events
    assert (event["contexts"]["job"]["key"], event["fingerprint"]) == ("a", ["task", "lost"])
