"""Repeating calls that a web app schedules as it loads, which must not keep it from loading."""

import os
from datetime import UTC, datetime

import pytest

from katalyst_threads import SchedulerConfigurationError, SchedulerStateError
from katalyst_threads._scheduler.placement import Host
from katalyst_threads._scheduler.scheduler import supervisor_of
from support import eventually, needs
from support.calls import UnreliableStore
from support.processes import free_port, write
from support.servers import on

PAST = datetime(2020, 1, 1, tzinfo=UTC)
DJANGO = {
    "settings.py": "SECRET_KEY, STATIC_URL, STATIC_ROOT = 'x', '/s/', 'static'\n"
    "INSTALLED_APPS = ['django.contrib.staticfiles', 'katalyst_threads.django', 'shop']",
    "shop/__init__.py": "",
    "shop/jobs.py": """
        from katalyst_threads.django import scheduler

        digest = scheduler.task("digest")(print)
        for tenant in "abc":
            digest.schedule(tenant, cron="0 0 9 * * ?", key=tenant)
        digest.unschedule("retired")
    """,
    "wsgi.py": """
        from django.core.wsgi import get_wsgi_application
        application = get_wsgi_application()
    """,
}


@pytest.fixture
def django(spawn, tmp_path):
    needs("django")
    for name, text in DJANGO.items():
        write(tmp_path / name, text)
    return lambda store, *arguments: spawn(
        *arguments, env={"DJANGO_SETTINGS_MODULE": "settings", "KATALYST_STORE": store}
    )


@pytest.mark.parametrize(
    "arguments", ["-m django check", "-m django collectstatic --noinput", "wsgi.py"]
)
@pytest.mark.parametrize("store", ["redis://127.0.0.1:{}", "sqlite:///no/such/folder/jobs.db"])
def test_a_django_project_loads_without_its_store_with_one_warning(django, store, arguments):
    output = django(store.format(free_port()), *arguments.split()).finish()
    assert (output.count("is unavailable"), output.count("The app goes on loading")) == (1, 1)


@on("postgres")
def test_a_worker_writes_them_when_the_store_is_back(django, make, server):
    with server.stopped():
        django(server.url, "-m", "django", "scheduler", "run").expect("The app goes on loading")
    digest = make(clock=None, store=server.url).task("digest")(print)
    eventually(lambda: sorted(call.key for call in digest.calls()) == ["a", "b", "c"])


def test_a_flask_app_loads_without_its_store(spawn, tmp_path):
    needs("flask")
    app = """
        from flask import Flask
        from katalyst_threads.flask import FlaskScheduler

        app = Flask(__name__)
        jobs = FlaskScheduler(app, store="sqlite:///no/such/folder/jobs.db")
        jobs.task("digest")(print).schedule(every=60, key="key")
    """
    write(tmp_path / "app.py", app)
    assert spawn("-m", "flask", "routes").finish().count("The app goes on loading") == 1


@pytest.fixture
def loading(make, server, monkeypatch):
    """A web app's scheduler as it loads, with its store down."""
    monkeypatch.setattr("katalyst_threads._scheduler.startup_calls._RETRY_INTERVAL", 10_000)
    scheduler = make(clock=None, store=(store := UnreliableStore(server.store())))
    store.down = store.is_loading = True
    supervisor_of(scheduler).host = Host(
        is_web_app=True, is_loading=lambda: store.is_loading, is_master=lambda: store.is_master
    )
    store.is_master = False
    return scheduler, scheduler.task("task")(print), store


@on("sqlite")
def test_a_process_that_runs_no_jobs_writes_them_too_and_logs_no_outage(
    loading, make, server, logs
):
    (_, task, store), reader = loading, make(store=server.store()).task("task")(print)
    reader.schedule(key="retired", every=60)
    (
        task.schedule("old", key="key", every=60),
        task.schedule("new", key="key", every=60),
        task.unschedule("retired"),
    )
    store.down = store.is_loading = False
    eventually(lambda: [call.args for call in reader.calls()] == [("new",)])
    assert (len(logs.at("WARNING")), logs.at("ERROR")) == (1, [])


@on("sqlite")
def test_a_servers_master_leaves_them_to_its_workers_and_a_later_change_wins(loading):
    scheduler, task, store = loading
    store.is_master = True
    task.schedule("boot", key="a", every=60), task.schedule("boot", key="b", every=60)
    assert os.getpid() not in supervisor_of(scheduler).startup_calls._writing_in
    store.down = store.is_loading = False
    task.schedule("later", key="a", every=60), scheduler.start()
    eventually(lambda: task.get("b"))
    assert task.get("a").args == ("later",)


@on("sqlite")
def test_a_one_off_call_or_a_later_one_still_raises(loading):
    _, task, store = loading
    with pytest.raises(SchedulerStateError, match="unavailable"):
        task.schedule()
    store.is_loading = False
    with pytest.raises(SchedulerStateError, match="unavailable"):
        task.schedule(key="key", every=60)


@on("sqlite")
@pytest.mark.parametrize(
    "schedule", [{"every": 60, "end_at": PAST}, {"cron": "0 0 9 * * ?", "end_at": PAST}], ids=str
)
def test_a_schedule_that_has_ended_is_a_warning_only_while_the_app_loads(loading, logs, schedule):
    _, task, store = loading
    store.down = False
    assert (task.schedule(key="key", **schedule), task.get("key")) == ("key", None)
    assert ["has no run left" in each for each in logs.at("WARNING")] == [True]
    store.is_loading = False
    with pytest.raises(SchedulerConfigurationError, match="no run left"):
        task.schedule(key="key", **schedule)
