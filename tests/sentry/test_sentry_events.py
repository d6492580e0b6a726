import dataclasses
import json
import logging
import threading

import pytest
from loguru import logger

from katalyst_threads import Retry, SchedulerConfigurationError, fixed_rate, sleep
from support import PATIENCE, boom, eventually, needs, nothing

sentry_sdk = needs("sentry_sdk")
SentryMonitor = needs("katalyst_threads.sentry").SentryMonitor

# The SDK patches logging once in a process, so its default integrations get a process of their own.
PROGRAM = """
    import json, logging, sys, loguru, sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.integrations.loguru import LoguruIntegration
    from katalyst_threads import Scheduler, fixed_rate
    from katalyst_threads.sentry import SentryMonitor

    events = []

    class InMemory(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            events.extend(item.payload.json for item in envelope.items if item.type == "event")

    loguru.logger.remove()
    options = {}
    if sys.argv[1] == "events for logs":  # And nothing that drops duplicates.
        integrations = [LoggingIntegration(event_level=40), LoguruIntegration(event_level=40)]
        options = {"default_integrations": False, "integrations": integrations}
    sentry_sdk.init("http://key@127.0.0.1/1", transport=InMemory, **options)

    def body():
        log.error("The body's own")
        raise ValueError("{braces} and %s")

    def on_error(*arguments):
        raise KeyError("callback")

    found = []
    for log in (loguru.logger, logging.getLogger("app")):
        for store in (None, f"sqlite:///{len(found)}.db"):
            job = fixed_rate("job", 600, body, on_error=on_error)
            with Scheduler([job], logger=log, store=store, monitors=[SentryMonitor()]) as scheduler:
                assert scheduler.handle("job").wait_for_runs(1, timeout=30)
            found.append([e["exception"]["values"][-1]["type"] if "exception" in e else "message" for e in events])
            events.clear()
    print("FOUND", json.dumps(found))
"""


@pytest.mark.parametrize("integrations", ["default", "events for logs"])
def test_one_event_for_each_failure_with_either_logger_and_any_store(script, integrations):
    output = script(PROGRAM, integrations).finish()
    logs_are_events = integrations != "default" or sentry_sdk.VERSION.startswith("2.")
    expected = ["message"] * logs_are_events + ["ValueError", "KeyError"]
    assert json.loads(output.partition("FOUND")[2].splitlines()[0]) == [expected] * 4


def test_a_record_that_is_written_after_the_run_makes_no_second_event(start, sent, tmp_path):
    from sentry_sdk.integrations.logging import EventHandler

    log, opened, written = logging.Logger("app"), threading.Event(), threading.Event()

    class Slow(EventHandler):
        def emit(self, record):
            opened.wait(PATIENCE)
            super().emit(record)
            written.set()

    log.addHandler(Slow(logging.ERROR))
    options = {"store": f"sqlite:///{tmp_path}/jobs.db", "clock": None, "logger": log}
    scheduler = start(fixed_rate("job", 600, boom), monitors=[SentryMonitor()], **options)
    eventually(lambda: scheduler.status()[0].runs)
    opened.set()
    assert written.wait(PATIENCE)
    assert sent.errors == ["ValueError"]


def test_an_event_has_the_real_exception_and_names_the_run(start, clock, sent):
    start(fixed_rate("job", 60, boom), monitors=[SentryMonitor()])
    clock.advance(1)
    (event,) = sent.events
    assert event["exception"]["values"][0]["stacktrace"]["frames"][-1]["function"] == "boom"
    assert event["tags"]["job"] == event["contexts"]["monitor"]["slug"] == "job"
    assert event["contexts"]["job"]["scheduled_at"] == "2026-01-01T00:00:00+00:00"
    traces = {each["contexts"]["trace"]["trace_id"] for each in (event, *sent.check_ins)}
    assert len(traces) == 1


def test_events_follow_the_errors_in_the_log(start, clock, sent, logs):
    start(fixed_rate("job", 600, boom, retry=Retry()), monitors=[SentryMonitor()])
    clock.advance(3700)
    assert len(sent.events) == len(logs.at("ERROR")) == 2
    assert sent.statuses == ["in_progress", "error"] * 7


def test_a_timeout_is_an_event(start, clock, sent):
    job = fixed_rate("job", 60, lambda: sleep(9), max_execution_time=2)
    start(job, monitors=[SentryMonitor(check_ins=False)])
    clock.advance(10)
    assert (sent.errors, sent.check_ins) == (["JobTimeoutError"], [])


def test_no_tag_or_breadcrumb_passes_into_or_out_of_a_run(start, clock, sent):
    errors = [KeyError(), OSError()]

    def body():
        sentry_sdk.add_breadcrumb(message="inside")
        sentry_sdk.set_tag(type(errors[-1]).__name__, "yes")
        raise errors.pop()

    with sentry_sdk.isolation_scope():
        sentry_sdk.add_breadcrumb(message="outside")
        start(fixed_rate("job", 60, body), monitors=[SentryMonitor()])
        clock.advance(61)
        sentry_sdk.capture_message("later")
    tags = [set(each.get("tags", ())) for each in sent.events]
    assert tags == [{"job", "OSError"}, {"job", "KeyError"}, set()]
    crumbs = [[crumb["message"] for crumb in each["breadcrumbs"]["values"]] for each in sent.events]
    assert crumbs == [["inside"], ["inside"], ["outside"]]


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int = 1


class Touchy(Exception):
    def __getattribute__(self, name):
        raise RuntimeError(name)


@pytest.mark.parametrize("kind", [Frozen, Touchy, SystemExit])
def test_an_odd_error_is_one_event_too(start, clock, sent, logs, kind):
    def body():
        raise kind()

    start(fixed_rate("job", 60, body), monitors=[SentryMonitor()])
    clock.advance(1)
    assert sent.errors == [kind.__name__]
    assert (sent.statuses, len(logs.at("ERROR"))) == (["in_progress", "error"], 1)


def test_without_init_it_does_nothing(start, clock, logs):
    job = fixed_rate("job", 60, nothing, at_least_once=True)
    scheduler = start(job, monitors=[SentryMonitor()], logger=logger)
    clock.advance(1)
    assert (scheduler.status()[0].successes, logs.at("ERROR")) == (1, [])


def test_mistakes_are_refused(make):
    with pytest.raises(SchedulerConfigurationError, match="check_ins must be True or False"):
        SentryMonitor(check_ins="no")
    with pytest.raises(SchedulerConfigurationError, match="monitor"):
        make(monitors=[SentryMonitor])
