from contextvars import ContextVar

import pytest

from katalyst_threads import SchedulerStateError, current_run
from katalyst_threads.testing import simulate
from support import needs, nothing

flask = needs("flask")
FlaskScheduler = needs("katalyst_threads.flask").FlaskScheduler


@pytest.fixture
def jobs():
    return FlaskScheduler()


@pytest.fixture
def create_app(jobs, tmp_path, monkeypatch):
    monkeypatch.setenv("KATALYST_STORE", f"sqlite:///{tmp_path}/real.db")
    apps = []

    def create_app(name="app", testing=True):
        apps.append(app := flask.Flask(name))
        jobs.init_app(app)
        app.testing = testing
        return app

    yield create_app
    for app in apps:
        jobs.scheduler_for(app).close()


def test_a_task_belongs_to_the_current_app(jobs, create_app, clock):
    ran, first = [], create_app("first")
    task = jobs.task("task")(lambda key: ran.append((flask.current_app.name, key)))
    second = create_app("second")
    with simulate(jobs.scheduler_for(second), clock):
        for app in (first, second):
            with app.app_context():
                task.schedule(app.name, key=app.name)
        clock.advance(0)
    assert ran == [("second", "second")]
    with first.app_context():
        assert [call.key for call in task.calls()] == ["first"]
    with flask.Flask("third").app_context(), pytest.raises(SchedulerStateError, match="init_app"):
        task.schedule("third")


def test_propagate_applies_in_every_app(clock):
    tenant, seen = ContextVar("tenant"), []
    jobs = FlaskScheduler(propagate=iter([tenant, lambda: {"path": flask.request.path}]))
    task = jobs.task("task")(lambda: seen.append((tenant.get(None), current_run().headers)))
    for name in ("first", "second"):
        jobs.init_app(app := flask.Flask(name))
        app.testing = True
        with simulate(jobs.scheduler_for(app), clock):
            with app.test_request_context("/signup"):
                tenant.set(name), task.enqueue()
            clock.advance(0)
    assert seen == [(name, {"tenant": name, "path": "/signup"}) for name in ("first", "second")]


def test_without_an_app_context_there_must_be_exactly_one_app(jobs, create_app):
    task = jobs.task("task")(nothing)
    with pytest.raises(SchedulerStateError, match="app_context"):
        task.schedule()
    create_app()
    assert task.get(task.schedule())
    create_app()
    with pytest.raises(SchedulerStateError, match="app_context"):
        task.schedule()


def test_a_run_of_a_copy_addresses_the_copy(jobs, create_app, clock):
    ran = []
    task = jobs.task("task")(ran.append)
    jobs.one_time("job")(lambda: task.schedule("call"))
    with jobs.scheduler_for(create_app()).copy(clock=clock):
        clock.advance(0)
    assert (ran, list(task.calls())) == (["call"], [])


def test_under_app_testing_nothing_runs_and_the_store_is_not_touched(
    jobs, create_app, tmp_path, caplog
):
    task = jobs.task("task")(nothing)
    jobs.fixed_rate("job", 60)(lambda: task.schedule())
    app = create_app()
    scheduler = jobs.scheduler_for(app)
    app.get("/")(lambda: task.schedule(key="key"))
    assert app.test_client().get("/").text == "key"
    task.run_now("key")
    scheduler.handle("job").run_now()
    scheduler.handle("job").pause()
    assert [(job.runs, job.waiting_calls) for job in scheduler.status()] == [(0, 1), (0, 0)]
    assert scheduler.status()[1].state == "paused"
    for command in ("list", "calls task", "trigger job"):
        assert app.test_cli_runner().invoke(args=f"scheduler {command}").exit_code == 0
    scheduler.handle("task").pause()
    scheduler.close()
    assert list(tmp_path.iterdir()) == [] and caplog.text == ""


def test_a_scheduler_that_the_test_starts_uses_its_store(jobs, create_app):
    task = jobs.task("task")(nothing)
    app = create_app()
    with jobs.scheduler_for(app).start(), app.app_context():
        task.schedule(after=600, key="key")
    with create_app(testing=False).app_context():
        assert task.get("key")
