import logging
import threading

import pytest

from katalyst_threads import Retry, SchedulerConfigurationError, SchedulerStateError, one_time
from katalyst_threads.dashboard import dashboard
from support import PATIENCE, needs, nothing

flask, flask_sqlalchemy = needs("flask"), needs("flask_sqlalchemy")
FlaskScheduler = needs("katalyst_threads.flask").FlaskScheduler


@pytest.fixture(autouse=True)
def clean(monkeypatch, tmp_path, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KATALYST_STORE", raising=False)
    monkeypatch.delenv("KATALYST_ENABLED", raising=False)
    caplog.set_level(logging.INFO, "katalyst_threads")


def new_app(jobs=None, **config):
    app = flask.Flask("app")
    app.config.update(config)
    if jobs:
        jobs.init_app(app)
    return app


def serve_one_request(jobs, app):
    app.test_client().get("/")
    running = jobs.scheduler_for(app).is_running
    jobs.scheduler_for(app).close()
    return running


def test_each_app_gets_the_jobs_declared_before_and_after_init_app(clock):
    jobs, seen = FlaskScheduler(), []
    jobs.one_time("before")(lambda: seen.append(flask.current_app.config["N"]))
    apps = [new_app(jobs, N=1), new_app(jobs, N=2)]
    jobs.one_time("after")(lambda: seen.append(flask.current_app.config["N"]))
    for app in apps:
        with jobs.scheduler_for(app).copy(clock=clock):
            clock.advance(0)
    assert seen == [1, 1, 2, 2]


def test_a_hundred_test_apps_start_no_thread_and_touch_no_store(tmp_path):
    jobs, before = FlaskScheduler(store="sqlite:///jobs.db"), set(threading.enumerate())
    jobs.fixed_rate("job", 1)(nothing)
    apps = [new_app(jobs) for _ in range(100)]
    for app in apps:
        app.testing = True
        app.test_client().get("/")
    assert set(threading.enumerate()) <= before and list(tmp_path.iterdir()) == []


def test_a_retry_and_on_error_each_get_a_clean_session(clock, tmp_path):
    db, jobs, seen = flask_sqlalchemy.SQLAlchemy(), FlaskScheduler(), []

    class Row(db.Model):
        id = db.Column(db.Integer, primary_key=True)

    def on_error(*_):
        db.session.add(Row(id=2))
        db.session.commit()

    @jobs.one_time("job", retry=Retry(attempts=2), on_error=on_error)
    def job():
        seen.append((db.session.query(Row).count(), flask.g.get("dirty")))
        flask.g.dirty = True
        for _ in range(2):
            db.session.execute(db.insert(Row).values(id=1))

    app = new_app(jobs, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/app.db")
    db.init_app(app)
    with app.app_context():
        db.create_all()
        with jobs.scheduler_for(app).copy(clock=clock):
            clock.advance(10)
        assert (seen, db.session.scalars(db.select(Row.id)).all()) == ([(0, None), (0, None)], [2])


@pytest.mark.parametrize(
    ("in_code", "in_environment", "in_config", "mode"),
    [
        ({}, None, {}, "no store"),
        ({}, None, {"KATALYST_STORE": "sqlite:///config.db"}, "config.db"),
        ({}, "", {"KATALYST_STORE": "sqlite:///config.db"}, "config.db"),
        ({}, "sqlite:///env.db", {"KATALYST_STORE": "sqlite:///config.db"}, "env.db"),
        ({}, " None ", {"KATALYST_STORE": "sqlite:///config.db"}, "no store"),
        ({"store": "sqlite:///code.db"}, "sqlite:///env.db", {}, "code.db"),
        ({"store": None}, "sqlite:///env.db", {}, "no store"),
    ],
)
def test_code_wins_then_the_environment_then_the_config(
    monkeypatch, caplog, in_code, in_environment, in_config, mode
):
    if in_environment is not None:
        monkeypatch.setenv("KATALYST_STORE", in_environment)
    jobs = FlaskScheduler(**in_code)
    assert serve_one_request(jobs, new_app(jobs, **in_config))
    assert mode in caplog.messages[0]


@pytest.mark.parametrize(
    ("text", "running"), [("0", False), (" False\n", False), ("off", False), ("YES", True)]
)
def test_enabled_as_people_type_it(monkeypatch, text, running):
    monkeypatch.setenv("KATALYST_ENABLED", text)
    jobs = FlaskScheduler()
    assert serve_one_request(jobs, new_app(jobs, KATALYST_ENABLED=not running)) == running


def test_registering_at_run_time_where_it_is_disabled_warns(caplog):
    jobs = FlaskScheduler()
    app = new_app(jobs, KATALYST_ENABLED=False)
    jobs.one_time("declared")(nothing)
    jobs.scheduler_for(app).jobs(one_time("late", nothing))
    assert [(each.levelname, each.job) for each in caplog.records] == [("WARNING", "late")]


def test_a_scheduler_that_cannot_start_does_not_take_the_site_down(caplog, tmp_path):
    jobs = FlaskScheduler(store="sqlite:///later/jobs.db")
    jobs.fixed_rate("job", 100)(nothing)
    app = new_app(jobs)
    assert [app.test_client().get("/").status_code for _ in range(2)] == [404, 404]
    assert [each.levelname for each in caplog.records] == ["ERROR"]
    (tmp_path / "later").mkdir()
    app.test_client().get("/")
    with jobs.scheduler_for(app) as scheduler:
        assert scheduler.handle("job").wait_for_runs(1, PATIENCE)


def test_a_setting_made_after_init_app_is_warned_of(caplog):
    app = new_app(jobs := FlaskScheduler())
    app.config["KATALYST_STORE"] = "sqlite:///jobs.db"
    serve_one_request(jobs, app)
    assert "KATALYST_STORE is ignored: set it before init_app(app)." in caplog.messages


def test_a_request_for_the_status_page_starts_the_jobs_too():
    app = new_app(jobs := FlaskScheduler())
    app.wsgi_app = dashboard(jobs.scheduler_for(app), authorize=bool)
    assert serve_one_request(jobs, app)


def test_mistakes_are_named():
    app = new_app()
    jobs = FlaskScheduler(app, jobs=[one_time("job", nothing)])
    jobs.init_app(app)
    for mistake, message in [
        (lambda: FlaskScheduler(time_zone="Mars"), "time zone"),
        (lambda: FlaskScheduler(app), "another FlaskScheduler"),
        (lambda: jobs.scheduler_for(new_app()), "init_app"),
        (lambda: jobs.one_time("job")(nothing), "already declared"),
        (lambda: new_app(jobs, KATALYST_ENABLED="maybe"), "got 'maybe'"),
    ]:
        with pytest.raises((SchedulerConfigurationError, SchedulerStateError), match=message):
            mistake()
