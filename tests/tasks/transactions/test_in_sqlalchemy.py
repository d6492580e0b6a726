"""Calls inside the transaction of a SQLAlchemy session."""

import queue
import re
import time
from contextlib import contextmanager

import pytest
from transaction_cases import OnEveryDatabase, OnServers, keys, ran, remind, reset, scheduler  # noqa: F401

from katalyst_threads import SchedulerConfigurationError, SchedulerStateError, current_run
from katalyst_threads.stores import SQLAlchemyStore
from support import PATIENCE, needs, nothing

sqlalchemy, orm = needs("sqlalchemy"), needs("sqlalchemy.orm")
DRIVERS = {"postgresql": "postgresql+psycopg2", "mysql": "mysql+pymysql", "sqlite": "sqlite"}


def url_of(database):
    return re.sub(r"^\w+", lambda scheme: DRIVERS[scheme[0]], database.url)


class App:
    """It has each server's own isolation, which on MySQL is REPEATABLE READ."""

    def __init__(self, database):
        needs({"p": "psycopg2", "m": "pymysql", "s": "sqlite3"}[database.url[0]])
        self.engine = sqlalchemy.create_engine(url_of(database))
        self.kind = (
            self.engine.name.removesuffix("ql") if database.url[0] == "p" else self.engine.name
        )
        self.session = orm.scoped_session(orm.sessionmaker(self.engine))
        self.joined = {"session": self.session}

    def store(self, **options):
        return SQLAlchemyStore(self.engine, **options)

    @contextmanager
    def transaction(self):
        session = self.session()
        with session.begin_nested() if session.in_transaction() else session.begin():
            yield

    def sql(self, statement):
        if not self.session().in_transaction():
            with self.transaction():
                return self.sql(statement)
        result = self.session.execute(sqlalchemy.text(statement))
        return [tuple(row) for row in result] if result.returns_rows else None


@pytest.fixture
def app(database):
    reset(app := App(database))
    yield app
    app.session.remove()
    app.engine.dispose()


class TestSession(OnEveryDatabase, OnServers):
    pass


def test_a_session_that_is_closed_without_a_commit_stores_nothing(app, make):
    task = make(clock=None, store=app.store()).task("task")(nothing)
    task.schedule(session=app.session)
    app.session.close()
    app.session.commit()
    assert keys(task) == []


def test_a_session_on_a_connection_follows_that_connections_transaction(app, make):
    task = make(clock=None, store=app.store()).task("task")(nothing)
    with app.engine.connect() as connection, connection.begin() as outer:
        with orm.Session(connection) as session:
            task.schedule(session=session)
            session.commit()
        outer.rollback()
    assert keys(task) == []


def test_engines_whose_urls_say_nothing_are_not_taken_for_one_database(databases, make):
    server, psycopg = databases("postgres"), needs("psycopg")
    server.empty()
    server.sql("DROP DATABASE IF EXISTS elsewhere")
    server.sql("CREATE DATABASE elsewhere")

    def engine(name):
        return sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=lambda: psycopg.connect(server.url, dbname=name),
            poolclass=sqlalchemy.NullPool,
        )

    own = engine("postgres")
    task = make(clock=None, store=SQLAlchemyStore(own)).task("task")(nothing)
    with orm.Session(engine("elsewhere")) as session, session.begin():
        task.schedule(key="after", session=session)
    with orm.Session(own.execution_options(logging_token="x")) as session, session.begin():
        task.schedule(key="inside", session=session)
        assert session.scalar(sqlalchemy.text("SELECT count(*) FROM katalyst_calls")) == 2
    assert keys(task) == ["after", "inside"]


def test_a_database_in_memory_takes_no_call_that_nothing_could_run(make):
    engine = sqlalchemy.create_engine("sqlite://")
    in_memory = make(store=SQLAlchemyStore(engine))
    task = in_memory.task("task")(nothing)
    with (
        orm.Session(engine) as session,
        pytest.raises(SchedulerConfigurationError, match="in memory"),
    ):
        task.schedule(session=session)
    with pytest.raises(SchedulerConfigurationError, match="in memory"):
        in_memory.start()
    with pytest.raises(SchedulerStateError, match="in memory"):
        task.schedule()


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_locked_gap_costs_no_lease(app, make, gate):
    """MySQL 8 leaves one after a rollback to a savepoint. A locking read makes it on MariaDB too."""
    cancelled, lease = queue.Queue(), 3.5

    def work():
        gate()
        cancelled.put(current_run().cancelled)

    holder = make(clock=None, store=app.store(lease=lease))
    holder.task("work")(work).schedule()
    holder.start()
    gate.reached()
    with app.transaction():
        app.sql(
            "SELECT * FROM katalyst_calls FORCE INDEX (katalyst_calls_by_time) WHERE phase = 0 FOR UPDATE"
        )
        time.sleep(lease)
        gate.open()
        assert cancelled.get(timeout=PATIENCE) is False


@pytest.mark.parametrize("is_separate", [False, True])
def test_bulk_follows_a_session_that_commits_and_rolls_back_inside_it(
    app, make, tmp_path, is_separate
):
    own = make(clock=None, store=f"sqlite:///{tmp_path}/jobs.db" if is_separate else app.store())
    declared, session = own.task("task")(nothing), app.session
    task = declared.using(session=session)
    with own.bulk():
        task.using(key="committed").enqueue(), session.commit()
        task.using(key="undone").enqueue(), session.rollback()
        task.using(key="last").enqueue()
        assert keys(declared) == ["committed"]
    session.commit()
    with pytest.raises(KeyError), own.bulk():
        task.using(key="raised").enqueue()
        raise KeyError
    session.commit()
    assert keys(declared) == ["committed", "last"]


@pytest.mark.parametrize("event", ["before_commit", "after_flush"])
def test_in_bulk_a_listeners_call_commits_with_its_transaction(app, make, event):
    own, session = make(clock=None, store=app.store()), app.session()
    task = own.task("task")(nothing)

    class Order:
        pass

    orm.registry().map_imperatively(
        Order, sqlalchemy.Table("orders", sqlalchemy.MetaData(), autoload_with=app.engine)
    )
    sqlalchemy.event.listen(session, event, lambda *_: task.schedule(key="a", session=session))
    with pytest.raises(KeyError), own.bulk():
        (order := Order()).id = 1
        session.add(order), session.commit()
        raise KeyError
    assert keys(task) == ["a"]
