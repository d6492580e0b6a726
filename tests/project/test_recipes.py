"""The manual's recipes, taken from its page, do what it says."""

import re
from contextvars import Context

import pytest

from katalyst_threads.testing import recording, run_calls
from support import ROOT, needs


def recipe(heading):
    page, names = (ROOT / "docs" / "recipes.md").read_text(), {"__name__": "recipe"}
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
