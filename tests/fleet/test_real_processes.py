"""What only real servers, real processes and real time can show."""

import queue
import signal
import time
from contextlib import closing
from itertools import pairwise

import pytest

from katalyst_threads import fixed_rate
from katalyst_threads._scheduler.reporting import report_on
from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads.stores._sql.dialects import POSTGRESQL
from support import PATIENCE, eventually, nothing
from support.cluster import Link, keys_in
from support.processes import write
from support.proxy import Proxy
from support.released import unpack_released
from support.servers import FEW_APP_KINDS, KINDS, PASSWORD, on

NETWORK = pytest.mark.parametrize("server", ["postgres", "redis"], indirect=True)
WORKER = """
    import os, sys
    from katalyst_threads import Scheduler, fixed_rate

    job = fixed_rate("job", 3600, lambda: print("ran"), initial_delay=3600)
    exec(sys.argv[1])
    scheduler = Scheduler([job], store=store)
"""
RELEASED = """
    import sys
    from katalyst_threads import Scheduler, fixed_rate

    assert not hasattr(Scheduler, "processes")
    Scheduler([fixed_rate("job", 0.1, lambda: print("ran"))], store=sys.argv[1]).run()
"""


@pytest.fixture
def make(server, make):
    def with_store(*jobs, store=None, **options):
        return make(*jobs, clock=None, store=store or server.store(lease=0.5, poll=0.1), **options)

    return with_store


@pytest.fixture
def worker(server, script):
    return lambda rest: script(WORKER + rest, server.source(lease=0.5, poll=0.1))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack_released(tmp_path_factory.mktemp("released") / "code")


def pids(scheduler):
    return {int(each.name.rpartition(":")[2]) for each in scheduler.processes()}


def problems(scheduler):
    return report_on(supervisor_of(scheduler), in_command=True).health.problems


@NETWORK
def test_an_idle_poll_is_small_and_at_most_two_round_trips(make, server):
    def measure(count):
        """Give the most round trips and bytes of any poll, among some that read and some not."""
        jobs = [fixed_rate(f"job-{n}", 3600, nothing, initial_delay=3600) for n in range(count)]
        server.empty()
        with closing(Proxy(server, delay=0)) as proxy:
            link, marks = Link(server.kind(proxy.url, lease=0.3, poll=0.05)), []

            def mark(method, keys):
                if method == "swap":
                    marks.append((proxy.round_trips, proxy.bytes))

            with make(*jobs, store=link) as scheduler:
                records = [e.control.record for e in supervisor_of(scheduler).registry.all_live()]
                eventually(
                    lambda: all((at := e.document.last_seen) and at.value.anchor for e in records)
                )
                link.after = mark
                eventually(lambda: len(marks) > 20)
                steady = marks[5:20]
        polls = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(steady)]
        return max(trips for trips, _ in polls), max(size for _, size in polls)

    (_, size_for_one), (trips, size) = measure(1), measure(1000)
    print(f"{trips} round trips and {size} bytes, against {size_for_one} for one job")
    assert trips <= 2 and size < 1.5 * size_for_one


@on(*KINDS, *FEW_APP_KINDS)
@pytest.mark.slow
def test_a_frozen_process_comes_back_and_a_dead_one_is_cleaned_up(make, server, worker):
    process = worker("    scheduler.run()")
    watcher = make(fixed_rate("other", 3600, nothing)).start()
    web = make(fixed_rate("job", 3600, nothing, initial_delay=3600, tags="a"), skip_tags="a")
    process.until(lambda: process.pid in pids(web))
    with server.between_writes():
        process.send(signal.SIGSTOP)
    eventually(lambda: process.pid not in pids(web) and len(keys_in(server)) == 2)
    assert problems(web) == ('Job "job" is run by no live process.',)
    web.handle("job").run_now()
    process.send(signal.SIGCONT)
    eventually(lambda: process.pid in pids(web), timeout=3)
    process.expect("ran\n")
    process.kill()
    eventually(lambda: len(keys_in(server)) == 2)
    watcher.close()
    assert keys_in(server) == [] and process.output.count("ran\n") == 1


@on("sqlite", "postgres", "django-postgres", "sqlalchemy-mysql", "sqlalchemy-sqlite")
def test_a_forked_child_steers_its_parent_and_does_not_withdraw_it(worker):
    process = worker("""
    import time
    other = Scheduler(store=store)
    scheduler.start()
    while not other.processes():
        time.sleep(0.01)
    announcer = scheduler._supervisor.process().poller.heartbeat_writer
    first_id = announcer.id
    if not os.fork():
        scheduler.close()
        scheduler.handle("job").run_now()
        os._exit(0)
    os.wait()
    scheduler.handle("job").wait_for_runs(1)
    print("never withdrawn:", announcer.id == first_id)
    """)
    output = process.finish()
    assert "never withdrawn: True" in output and output.count("ran\n") == 1


@pytest.mark.parametrize("server", ["redis"], indirect=True)
def test_close_keeps_to_its_timeout_on_a_frozen_store(make, server):
    scheduler = make(fixed_rate("job", 3600, nothing, initial_delay=3600)).start()
    eventually(lambda: keys_in(server))
    with server.hung():
        began = time.monotonic()
        assert scheduler.close(0.1) == ()
        assert time.monotonic() - began < 1.5  # A request would take two seconds to fail.


def test_a_job_that_the_release_runs_counts_as_run(make, server, released, spawn, tmp_path):
    job = fixed_rate("job", 0.1, nothing, tags="a")
    with make(job) as earlier:
        earlier.handle("job").wait_for_runs(1, PATIENCE)
    web = make(job, skip_tags="a", store=server.store(lease=2)).start()
    eventually(lambda: keys_in(server))
    assert problems(web) == ('Job "job" is run by no live process.',)
    web.handle("job").run_now()
    old = spawn(write(tmp_path / "old.py", RELEASED), server.url, env=released)
    old.until(lambda: old.output.count("ran\n") >= 3)
    assert problems(web) == () and web.status()[0].state in ("waiting", "running")
    assert "ERROR" not in old.terminate()


@on("postgres", "sqlalchemy-postgres")
def test_a_role_that_may_neither_delete_nor_create_has_no_outage(make, server, logs):
    server.sql(POSTGRESQL.create_jobs()[0])
    server.sql(f"CREATE ROLE modest LOGIN PASSWORD '{PASSWORD}'")
    try:
        server.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        server.sql("GRANT SELECT, INSERT, UPDATE ON katalyst_jobs TO modest")
        store, ran = server.setting(server.url.replace("tester", "modest")), queue.SimpleQueue()
        job = fixed_rate("job", 3600, lambda: ran.put(1), tags="a")
        web = make(job, skip_tags="a", store=store)
        with make(job, store=store) as scheduler:
            ran.get(timeout=PATIENCE), web.handle("job").run_now(), ran.get(timeout=PATIENCE)
            assert scheduler.health().ok and len(web.processes()) == 1
        assert web.processes() == () and logs.at("ERROR") == logs.at("WARNING") == []
        assert not web.status()[0].stale
    finally:
        server.sql("DROP OWNED BY modest; DROP ROLE modest")
