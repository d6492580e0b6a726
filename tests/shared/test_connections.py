"""Sharing a few connections: in turn, within their number, and at the server's limit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from katalyst_threads import sleep
from katalyst_threads._shared.open_connections import OpenConnections
from katalyst_threads._shared.turns import Turns
from support import PATIENCE, eventually, nothing, outcomes
from support.servers import PASSWORD, on


def test_a_thread_that_has_just_had_its_turn_goes_behind_those_that_wait():
    turns, order = Turns(1), []

    def take(name):
        with turns:
            order.append(name)

    with ThreadPoolExecutor() as pool:
        with turns:
            for count, name in enumerate("abc", 1):
                pool.submit(take, name)
                eventually(lambda count=count: len(turns._waiting) == count)
        take("again")
    assert order == ["a", "b", "c", "again"]


def test_a_connection_counts_until_it_is_closed(gate):
    """Idle ones are closed as a scheduler stops, while its last requests are still being made."""
    connections, opened = OpenConnections(most=1), []

    class Connection:
        close = gate

    def borrow():
        return connections.borrow(lambda: opened.append(1) or Connection(), False, print)[0]

    connections.give_back(borrow(), keep=lambda: True)
    with ThreadPoolExecutor() as pool:
        pool.submit(connections.close_idle), gate.reached()
        second = pool.submit(borrow)
        eventually(lambda: connections._queue or second.done())
        assert len(opened) == 1
        gate.open()
        assert second.result(PATIENCE) and len(opened) == 2


@contextmanager
def with_one_connection(server):
    """Yield a URL at which the server takes no more than one connection."""
    with ExitStack() as stack:
        if server.dialect == "postgresql":
            server.sql(f"CREATE ROLE few LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 1")
            server.sql("GRANT ALL ON SCHEMA public TO few")
            stack.callback(server.sql, "DROP OWNED BY few; DROP ROLE few")
        elif server.dialect == "mysql":
            server.sql(
                f"CREATE USER few@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH MAX_USER_CONNECTIONS 1"
            )
            server.sql("GRANT ALL ON shop.* TO few@'127.0.0.1'")
            stack.callback(server.sql, "DROP USER few@'127.0.0.1'")
        else:
            admin = stack.enter_context(server.driver.Redis.from_url(server.url))
            eventually(lambda: admin.info()["connected_clients"] == 1)
            admin.config_set("maxclients", 2)
            stack.callback(admin.config_set, "maxclients", 1000)
        yield server.url.replace("tester:", "few:")


@on("postgres", "django-mysql", "redis")
def test_at_the_servers_limit_work_goes_on_with_the_connection_that_is_open(make, server, logs):
    with with_one_connection(server) as url:
        scheduler, done = make(clock=None, store=server.setting(url)), threading.Event()

        @scheduler.task("long")
        def long():
            while not done.is_set():
                sleep(0.01)

        short = scheduler.task("short", threads=4)(nothing)
        long.schedule(), scheduler.start()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: short.schedule(), range(200)))
        assert scheduler.handle("short").wait_for_runs(200, PATIENCE)
        done.set()
        assert scheduler.handle("long").wait_for_runs(1, PATIENCE)
        assert (outcomes(scheduler), logs.at("ERROR")) == (["success"], [])
        scheduler.close()
    assert ["took no further connection" in each for each in logs.at("WARNING")] == [True]


@on("postgres")
def test_the_listener_gives_way_when_the_pool_has_no_connection(make, server):
    ours, ran = "FROM pg_stat_activity WHERE usename = 'few' AND query", threading.Event()
    with with_one_connection(server) as url:
        server.sql("ALTER ROLE few CONNECTION LIMIT 9")
        with make(clock=None, store=server.kind(url, poll=0.1)) as scheduler:
            scheduler.task("task")(ran.set)
            eventually(lambda: server.sql(f"SELECT 1 {ours} LIKE 'LISTEN%'"))
            eventually(lambda: server.sql("SELECT to_regclass('katalyst_calls')")[0][0])
            server.sql("ALTER ROLE few CONNECTION LIMIT 1")
            server.sql(f"SELECT pg_terminate_backend(pid) {ours} NOT LIKE 'LISTEN%'")
            make(clock=None, store=server.store()).task("task")(nothing).schedule()
            assert ran.wait(PATIENCE)


def test_a_refused_connect_waits_for_one_that_is_being_opened(gate):
    connections, admitted = OpenConnections(most=5), object()

    def refuse():
        raise OSError("too many connections")

    with ThreadPoolExecutor() as pool:
        first = pool.submit(connections.borrow, lambda: gate() or admitted, False, print)
        gate.reached()
        second = pool.submit(connections.borrow, refuse, False, print)
        eventually(
            lambda: second.done() or (connections._queue and connections._no_more_until.left())
        )
        gate.open(), connections.give_back(first.result(PATIENCE)[0], keep=lambda: True)
        assert second.result(PATIENCE) == (admitted, False)
