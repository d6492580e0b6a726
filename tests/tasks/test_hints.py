"""The prompt start of a call in another process. Polls are an hour apart, so only a hint explains it."""

import os
import sys
import threading
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest

from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads._tasks.claims import Claims
from katalyst_threads._tasks.hints import HintReceiver
from katalyst_threads.stores._postgres.connection import PostgresConnection
from support import PATIENCE, eventually, needs, nothing
from support.proxy import Proxy
from support.servers import PASSWORD, on, pooler

HOUR = 3600
WITH_HINTS = on("postgres", "redis", "django-postgres", "sqlalchemy-postgres")


def receiver_of(scheduler):
    helpers = supervisor_of(scheduler).process().running_helpers
    return next((each for each in helpers if isinstance(each, HintReceiver)), None)


@pytest.fixture
def idle_worker(make, server):
    def idle_worker(body, **options):
        worker = make(clock=None, store=server.store(**{"poll": HOUR, **options}))
        worker.task("task")(body), worker.start()
        state = supervisor_of(worker).process().tasks().call_client.task("task")
        eventually(
            lambda: state.has_idle_thread and state.changes and receiver_of(worker)._listener
        )
        return worker

    return idle_worker


@WITH_HINTS
def test_a_call_from_another_process_starts_without_a_poll(make, server, idle_worker):
    ran = threading.Semaphore(0)
    idle_worker(ran.release)
    task = make(clock=None, store=server.store()).task("task")(nothing)
    for _ in range(20):
        task.schedule()
        assert ran.acquire(timeout=PATIENCE)
    task.run_now(task.schedule(after=HOUR))
    assert ran.acquire(timeout=PATIENCE)


@on("sqlalchemy-postgres")
def test_a_transaction_gets_no_further_statement_and_its_commit_sends_the_hint(
    make, server, idle_worker
):
    idle_worker((ran := threading.Event()).set)
    store, statements = server.store(), []
    task, engine = make(clock=None, store=store).task("task")(nothing), store._backend.engine
    needs("sqlalchemy.event").listen(
        engine, "before_cursor_execute", lambda *call: statements.append(call[2])
    )
    with needs("sqlalchemy.orm").Session(engine) as session, session.begin():
        task.schedule(session=session)
    assert ran.wait(PATIENCE) and [each.split()[0] for each in statements] == ["INSERT"]


@on("postgres", "redis")
def test_a_script_that_ends_at_once_still_sends_its_hint(server, idle_worker, script):
    idle_worker((ran := threading.Event()).set)
    program = "from katalyst_threads import Scheduler\nScheduler(store=store).task('task')(print).schedule()"
    script(f"{server.source()}\n{program}").finish()
    assert ran.wait(PATIENCE)


@on("postgres", "redis")
def test_the_processes_that_come_too_late_make_one_request_each(
    make, server, idle_worker, monkeypatch
):
    ran, requests = threading.Event(), []
    workers = [idle_worker(ran.set) for _ in range(8)]
    for name in ("exchange", "survey"):
        method = getattr(Claims, name)
        monkeypatch.setattr(
            Claims,
            name,
            lambda *call, name=name, method=method: requests.append(name) or method(*call),
        )
    make(clock=None, store=server.store()).task("task")(nothing).schedule()
    states = [supervisor_of(each).process().tasks().call_client.task("task") for each in workers]
    eventually(
        lambda: ran.is_set() and len(requests) >= 8 and all(e.has_idle_thread for e in states)
    )
    assert len(requests) <= 8 + 5  # The one that runs the call also ends it, and looks for more.


@on("postgres", "redis")
def test_hints_add_no_round_trip_to_each_schedule(make, server):
    with (
        closing(Proxy(server, delay=0.01)) as proxy,
        closing(make(clock=None, store=proxy.url)) as web,
    ):
        task = web.task("task")(nothing)
        task.schedule(), (before := proxy.round_trips)
        for _ in range(100):
            task.schedule()
        assert proxy.round_trips - before < 130


@on("postgres", "redis")
def test_the_listener_comes_back_after_the_server_has_restarted(
    make, server, idle_worker, monkeypatch
):
    monkeypatch.setattr("katalyst_threads._tasks.hints._RECONNECT_AFTER", 50_000)
    receiver = receiver_of(idle_worker((ran := threading.Event()).set))
    with server.stopped():
        eventually(lambda: receiver._listener is None)
    eventually(lambda: receiver._listener)
    make(clock=None, store=server.store()).task("task")(nothing).schedule()
    assert ran.wait(PATIENCE)


@on("postgres", "redis")
def test_without_a_poll_there_are_no_hints(make, server):
    worker = make(clock=None, store=server.store(poll=None))
    task = worker.task("task")(nothing)
    assert receiver_of(worker.start()) is task._calls()._call_client.hint_sender is None


def assert_polling_goes_on(make, store, logs):
    worker, web, ran = (
        make(clock=None, store=store),
        make(clock=None, store=store),
        threading.Event(),
    )
    worker.task("task")(ran.set), worker.start()
    eventually(lambda: receiver_of(worker)._connect_at > 2**61)  # It has given up for good.
    web.task("task")(nothing).schedule()
    assert ran.wait(PATIENCE) and worker.health().ok
    web.close(), worker.close()
    assert logs.at("ERROR") == logs.at("WARNING") == []


@on("postgres", "sqlalchemy-postgres")
def test_behind_a_pooler_nothing_listens_and_polling_goes_on(make, server, logs):
    with pooler(server) as url:
        assert_polling_goes_on(make, server.setting(url), logs)
        with server.driver.connect(url) as session:
            assert session.execute("SELECT pg_listening_channels()").fetchall() == []


@on("redis")
def test_with_a_narrow_acl_polling_goes_on(make, server, logs):
    rules = (
        "reset on ~katalyst:* +eval +time +hmget +hset +del +zadd +zrem +zrangebylex +zcard +scan"
    )
    server.command("ACL", "SETUSER", "no-hints", *rules.split(), f">{PASSWORD}")
    assert_polling_goes_on(make, server.url.replace("//:", "//no-hints:"), logs)


@on("postgres")
def test_a_connection_whose_hint_got_no_reply_is_not_used_again(make, server, monkeypatch, logs):
    """Its next request would take the hint's reply for its own."""
    used = []

    def time_out(connection, hints):
        used.append(connection)
        raise TimeoutError

    monkeypatch.setattr(PostgresConnection, "send_hints", time_out)
    web = make(clock=None, store=server.store())
    web.task("task")(nothing).schedule()
    eventually(lambda: used and used[0]._session._connection.closed)
    assert web.close() == () and logs.at("ERROR") == []


@on("postgres")
def test_a_moment_without_file_descriptors_does_not_end_the_listener(
    make, server, idle_worker, monkeypatch, logs
):
    worker = idle_worker((ran := threading.Event()).set)

    def fail_once(*_):
        monkeypatch.undo()
        raise OSError("Too many open files")

    monkeypatch.setattr(type(receiver_of(worker).waiter), "wait_or_read", fail_once)
    eventually(lambda: "listens for new calls" in str(logs.at("ERROR")))
    make(clock=None, store=server.store()).task("task")(nothing).schedule()
    assert ran.wait(PATIENCE)


def connections_in_a_child(port):
    def count():
        with open("/proc/net/tcp") as table:
            rows = [line.split() for line in table]
        sockets = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")}
        found = 0
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                found += os.readlink(f"/proc/self/fd/{name}") in sockets
        return found

    if (pid := os.fork()) == 0:
        os._exit(count())
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@on("postgres", "redis")
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_neither_the_senders_connection_nor_the_listeners_crosses_a_fork(make, server, idle_worker):
    with closing(Proxy(server)) as proxy, closing(make(clock=None, store=proxy.url)) as web:
        web.task("other")(nothing).schedule()
        time.sleep(0.005)  # The hint is on its way for 20 ms.
        assert connections_in_a_child(urlsplit(proxy.url).port) == 0
    idle_worker(nothing)
    eventually(lambda: connections_in_a_child(server.port) == 0)  # Once its first poll is over.
