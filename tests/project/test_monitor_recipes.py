"""The manual's monitors, taken from its page, do what it says."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from katalyst_threads import Retry, Scheduler, fixed_rate
from support import ROOT, Body, needs, nothing


def recipe(heading):
    page = (ROOT / "docs/reference/reliability.md").read_text("utf-8")
    names = {"Scheduler": Scheduler, "__name__": "recipe"}
    exec(re.search(rf"### {heading}\n.*?```python\n(.*?)```", page, re.S)[1], names)
    return names


@pytest.fixture
def pings(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.statuses, names = [], [], recipe("healthchecks.io")
        names["PING_URL"] = f"http://127.0.0.1:{server.server_port}/key"
        server.monitor = names["check_in"]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_healthchecks_hears_how_each_run_ended(pings, start, clock):
    # A success at the second attempt, a failure, a timeout, and a run that is stopped.
    body = Body(clock, KeyError(), 0, ValueError(), 9, 9)
    job = fixed_rate("job", 60, body, retry=Retry(on=KeyError), max_execution_time=5)
    scheduler = start(job, monitors=[pings.monitor])
    clock.advance(181)
    scheduler.close()
    assert [run.outcome for run in scheduler.status()[0].history] == [
        "success",
        "failure",
        "timeout",
        "cancelled",
    ]
    assert pings.paths == ["/key/job/start", "/key/job"] + ["/key/job/start", "/key/job/fail"] * 3


def test_a_refused_first_ping_costs_neither_the_run_nor_the_last_ping(pings, start, clock):
    pings.statuses.append(500)
    start(fixed_rate("a b", 60, nothing), monitors=[pings.monitor])
    clock.advance(1)
    assert pings.paths == ["/key/a%20b/start", "/key/a%20b"]


def test_opentelemetry_gets_a_trace_for_each_run(start, clock):
    provider = needs("opentelemetry.sdk.trace").TracerProvider()
    exporter = needs(
        "opentelemetry.sdk.trace.export.in_memory_span_exporter"
    ).InMemorySpanExporter()
    provider.add_span_processor(
        needs("opentelemetry.sdk.trace.export").SimpleSpanProcessor(exporter)
    )
    names, script = recipe("OpenTelemetry"), Body(clock, 0, ValueError(), 9)
    tracer = names["tracer"] = provider.get_tracer("jobs")  # The global one can be set only once.

    def body():
        tracer.start_span("query").end()
        script()

    start(fixed_rate("job", 60, body, max_execution_time=5), monitors=[names["traced"]])
    clock.advance(130)
    spans = exporter.get_finished_spans()
    queries, runs = spans[::2], spans[1::2]
    assert [each.parent.span_id for each in queries] == [each.context.span_id for each in runs]
    assert [(each.name, each.parent, each.attributes["job.run"]) for each in runs] == [
        ("job", None, count) for count in (1, 2, 3)
    ]
    assert [each.status.status_code.name for each in runs] == ["UNSET", "ERROR", "ERROR"]
    assert runs[1].events[0].attributes["exception.type"] == "ValueError"
    assert runs[2].events[0].attributes["exception.type"].endswith("JobTimeoutError")
