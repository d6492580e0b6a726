"""Many jobs on a real server that is 20 ms away. These count round trips; the benchmark has times."""

import socket
import threading
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from katalyst_threads import SchedulerStateError, current_run, fixed_rate, one_time, sleep
from katalyst_threads.stores import PostgresStore
from support import PATIENCE, eventually, needs, nothing
from support.proxy import Proxy

pytestmark = pytest.mark.slow

NETWORK = pytest.mark.parametrize("server", ["postgres", "redis"], indirect=True)


@pytest.fixture
def proxy(server):
    with closing(Proxy(server)) as proxy:
        yield proxy


@pytest.fixture
def make(proxy, make):
    return lambda *jobs, **options: make(*jobs, **{"clock": None, "store": proxy.url, **options})


def many(count, body, at=None):
    at = at or datetime.now(UTC)
    return [one_time(f"job-{number}", body, at=at, tags="all") for number in range(count)]


def leases(server):
    return [key for key, record in server.records().items() if record.get("holder")]


@NETWORK
def test_600_jobs_that_fall_due_together_share_their_round_trips(start, proxy):
    scheduler = start(*many(600, nothing))
    assert scheduler.handle(tag="all").join(PATIENCE)
    assert proxy.round_trips < 200  # One by one, they would need 2,400.
    assert [job.successes for job in scheduler.status()] == [1] * 600


@NETWORK
def test_a_close_as_500_jobs_fall_due_loses_no_tick_and_leaves_no_lease(start, server):
    ran, began = [], threading.Event()
    jobs = many(500, lambda: ran.append(current_run().name) or began.set())
    first = start(*jobs)
    assert began.wait(PATIENCE)
    assert (first.close(PATIENCE), leases(server)) == ((), [])
    assert start(*jobs).handle(tag="all").join(PATIENCE)
    assert Counter(ran) == {job.name: 1 for job in jobs}


@NETWORK
def test_300_runs_outlast_their_lease_and_keep_it(start, server, proxy, logs):
    scheduler = start(*many(300, lambda: sleep(8)), store=server.kind(proxy.url, lease=6))
    assert scheduler.handle(tag="all").join(PATIENCE)
    assert logs.at("ERROR") == []
    assert [job.successes for job in scheduler.status()] == [1] * 300


@NETWORK
def test_the_status_of_500_jobs_takes_a_few_round_trips(make, start, proxy):
    jobs = many(500, nothing)
    with start(*jobs) as scheduler:
        assert scheduler.handle(tag="all").join(PATIENCE)
    proxy.round_trips = 0
    assert [job.runs for job in make(*jobs).status()] == [1] * 500
    assert proxy.round_trips < 10  # Most of them open the connection.


@NETWORK
def test_a_connection_that_was_dropped_in_silence_is_no_outage(start, proxy, logs):
    scheduler = start(fixed_rate("job", timedelta(days=1), nothing))
    handle = scheduler.handle("job")
    assert handle.wait_for_runs(1, PATIENCE)
    proxy.drop_silently()
    handle.run_now()
    assert handle.wait_for_runs(2, PATIENCE)
    assert (logs.at("ERROR"), scheduler.health().problems) == ([], ())


@NETWORK
def test_the_urls_own_timeout_holds(make, server, proxy, monkeypatch):
    psycopg, seen = needs("psycopg"), []
    connect, set_timeout = psycopg.connect, socket.socket.settimeout
    monkeypatch.setattr(
        psycopg,
        "connect",
        lambda **given: seen.append(given["connect_timeout"]) or connect(**given),
    )
    monkeypatch.setattr(
        socket.socket,
        "settimeout",
        lambda own, value: seen.append(value) or set_timeout(own, value),
    )
    option = "connect_timeout" if server.kind is PostgresStore else "socket_connect_timeout"
    make(fixed_rate("job", 1, nothing), store=f"{proxy.url}?{option}=9").status()
    assert float(seen[0]) == 9


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE katalyst_jobs SET version = version WHERE key = 'default:held'",
        "DELETE FROM katalyst_jobs WHERE key = 'default:held'",
        "INSERT INTO katalyst_jobs VALUES ('default:new', '', '')",
    ],
)
@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_an_open_transaction_holds_up_only_the_job_whose_row_it_has(start, server, statement, logs):
    name = statement.split("default:")[1].split("'")[0]
    scheduler = start(fixed_rate("held", 0.05, nothing), store=server.url)
    assert scheduler.handle("held").wait_for_runs(1, PATIENCE)
    with server.driver.connect(server.url) as other:
        other.execute(statement)
        others = scheduler.jobs(*(fixed_rate(each, 0.05, nothing) for each in ("a", "new", "z")))
        (problem,) = eventually(lambda: scheduler.health().problems)
        assert f'Job "{name}" cannot run' in problem and "open transaction" in problem
        with pytest.raises(SchedulerStateError, match="open transaction"):
            scheduler.handle(name).pause()
        for handle in others.children:
            assert handle.names == (name,) or handle.wait_for_runs(20, PATIENCE)
        assert scheduler.health().problems == (problem,)
        eventually(lambda: logs.at("ERROR"))  # The job logs it when its own claim gives up.
        other.rollback()
    eventually(lambda: scheduler.health().ok)
    assert scheduler.handle(name).wait_for_runs(10, PATIENCE)
    assert logs.at("ERROR") == [problem]
