"""Each task queue's "before" in the guide queues what the "after" does."""

import json
import runpy
from datetime import UTC, datetime

import pytest

from katalyst_threads.testing import recording, run_calls
from support import EXAMPLES, needs
from support.servers import on

FOLDER = EXAMPLES / "migrating"


def load(name):
    return runpy.run_path(str(FOLDER / f"{name}.py"))


def minutes_until(moment):
    return round((moment - datetime.now(UTC)).total_seconds() / 60) if moment else 0


@pytest.fixture
def ours(monkeypatch):
    """What the "after" queues: each function's name, arguments, keywords and delay in minutes."""
    monkeypatch.syspath_prepend(FOLDER)
    after = load("tasks_after")
    with recording(after["scheduler"]):
        after["sign_up"](7)
        calls = [(name, call) for name in ("send_mail", "remind") for call in after[name].calls()]
        assert run_calls(after["scheduler"], until=calls[-1][1].next_run_at) == 2
    return [[name, [*e.args], e.kwargs, minutes_until(e.next_run_at)] for name, e in calls]


def test_celery(ours):
    signal, sent = needs("celery.signals").before_task_publish, []

    def note(body, headers, **_):
        eta = headers["eta"] and datetime.fromisoformat(headers["eta"])
        sent.append([headers["task"], [*body[0]], body[1], minutes_until(eta)])

    signal.connect(note)
    load("celery_tasks_before")["sign_up"](7)
    signal.disconnect(note)
    assert sent == ours


def test_huey_where_calling_a_task_enqueues_it(ours):
    needs("huey")
    (before := load("huey_before"))["sign_up"](7)
    pending = [(e, e.eta and e.eta.replace(tzinfo=UTC)) for e in before["huey"].pending()]
    assert [[e.name, [*e.args], e.kwargs, minutes_until(eta)] for e, eta in pending] == ours


@on("redis")
def test_rq(ours, server, monkeypatch):
    needs("rq"), monkeypatch.setenv("REDIS_URL", server.url)
    (before := load("rq_before"))["sign_up"](7)
    queue = before["queue"]
    later = queue.scheduled_job_registry
    jobs = [(each, None) for each in queue.jobs]
    jobs += [
        (queue.fetch_job(each), later.get_scheduled_time(each)) for each in later.get_job_ids()
    ]
    assert [[e.func.__name__, [*e.args], e.kwargs, minutes_until(at)] for e, at in jobs] == ours


def test_django_q(ours, script):
    needs("django")
    program = f"""
        import ast, json, sys, django
        from django.conf import settings
        from django.core.management import call_command
        from django.utils import timezone

        sys.path.append({str(FOLDER)!r})
        database = {{"ENGINE": "django.db.backends.sqlite3", "NAME": "q.db"}}
        cluster = {{"orm": "default", "timeout": 9}}
        settings.configure(SECRET_KEY="key", INSTALLED_APPS=["django_q"], DATABASES={{"default": database}}, Q_CLUSTER=cluster)
        django.setup(), call_command("migrate", verbosity=0)
        from django_q.models import OrmQ, Schedule
        from django_q_before import sign_up

        sign_up(7)
        now, later = OrmQ.objects.get().task, Schedule.objects.get()
        minutes = round((later.next_run - timezone.now()).total_seconds() / 60)
        print(json.dumps([
            [now["func"].removeprefix("work."), now["args"], now["kwargs"], 0],
            [later.func.removeprefix("work."), ast.literal_eval(later.args), ast.literal_eval(later.kwargs), minutes],
        ]))
    """
    assert json.loads(script(program).finish().splitlines()[-1]) == ours
