"""The manual's recipes, taken from its page, do what it says."""

import re
from contextvars import Context

import pytest

from katalyst_threads.testing import recording, run_calls, simulate
from support import ROOT, needs


def recipe(heading):
    page, names = (ROOT / "docs/reference/recipes.md").read_text("utf-8"), {"__name__": "recipe"}
    exec(re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.S)[1], names)
    return names


def test_a_run_has_its_tenant_and_fails_without_one():
    names, seen = recipe("A tenant"), []
    scheduler, tenant = names["scheduler"], names["tenant"]
    task = scheduler.task("task")(lambda: seen.append(tenant.get("wrong")))
    with recording(scheduler), pytest.raises(LookupError, match="without a tenant"):
        Context().run(lambda: (tenant.set("acme"), task.enqueue())), task.enqueue()
        run_calls(scheduler)
    assert seen == ["acme"]


def test_structlog_has_the_requests_fields():
    fields, seen = needs("structlog").contextvars, []
    scheduler = recipe("structlog")["scheduler"]
    task = scheduler.task("task")(lambda: seen.append(fields.merge_contextvars(None, "info", {})))
    with recording(scheduler):
        with fields.bound_contextvars(request_id="r-1"):
            task.enqueue()
        task.enqueue(), run_calls(scheduler)
    assert seen == [{"request_id": "r-1"}, {}]


def test_a_runs_span_is_a_child_of_the_requests():
    tracer = needs("opentelemetry.sdk.trace").TracerProvider().get_tracer("test")
    names, seen = recipe("OpenTelemetry"), []
    scheduler, names["tracer"] = names["scheduler"], tracer
    task = scheduler.task("task")(lambda: seen.append(names["trace"].get_current_span()))
    with recording(scheduler):
        with tracer.start_as_current_span("request") as request:
            task.enqueue()
        run_calls(scheduler)
    assert [(e.name, e.parent.span_id) for e in seen] == [("task", request.context.span_id)]


def flask_recipe(heading):
    needs("flask")
    names = recipe(heading)
    return names, names["jobs"].scheduler_for(names["app"]), names["app"].test_client()


def test_a_webhook_runs_once_however_often_it_is_sent(clock):
    names, scheduler, client = flask_recipe("A webhook that must run once")
    with simulate(scheduler, clock):
        for number in (1, 1, 2, 1):
            assert (
                client.post("/webhook", json={"id": f"e{number}", "invoice": number}).status_code
                == 204
            )
            clock.advance(5 * 3600)
    assert names["paid"] == [1, 2]


def test_a_browser_polls_for_a_result(clock):
    _, scheduler, client = flask_recipe("Polling for a result")
    with simulate(scheduler, clock):
        scheduler.handle("export").pause()
        url = client.post("/reports/7/export").json["poll"]
        assert client.get(url).json == {"state": "waiting", "url": None}
        scheduler.handle("export").resume(), clock.advance(1)
        assert client.get(url).json == {"state": "succeeded", "url": "/downloads/report-7.csv"}
        clock.advance(3700)
        assert client.get(url).status_code == 404


def test_a_backlog_fails_the_health_check(clock):
    names = recipe("Alerting on a backlog")
    with simulate(scheduler := names["scheduler"], clock):
        for user_id in range(40):
            names["send_mail"].enqueue(user_id)
        clock.advance(295)
        assert scheduler.health().ok
        clock.advance(10)
        assert "past its max_backlog" in scheduler.health().problems[0]
        clock.advance(100)
        assert scheduler.health().ok
