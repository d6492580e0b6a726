"""`session=`: a call is written after the commit of a SQLAlchemy session, and only then."""

import sqlite3
from contextlib import closing

import pytest

from katalyst_threads import SchedulerConfigurationError
from support import START, needs, nothing

sqlalchemy, orm = needs("sqlalchemy"), needs("sqlalchemy.orm")


@pytest.fixture(params=["Session", "Flask-SQLAlchemy"])
def session(request):
    if request.param == "Session":
        engine = sqlalchemy.create_engine("sqlite://")
        with orm.Session(engine) as session:
            yield session
        engine.dispose()
    else:
        app = needs("flask").Flask("app")
        app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
        db = needs("flask_sqlalchemy").SQLAlchemy(app)
        with app.app_context():
            yield db.session
            db.session.remove()
            db.engine.dispose()


@pytest.fixture
def scheduler(make):
    return make()


@pytest.fixture
def task(scheduler):
    return scheduler.task("task")(nothing)


def keys(task):
    return [call.key for call in task.calls()]


def test_changes_take_effect_at_the_commit_in_order_and_once(task, session, clock):
    task.schedule(key="old")
    assert task.unschedule("old", session=session).key == "old"
    key = task.schedule(after=60, session=session)
    task.schedule(key="regretted", session=session)
    assert task.unschedule("regretted", session=session) is None
    assert keys(task) == ["old"]
    clock.advance(10)
    session.commit()
    assert keys(task) == [key]
    assert (task.get(key).next_run_at - START).total_seconds() == 60
    task.unschedule(key)
    session.commit()
    assert keys(task) == []


@pytest.mark.parametrize("end", ["rollback", "close"])
@pytest.mark.parametrize("in_savepoint", [False, True])
def test_they_are_dropped_if_it_does_not_commit(task, session, end, in_savepoint):
    task.schedule(key="old")
    if in_savepoint:
        session.begin_nested()
    task.schedule(key="dropped", session=session)
    task.unschedule("old", session=session)
    getattr(session, end)()
    task.schedule(key="next", session=session)
    session.commit()
    assert keys(task) == ["old", "next"]


def test_a_savepoint_counts_only_if_it_and_all_around_it_commit(task, session):
    with session.begin_nested():
        task.schedule(key="released", session=session)
    outer = session.begin_nested()
    with session.begin_nested():
        task.schedule(key="released into one that is rolled back", session=session)
    task.schedule(key="rolled back", session=session)
    outer.rollback()
    session.begin_nested()
    task.schedule(key="still open", session=session)
    assert keys(task) == []
    (session() if callable(session) else session).commit()
    assert keys(task) == ["released", "still open"]


def test_another_sessions_commit_writes_nothing(task, session):
    task.schedule(session=session)
    with orm.Session() as other:
        task.schedule(key="other", session=other)
        other.commit()
    assert keys(task) == ["other"]


def test_a_mistake_raises_at_once_and_not_at_the_commit(task, session):
    with pytest.raises(SchedulerConfigurationError, match="no run left"):
        task.schedule(every=60, end_at=START, key="key", session=session)


def test_a_failed_write_after_the_commit_is_an_error_that_names_the_call(
    make, session, logs, tmp_path
):
    (tmp_path / "jobs.db").write_text("This is no database. " * 100)
    task = make(store=f"sqlite:///{tmp_path}/jobs.db").task("task")(print)
    for key in "ab":
        task.schedule("hunter2", key=key, session=session)
    session.commit()
    for key in "ab":
        assert f"""Task "task": call '{key}' was not scheduled after the""" in "".join(
            logs.at("ERROR")
        )
    assert "hunter2" not in str(logs)


def test_so_is_a_failed_removal(make, session, logs, tmp_path):
    task = make(store=f"sqlite:///{tmp_path}/jobs.db").task("task")(nothing)
    task.unschedule(task.schedule(key="key"), session=session)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as database:
        database.execute(
            "CREATE TRIGGER refuse BEFORE DELETE ON katalyst_calls "
            "BEGIN SELECT RAISE(ABORT, 'refused'); END"
        )
    session.commit()
    assert "call 'key' was not unscheduled after the commit" in "".join(logs.at("ERROR"))


def test_so_is_a_call_in_memory_whose_scheduler_closed_before_the_commit(
    scheduler, task, session, logs
):
    task.schedule(key="key", session=session)
    scheduler.close()
    session.commit()
    (error,) = logs.at("ERROR")
    assert "'key' was not scheduled" in error and "has stopped" in error
