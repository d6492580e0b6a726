"""What can go wrong in an app's own database, which the scheduler does not control."""

import random
import socket
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import pytest

from katalyst_threads import SchedulerStateError, current_run, fixed_rate, one_time, sleep
from katalyst_threads.stores import DjangoStore, SQLAlchemyStore
from katalyst_threads.stores._sql.dialects import MYSQL
from katalyst_threads.stores._store import Write, backend_of
from support import PATIENCE, eventually, needs, nothing, outcomes
from support.frameworks import alias, engine, store_through
from support.proxy import Proxy
from support.servers import APP_KINDS, FEW_APP_KINDS, PASSWORD, on


@pytest.fixture
def make(server, make):
    return lambda *jobs, store=None, **options: make(
        *jobs, clock=None, store=store or server.store(), **options
    )


def emoji(count, seed):
    """These and rare Han take four bytes each. Random, as PostgreSQL compresses what it indexes."""
    codes = [*range(0x1F300, 0x1F5FF), *range(0x20000, 0x2A6D0, 10)]
    return "".join(map(chr, random.Random(seed).choices(codes, k=count)))


def runs_a_job_and_a_call(scheduler):
    ran = threading.Event()
    task = scheduler.task("task")(ran.set)
    job = scheduler.jobs(fixed_rate("job", 0.01, nothing))
    task.schedule()
    with scheduler:
        return ran.wait(PATIENCE) and job.wait_for_runs(2, PATIENCE)


def goes_on(scheduler):
    return scheduler.handle("job").wait_for_runs(scheduler.status()[0].runs + 3, PATIENCE)


@pytest.mark.parametrize(
    ("server", "driver"),
    [
        *((kind, {}) for kind in ["postgres", *APP_KINDS]),
        ("django-mysql", {"charset": "utf8mb3"}),
        ("django-mysql", {"charset": "latin1"}),
        ("sqlalchemy-mysql", {"charset": "latin1"}),
        ("sqlalchemy-postgres", {"client_encoding": "latin1"}),
    ],
    indirect=["server"],
    ids=str,
)
def test_the_longest_names_keys_and_arguments_come_back_whole(make, server, driver, logs):
    options = {"driver": driver} if driver else {}
    scheduler = make(store=server.store(namespace=emoji(100, 0), **options))
    name, key, argument, got = emoji(200, 1), emoji(200, 2), emoji(16_000, 3), []

    @scheduler.task(name)
    def task(text):
        got.append((current_run().key, text))
        raise ValueError(text)

    task.schedule(argument, key=key)
    assert scheduler.start().handle(name).wait_for_runs(1, PATIENCE)
    (call,) = eventually(lambda: list(task.calls("failed")))
    assert got == [(call.key, *call.args)] == [(key, argument)]
    scheduler.close()
    reader = make(store=server.store(namespace=emoji(100, 0)))
    reader.task(name)(nothing)
    assert argument[:100] in reader.status()[0].history[0].error
    assert not [each for each in logs.at("ERROR") if each.startswith("The store")]


@on("django-mysql", "sqlalchemy-postgres")
def test_the_sessions_time_zone_changes_nothing(server):
    zone = "-09:30"
    driver = {"options": f"-c timezone={zone}"}
    if server.dialect == "mysql":
        driver = {"init_command": f"SET time_zone = '{zone}'"}
    with closing(backend_of(server.store(driver=driver)).connect()) as connection:
        assert connection.read([])[1] / 1e6 == pytest.approx(time.time(), abs=PATIENCE)


@on("django-mysql")
def test_the_hour_that_the_servers_zone_repeats_is_told_apart(server):
    first = int(datetime(2025, 10, 26, 0, 30, tzinfo=UTC).timestamp())
    server.sql("REPLACE INTO mysql.time_zone VALUES (9999, 'N')")
    server.sql("REPLACE INTO mysql.time_zone_name VALUES ('Repeating', 9999)")
    server.sql(
        """REPLACE INTO mysql.time_zone_transition_type
        VALUES (9999, 0, 7200, 1, 'CEST'), (9999, 1, 3600, 0, 'CET')"""
    )
    server.sql(
        f"""REPLACE INTO mysql.time_zone_transition
        VALUES (9999, {first - 10**6}, 0), (9999, {first + 1800}, 1)"""
    )
    for now in (first, first + 3600):
        driver = {"init_command": f"SET time_zone = 'Repeating', timestamp = {now}"}
        with closing(backend_of(server.store(driver=driver)).connect()) as connection:
            assert connection.read([])[1] == now * 10**6


@on("postgres", "mysql")
def test_jobs_go_on_after_a_restart(make, server, logs):
    schedulers = [
        make(
            fixed_rate("job", 0.01, nothing),
            store=store_through(framework, server.url, namespace=framework, lease=1),
        ).start()
        for framework in ("django", "sqlalchemy")
    ]
    assert all(map(goes_on, schedulers))
    with server.stopped():
        eventually(lambda: all("unavailable" in str(each.health()) for each in schedulers))
    eventually(lambda: not any(each.health().problems for each in schedulers))
    assert all(map(goes_on, schedulers))
    assert PASSWORD not in str([each["message"] for each in logs])


@on("sqlalchemy-postgres", "django-mysql")
def test_the_servers_idle_time_out_is_no_outage(make, server, logs):
    driver = {"options": "-c idle_session_timeout=500"}
    if server.dialect == "mysql":
        driver = {"init_command": "SET wait_timeout = 1"}
    scheduler = make(store=server.store(driver=driver, poll=None))
    task = scheduler.task("task")(nothing)
    scheduler.start()
    task.schedule(key="before", after=1000)
    eventually(lambda: server.connections() == 0)
    task.schedule(key="after", after=1000)
    assert ([call.key for call in task.calls()], logs.at("ERROR")) == (["before", "after"], [])


@on("sqlalchemy-postgres")
def test_a_server_that_never_greets_is_an_outage(start, server, logs):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = server.url.replace(f":{server.port}", f":{silent.getsockname()[1]}")
        start(fixed_rate("job", 1, nothing), store=server.setting(url))
        eventually(lambda: "is unavailable" in str(logs.at("ERROR")))


@on("sqlalchemy-postgres")
def test_only_the_stores_connections_get_time_limits_and_the_apps_own_win(server):
    def limits(connection):
        with closing(connection):
            given = dict(each.split("=") for each in dsn(connection).split())
        return given.get("connect_timeout"), given.get("tcp_user_timeout")

    def dsn(connection):
        return getattr(connection, "dsn", None) or connection.info.dsn

    with closing_engine(server.url, connect_args={"connect_timeout": 9}) as app:
        assert limits(backend_of(SQLAlchemyStore(app)).open()) == ("9", "4000")
        assert limits(app.raw_connection().dbapi_connection) == ("9", None)


@on("sqlalchemy-postgres")
@pytest.mark.parametrize("is_first", [True, False])
def test_a_listener_of_the_apps_may_supply_the_password(server, is_first):
    def add_password(dialect, record, arguments, options):
        options["password"] = PASSWORD

    app = engine(server.url.replace(f":{PASSWORD}", ""))
    store = None if is_first else SQLAlchemyStore(app)
    needs("sqlalchemy.event").listen(app, "do_connect", add_password)
    with closing(backend_of(store or SQLAlchemyStore(app)).connect()) as connection:
        assert connection.read(["key"])[0] == {}


@on("sqlalchemy-mysql")
def test_a_connection_that_a_firewall_has_dropped_is_given_up(start, server):
    with closing(Proxy(server, delay=0)) as proxy:
        store = store_through(server.framework, proxy.url, lease=1)
        scheduler = start(fixed_rate("job", 0.01, nothing), store=store)
        assert goes_on(scheduler)
        runs = server.records()["default:job"]
        proxy.drop_silently()
        links = len(proxy.links)
        eventually(lambda: len(proxy.links) > links and server.records()["default:job"] != runs)
        assert goes_on(scheduler)
        scheduler.close()


@on("django-mysql")
def test_a_process_that_freezes_in_a_write_loses_its_row_locks(server, monkeypatch):
    server.sql(MYSQL.create_jobs()[0])
    server.sql("INSERT INTO katalyst_jobs VALUES ('job', 'v1', '')")
    is_free, freed = partial(server.sql, "SELECT 1 FROM katalyst_jobs FOR UPDATE SKIP LOCKED"), []

    def freeze(*_):
        if not is_free():
            freed.append(eventually(is_free))

    monkeypatch.setattr("katalyst_threads.stores._mysql.connection._insert", freeze)
    with suppress(Exception), closing(backend_of(server.store()).connect()) as connection:
        connection.swap([Write("job", "v1", "v2", "", "extra")])
    assert freed


@on("django-sqlite", "sqlalchemy-sqlite")
def test_an_apps_file_keeps_its_journal_mode_and_gets_two_connections(start, server, monkeypatch):
    server.sql("CREATE TABLE orders (id)")
    store, opened = server.store(), []
    connect = backend_of(store).open
    monkeypatch.setattr(backend_of(store), "open", lambda: opened.append(connect()) or opened[-1])
    jobs = (fixed_rate(f"job-{number}", 1000, nothing, tags="all") for number in range(100))
    scheduler = start(*jobs, store=store)
    assert scheduler.handle(tag="all").wait_for_runs(1, PATIENCE)

    def still_open():
        count = 0
        for each in opened:
            with suppress(sqlite3.ProgrammingError):
                count += each.total_changes >= 0
        return count

    assert 1 <= still_open() <= 3
    scheduler.close(PATIENCE)
    eventually(lambda: still_open() == 0)
    assert server.sql("PRAGMA journal_mode") == [("delete",)]


@on("sqlite")
@pytest.mark.parametrize("pool", ["NullPool", "StaticPool", "SingletonThreadPool"])
def test_any_of_sqlalchemys_pools_will_do(make, server, pool):
    kind = getattr(needs("sqlalchemy.pool"), pool)
    with closing_engine(server.url, poolclass=kind) as app, app.connect() as connection:
        assert runs_a_job_and_a_call(make(store=SQLAlchemyStore(app)))
        assert connection.exec_driver_sql("SELECT count(*) FROM katalyst_jobs").scalar()


@contextmanager
def closing_engine(url, **options):
    app = engine(url, **options)
    yield app
    app.dispose()


@on("django-postgres", "sqlalchemy-mysql")
def test_a_lease_is_renewed_while_the_apps_whole_pool_is_held(start, server):
    with ExitStack() as stack:
        if server.framework == "django":
            name = alias(server.url, pool={"min_size": 1, "max_size": 1})
            app, store = needs("django.db").connections[name], DjangoStore(name, lease=2)
            stack.callback(app.close_pool), stack.callback(app.close)
            app.ensure_connection()
        else:
            app = stack.enter_context(closing_engine(server.url, pool_size=1, max_overflow=0))
            store = SQLAlchemyStore(app, lease=2)
            stack.enter_context(app.connect())
        scheduler = start(one_time("job", lambda: sleep(2.5), at=datetime.now(UTC)), store=store)
        assert scheduler.handle("job").join(PATIENCE)
    assert outcomes(scheduler) == ["success"]


@on("django-postgres")
def test_a_receiver_of_connection_created_takes_nothing_from_the_pool(server):
    """That of `django.contrib.postgres` asks for the connection by its alias."""
    name = alias(server.url, pool={"min_size": 1, "max_size": 1, "timeout": 1})
    connections, used = needs("django.db").connections, []

    def receiver(connection, **_):
        with connections[connection.alias].cursor() as cursor:
            used.append(cursor.connection)

    with ExitStack() as stack:
        stack.callback(connections[name].close_pool), stack.callback(connections[name].close)
        connections[name].ensure_connection()
        signal = needs("django.db.backends.signals").connection_created
        signal.connect(receiver), stack.callback(signal.disconnect, receiver)
        backend_of(DjangoStore(name)).connect().close()
        assert [bool(each.closed) for each in used] == [True]


FORKING = """
import os, socket, sys
from contextlib import suppress
from katalyst_threads import Scheduler
{store}
scheduler = Scheduler(store=store)
task = scheduler.task("task")(print)
scheduler.start()

def is_connected():
    for number in range(3, 100):
        with suppress(OSError), socket.socket(fileno=os.dup(number)) as each:
            if each.getpeername()[1:] == ({port},):
                return True
    return False

for _ in range(10):  # One that another thread is using at that instant cannot be closed.
    task.schedule(key="parent", after=1000)
    assert is_connected()
    if not os.fork():
        has_inherited = is_connected()
        task.schedule(key="child", after=1000)
        sys.exit(has_inherited)
    if os.wait()[1] == 0:
        print(sorted(call.key for call in task.calls()))
        break
scheduler.close()
"""


@on("django-mysql", "sqlalchemy-postgres")
def test_no_connection_crosses_a_fork(server, script):
    output = script(FORKING.format(store=server.source(poll=None), port=server.port)).finish()
    assert "['child', 'parent']" in output and "ERROR" not in output


BOOTING = """
import os
from katalyst_threads import Scheduler, fixed_rate
{store}
str(store)  # Imports the driver once, for all the children.
closed_to_start, go = os.pipe()
for number in range(8):
    if not os.fork():
        os.close(go), os.read(closed_to_start, 1)
        scheduler = Scheduler([fixed_rate(f"job-{{number}}", 1000, int)], store=store)
        task = scheduler.task("task")(int)
        with scheduler:
            task.schedule(after=1000)
            os._exit(not scheduler.handle(f"job-{{number}}").wait_for_runs(1, 20))
os.close(go)
assert [os.wait()[1] for _ in range(8)] == [0] * 8
"""


@on(*FEW_APP_KINDS)
def test_eight_processes_that_boot_at_once_on_an_empty_database_all_start(server, script):
    assert "ERROR" not in script(BOOTING.format(store=server.source())).finish()
    assert server.sql("SELECT count(*) FROM katalyst_calls") == [(8,)]


@on("django-postgres", "sqlalchemy-postgres")
def test_a_url_store_shares_its_records_and_calls(make, server):
    got, at = [], datetime.now(UTC)
    old = make(one_time("job", lambda: got.append("old"), at=at), store=server.url)
    with old:
        assert old.handle("job").join(PATIENCE)
    make(store=server.url).task("task")(got.append).schedule("call")
    new = make(one_time("job", lambda: got.append("new"), at=at))
    new.task("task")(got.append)
    assert new.start().handle("job").join(PATIENCE)
    assert new.handle("task").wait_for_runs(1, PATIENCE)
    assert got == ["old", "call"]


@pytest.fixture
def limited(server):
    """Give a function that grants a table to a role that can create none, and its store."""
    role = "limited@'127.0.0.1'" if server.dialect == "mysql" else "limited"
    password = "IDENTIFIED BY" if server.dialect == "mysql" else "PASSWORD"
    server.sql(f"CREATE USER {role} {password} '{PASSWORD}'")
    yield (
        lambda table: server.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {role}"),
        server.setting(server.url.replace("tester", "limited")),
    )
    server.empty()
    server.sql(f"DROP USER {role}")


def schema(server, spawn):
    output = spawn("-m", "katalyst_threads", "schema", server.dialect).finish()
    return [each for each in output.split(";") if each.strip()]


@on("sqlalchemy-postgres", "django-mysql")
def test_a_role_that_may_not_create_is_told_what_tasks_need(limited, start, server, spawn, logs):
    (grant, store), statements = limited, schema(server, spawn)
    server.sql(statements[0]), grant("katalyst_jobs")
    scheduler = start(fixed_rate("job", 0.01, nothing), store=store)
    assert goes_on(scheduler) and not scheduler.health().problems and not logs.at("ERROR")

    task, remedy = scheduler.task("task")(nothing), f"katalyst-threads schema {server.dialect}"
    with pytest.raises(SchedulerStateError, match=remedy):
        task.schedule()
    eventually(lambda: remedy in str(scheduler.health().problems))
    assert goes_on(scheduler)
    assert not [each for each in logs if "unavailable" in each["message"]]
    assert len(logs.at("ERROR")) <= 1

    for statement in statements:
        server.sql(statement)
    grant("katalyst_calls")
    task.schedule()
    assert scheduler.handle("task").wait_for_runs(1, PATIENCE)
    eventually(lambda: not scheduler.health().problems)
    scheduler.close()


@on("django-sqlite")
def test_the_printed_tables_suffice_on_sqlite(make, server, spawn):
    for statement in schema(server, spawn):
        server.sql(statement)
    before = server.sql("SELECT sql FROM sqlite_master")
    assert runs_a_job_and_a_call(make(keep=60))
    assert server.sql("SELECT sql FROM sqlite_master") == before
    assert server.sql("SELECT * FROM katalyst_runs")
