"""Calls that are scheduled from a session's event listeners, or inside another Django alias."""

from contextlib import suppress

import pytest

from katalyst_threads import SchedulerConfigurationError, SchedulerStateError
from katalyst_threads.stores import DjangoStore, SQLAlchemyStore
from support import needs, nothing
from support.frameworks import alias, engine


def keys(task):
    return sorted(call.key for call in task.calls())


@pytest.fixture(params=["separate", "the app's own"])
def with_session(request, make, tmp_path):
    app = engine(f"sqlite:///{tmp_path}/app.db")
    store = f"sqlite:///{tmp_path}/jobs.db" if request.param == "separate" else SQLAlchemyStore(app)
    with needs("sqlalchemy.orm").Session(app) as session:
        yield make(store=store).task("task")(nothing), session
    app.dispose()


def on_event(session, name, function):
    needs("sqlalchemy.event").listen(session, name, lambda *_: function(), once=True)


@pytest.mark.parametrize("has_scheduled", [False, True])
@pytest.mark.parametrize("event", ["before_commit", "after_commit"])
def test_a_change_in_a_commit_listener_is_made(with_session, event, has_scheduled):
    task, session = with_session
    task.schedule(key="gone")
    if has_scheduled:  # So our own listener is called first.
        task.schedule(key="gone", session=session)
    on_event(
        session,
        event,
        lambda: (
            task.schedule(key="new", session=session),
            task.unschedule("gone", session=session),
        ),
    )
    session.connection(), session.commit()
    assert keys(task) == ["new"]


@pytest.mark.parametrize(("end", "expected"), [("commit", ["new"]), ("rollback", [])])
def test_after_a_savepoints_commit_it_depends_on_the_outer_transaction(with_session, end, expected):
    task, session = with_session
    on_event(session, "after_commit", lambda: task.schedule(key="new", session=session))
    session.begin_nested().commit()
    assert keys(task) == []
    getattr(session, end)()
    assert keys(task) == expected


def test_a_change_in_a_rollback_listener_is_refused_and_not_dropped(with_session):
    task, session = with_session
    on_event(session, "after_rollback", lambda: task.schedule(session=session))
    session.connection()
    with pytest.raises(SchedulerStateError, match="rolled back.*Leave out session="):
        session.rollback()


@pytest.fixture(params=["a file", "another alias", "that alias"])
def with_alias(request, make, tmp_path):
    orders, other = (alias(f"sqlite:///{tmp_path}/{name}.db") for name in ("orders", "other"))
    stores = {
        "a file": f"sqlite:///{tmp_path}/jobs.db",
        "another alias": DjangoStore(other),
        "that alias": DjangoStore(orders),
    }
    yield make(store=stores[request.param]).task("task")(nothing), orders
    needs("django.db").connections[orders].close()


@pytest.mark.parametrize("commits", [False, True])
def test_session_names_a_django_alias_to_follow(with_alias, commits):
    task, orders = with_alias
    task.schedule(key="old", session=orders)  # Outside atomic() it is stored at once.
    with suppress(ZeroDivisionError), needs("django.db.transaction").atomic(using=orders):
        task.schedule(key="new", session=f" {orders}"), task.unschedule("old", session=orders)
        assert 1 / commits
    assert keys(task) == ["new" if commits else "old"]


def test_an_unknown_alias_is_refused(with_alias):
    with pytest.raises(
        SchedulerConfigurationError, match="a key of Django's DATABASES, among .*got 'odrers'"
    ):
        with_alias[0].schedule(session="odrers")
