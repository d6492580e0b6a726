"""Tasks in real time and real processes, on each store."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from katalyst_threads.stores._store import backend_of
from support import PATIENCE, eventually, nothing
from support.processes import lines

pytestmark = pytest.mark.slow

CALLS, THREADS = 10_000, 2

WORKER = f"""
    import os, sys, time
    from katalyst_threads import Scheduler, stores

    store = getattr(stores, sys.argv[1])(sys.argv[2], lease=3, poll=0.1)
    scheduler = Scheduler(store=store)
    log = os.open(f"{{os.getpid()}}.runs", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    @scheduler.task("task", threads={THREADS})
    def task(number):
        os.write(log, b"%d\\n" % number)
        time.sleep(0.0005)

    @scheduler.fixed_rate("notices an outage", 0.2)
    def beat():
        pass

    scheduler.run()
"""


def test_all_calls_run_and_only_those_in_flight_at_a_fault_run_twice(
    make, server, script, tmp_path
):
    web = make(clock=None, store=server.store())
    task = web.task("task")(lambda number: None)

    def launch():
        return script(WORKER, server.kind.__name__, getattr(server, "path", server.url))

    def runs():
        return [int(line) for path in tmp_path.glob("*.runs") for line in lines(path)]

    workers, faults, in_flight = [launch(), launch()], ("kill", "restart", "kill", "kill"), 0
    for wave, fault in enumerate(faults):
        web.handle("task").pause()  # So that the fault comes while the workers are busy.
        for number in range(wave, CALLS, len(faults)):
            task.schedule(number)
        (victim := workers[0]).expect("Scheduler started")
        enough = len(runs()) + 300
        web.handle("task").resume()
        victim.until(lambda enough=enough: len(runs()) >= enough)
        if fault == "kill":
            workers.pop(0).kill(), workers.append(launch())
        else:
            with server.stopped():
                victim.expect("unavailable")
        # An outage can catch a thread twice: as it begins, and with a claim that it has delayed.
        in_flight += THREADS * (1 if fault == "kill" else 2 * len(workers))
    eventually(lambda: next(task.calls(), None) is None, timeout=4 * PATIENCE)
    counts = Counter(runs())
    assert sorted(counts) == list(range(CALLS))
    assert counts.total() - CALLS <= in_flight


def test_many_threads_and_tasks_share_a_few_connections(make, server, monkeypatch):
    store, opened, most = server.store(poll=0.01), set(), []
    backend = backend_of(store)
    connect = backend.connect

    def counting():
        opened.add(connection := connect())
        most.append(len(opened))
        close = connection.close
        connection.close = lambda: (close(), opened.discard(connection))
        return connection

    monkeypatch.setattr(backend, "connect", counting)
    scheduler, done = make(clock=None, store=store).start(), threading.Semaphore(0)
    tasks = [scheduler.task(str(number), threads=4)(lambda: done.release()) for number in range(5)]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda task: (task.get(task.schedule()), scheduler.status()), tasks * 40))
    assert all(done.acquire(timeout=PATIENCE) for _ in range(200))
    scheduler.close()
    assert (max(most) <= (5 + backend.has_hints if backend.has_clock else 3), opened) == (
        True,
        set(),
    )


def test_a_pause_from_elsewhere_and_its_end_come_with_the_poll(make, server):
    web, worker = (make(clock=None, store=server.store(poll=0.02)) for _ in range(2))
    task, ran = web.task("task")(nothing), threading.Event()
    worker.task("task")(ran.set), web.handle("task").pause(), task.schedule(), worker.start()
    assert not ran.wait(0.2)
    web.handle("task").resume()
    assert ran.wait(PATIENCE)


@pytest.mark.parametrize("started", [False, True])
def test_no_connection_crosses_a_fork(server, script, started):
    program = """
        import os, sys
        from katalyst_threads import Scheduler, stores
        from katalyst_threads.stores._store import backend_of

        store = getattr(stores, sys.argv[1])(sys.argv[2])
        backend, scheduler, openers = backend_of(store), Scheduler(store=store), []
        connect = backend.connect
        backend.connect = lambda: (openers.append(os.getpid()), connect())[1]
        task = scheduler.task("task")(lambda: None)
        if sys.argv[3] == "True":
            scheduler.start()
        task.schedule(key="before", after=3600)
        child = os.fork()
        for number in range(100):
            key = task.schedule(key=f"{child}-{number}", after=3600)
            assert task.get(key).key == key
        assert os.getpid() in openers
        if child:
            assert os.waitpid(child, 0)[1] == 0
            print(len(list(task.calls())), "calls")
    """
    where = getattr(server, "path", server.url)
    output = script(program, server.kind.__name__, where, started).finish()
    assert "201 calls" in output and "unavailable" not in output
