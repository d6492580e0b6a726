"""Servers and drivers that are set up in less usual ways. Each works, or names its cause."""

import threading
from contextlib import ExitStack, closing, contextmanager

import pytest

from katalyst_threads import ConcurrencyLimit, SchedulerStateError, fixed_rate
from katalyst_threads.stores import DjangoStore, SQLAlchemyStore
from katalyst_threads.stores._postgres.session import PostgresSession
from support import PATIENCE, eventually, needs, nothing
from support.frameworks import alias, engine
from support.servers import MariaDB, on, pooler, row_locked


def use_everything(make, store, logs, argument="a"):
    """Run jobs and calls in two schedulers, and change calls in each way."""
    ran, limit = [], ConcurrencyLimit("one")
    first, second = (
        make(fixed_rate("job", 0.005, nothing, concurrency=limit), clock=None, store=store)
        for _ in range(2)
    )
    task, _ = (each.task("task", threads=4)(ran.append) for each in (first, second))
    task.schedule("old", key="key", after=3600), task.schedule(argument, key="key", after=3600)
    task.schedule("old", key="often", every=3600), task.schedule(argument, key="often", every=3600)
    assert [task.get(key).args for key in ("key", "often")] == [(argument,)] * 2
    assert task.unschedule("often") and not task.unschedule("often")
    with first, second:
        task.run_now("key"), [task.schedule(argument) for _ in range(99)]
        eventually(lambda: len(ran) >= 100 and first.status()[0].runs >= 20)
    assert (ran, logs.at("ERROR")) == ([argument] * 100, [])


@contextmanager
def mysql_setting(server, name, value):
    server.sql(f"SET GLOBAL {name} = {value}")
    try:
        yield
    finally:
        server.sql(f"SET GLOBAL {name} = DEFAULT")


@on("sqlalchemy-mysql")
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sql_mode", "'SIMULTANEOUS_ASSIGNMENT'"),
        ("sql_mode", "'EMPTY_STRING_IS_NULL,ANSI,NO_BACKSLASH_ESCAPES'"),
        ("sql_safe_updates", 1),
        ("sql_select_limit", 1),
    ],
)
def test_mysql_works_whatever_its_mode(make, server, logs, name, value):
    with mysql_setting(server, name, value):
        use_everything(make, server.store(), logs, "it's \\")


@on("sqlalchemy-mysql")
@pytest.mark.parametrize(
    ("name", "value"), [("sql_mode", "'SIMULTANEOUS_ASSIGNMENT'"), ("sql_safe_updates", 1)]
)
def test_the_apps_transaction_replaces_a_call_and_keeps_its_own_mode(make, server, name, value):
    with mysql_setting(server, name, value):
        app = engine(server.url)
        task = make(clock=None, store=SQLAlchemyStore(app)).task("task")(print)
        task.schedule("old", key="key"), task.schedule("old", key="gone")
        with needs("sqlalchemy.orm").Session(app) as session, session.begin():
            (
                task.schedule("new", key="key", session=session),
                task.unschedule("gone", session=session),
            )
            kept = session.connection().exec_driver_sql(f"SELECT @@{name} = {value}").scalar()
        app.dispose()
    assert ([call.args for call in task.calls()], kept) == ([("new",)], 1)


@on("sqlalchemy-mysql")
def test_mysql_through_a_creator_does_not_count_rows_that_it_left_as_they_were(make, server, logs):
    store = SQLAlchemyStore(engine("mysql://", creator=server.connect))
    use_everything(make, store, logs)
    scheduler, began, done = make(clock=None, store=store), threading.Event(), threading.Event()
    task = scheduler.task("running")(lambda: began.set() or done.wait(PATIENCE))
    key = task.schedule()
    with scheduler:
        assert began.wait(PATIENCE)
        try:
            task.run_now(key)  # It changes nothing in a call that is running.
        finally:
            done.set()


def test_a_binary_log_of_statements_is_named(make):
    with closing(MariaDB()) as server:
        server.options += ["--log-bin", "--binlog-format=STATEMENT"]
        server.stop(), server.start()
        scheduler = make(
            fixed_rate("job", 1, nothing), clock=None, store=SQLAlchemyStore(engine(server.url))
        )
        with pytest.raises(SchedulerStateError, match="Set binlog_format to ROW or MIXED"):
            scheduler.task("task")(nothing).schedule()
        with scheduler:
            eventually(lambda: "Set binlog_format to ROW" in str(scheduler.health().problems))


@on("postgres", "django-postgres", "sqlalchemy-postgres")
@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_default_of_serializable_is_not_ours(make, server, logs, is_pooled):
    with ExitStack() as stack:
        server.sql("ALTER ROLE tester SET default_transaction_isolation = 'serializable'")
        stack.callback(server.sql, "ALTER ROLE tester RESET default_transaction_isolation")
        url = stack.enter_context(pooler(server)) if is_pooled else server.url
        store = server.setting(url)
        scheduler = make(clock=None, store=store)
        scheduler.task("task")(print).get("key"), scheduler.close()
        server.sql(
            """CREATE OR REPLACE FUNCTION check_level() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                ASSERT current_setting('transaction_isolation') = 'read committed'; RETURN NULL; END $$;
            CREATE TRIGGER level AFTER INSERT OR UPDATE ON katalyst_calls EXECUTE FUNCTION check_level()"""
        )
        use_everything(make, store, logs)


@on("postgres", "sqlalchemy-postgres")
def test_behind_a_pooler_a_locked_call_is_refused_and_the_connection_goes_on(
    make, server, monkeypatch
):
    monkeypatch.setattr("katalyst_threads._tasks.call_client._LOCK_PATIENCE", 0.1)
    with pooler(server) as url, closing(make(clock=None, store=server.setting(url))) as scheduler:
        task = scheduler.task("task")(print)
        task.schedule("old", key="key", after=60)
        with (
            row_locked(server, "katalyst_calls", "key"),
            pytest.raises(SchedulerStateError, match="locked"),
        ):
            task.schedule("new", key="key")
        assert task.get("key").args == ("old",)


@on("postgres", "django-postgres")
def test_psycopg_3_works_on_a_libpq_without_pipelines(make, server, logs, monkeypatch):
    psycopg = needs("psycopg")

    def enter_pipeline_mode(*_):
        raise psycopg.NotSupportedError("requires libpq 14")

    monkeypatch.setattr(psycopg.Pipeline, "is_supported", lambda: False)
    monkeypatch.setattr(PostgresSession, "__init__", enter_pipeline_mode)
    use_everything(make, server.store(), logs)


@pytest.fixture
def latin1(server):
    server.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    yield server.url.replace("/postgres", "/latin").replace("/latinql", "/postgresql")
    server.sql("DROP DATABASE latin WITH (FORCE)")


@on("postgres", "sqlalchemy-postgres")
def test_a_latin1_database_takes_any_argument(make, server, latin1, logs):
    use_everything(make, server.setting(latin1), logs, "5 € ñ 🙂")


@on("postgres", "sqlalchemy-postgres")
def test_a_name_or_key_that_the_encoding_lacks_is_refused_and_stops_no_other(make, server, latin1):
    jobs = [fixed_rate(name, 0.01, nothing) for name in ("5 €", "año")]
    scheduler = make(*jobs, clock=None, store=server.setting(latin1))
    bad, good = scheduler.task("task €")(nothing), scheduler.task("task")(nothing)
    for schedule in (bad.schedule, lambda: good.schedule(key="€")):
        with pytest.raises(SchedulerStateError, match="encoding, LATIN1, lacks a character of .*€"):
            schedule()
    assert good.get("€") is good.unschedule("€") is None and list(bad.calls()) == []
    with scheduler:
        good.schedule(key="ñ")
        assert scheduler.handle("año").wait_for_runs(5, PATIENCE)
        assert scheduler.handle("task").wait_for_runs(1, PATIENCE)
        problems = scheduler.health().problems
    assert [each.partition(" cannot run: the database's encoding")[0] for each in problems] == [
        'Job "5 €"',
        'Job "task €"',
    ]


@on("sqlalchemy-postgres")
def test_in_the_apps_transaction_on_latin1_too(make, server, latin1):
    app = engine(latin1)
    task = make(clock=None, store=SQLAlchemyStore(app)).task("task")(print)
    with needs("sqlalchemy.orm").Session(app) as session, session.begin():
        with pytest.raises(SchedulerStateError, match="LATIN1"):
            task.schedule(key="€", session=session)
        task.schedule("€", key="key", session=session)
    assert task.get("key").args == ("€",)


@on("postgres")
@pytest.mark.parametrize("close_returns", [True, False])
def test_a_psycopg_pool_never_gets_a_connection_of_ours_back(make, server, logs, close_returns):
    sqlalchemy = needs("sqlalchemy")
    with needs("psycopg_pool").ConnectionPool(
        server.url, min_size=14, close_returns=close_returns
    ) as pool:
        app = sqlalchemy.create_engine(
            "postgresql+psycopg://", creator=pool.getconn, poolclass=sqlalchemy.NullPool
        )
        use_everything(make, SQLAlchemyStore(app), logs)
        connections = [pool.getconn(PATIENCE) for _ in range(14)]  # So none has leaked.
        settings = {each.execute("SHOW statement_timeout").fetchone() for each in connections}
        [each.pgconn.finish() for each in connections]
    assert settings == {("0",)}


@on("sqlalchemy-mysql")  # On PostgreSQL, SQLAlchemy itself cannot use such an engine.
def test_another_engines_pool_never_gets_one_back(make, server, logs):
    app = engine(server.url)
    use_everything(make, SQLAlchemyStore(engine(server.url, creator=app.raw_connection)), logs)
    with app.connect() as connection:
        assert connection.exec_driver_sql("SELECT @@innodb_lock_wait_timeout").scalar() == 50
    app.dispose()


@on("django-postgres", "django-mysql")
def test_djangos_pooling_back_end_gets_neither_our_connections_nor_our_options(make, server, logs):
    name, connections = alias(server.url), needs("django.db").connections
    needs("dj_db_conn_pool")
    connections.settings[name]["ENGINE"] = f"dj_db_conn_pool.backends.{server.dialect}"
    use_everything(make, DjangoStore(name), logs)
    with closing(connections[name]) as app, app.cursor() as cursor:
        if server.dialect == "mysql":
            assert getattr(app.connection.driver_connection, "_read_timeout", None) is None
            cursor.execute("SELECT @@innodb_lock_wait_timeout = 50")
        else:
            cursor.execute("SELECT current_setting('lock_timeout') = '0'")
        assert cursor.fetchone()[0]
    needs("dj_db_conn_pool.core").pool_container.pop(name).dispose()
