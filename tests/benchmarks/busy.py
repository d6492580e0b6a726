"""Tasks on a busy database. Each runs in a process of its own: python busy.py NAME ARGUMENT..."""

import json
import os
import statistics
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from contenders import Katalyst
from measures import timed

from katalyst_threads import ConcurrencyLimit

QUEUE = f"queue_{os.getpid()}"


def connect(url, autocommit=True):
    import psycopg

    return psycopg.connect(url, autocommit=autocommit)


def fill(url, count):
    """Give the task a backlog, by way of a URL that is not delayed."""
    task = Katalyst(store=url).scheduler.task(QUEUE)(lambda number: None)
    for number in range(min(count, 1000) if url.startswith("postgres") else count):
        task.schedule(number)
    if count > 1000 and url.startswith("postgres"):  # Copying is quicker.
        connect(url).execute(
            f"""INSERT INTO katalyst_calls SELECT task, key || n, format,
                    '[' || (args::json->>0)::int + 1000 * n || ']', schedule, end_at, revision || n,
                    due, phase, wake, token, started, extra_runs, state
                FROM katalyst_calls, generate_series(1, {count // 1000 - 1}) AS n
                WHERE task = 'default:{QUEUE}' ORDER BY wake, revision || n"""
        )


def rate_of(runs, seconds=3):
    """Calls a second, once the first second has passed."""
    time.sleep(1)
    before = len(runs)
    took = timed(lambda: time.sleep(seconds))
    return (len(runs) - before) / took


def distant(direct, url, threads):
    """Drain a backlog of empty calls, and then time `schedule` while that goes on."""
    scheduler, runs = Katalyst(store=url).scheduler, []
    fill(direct, 1000 if threads == "1" else 40_000 if direct.startswith("postgres") else 12_000)
    task = scheduler.task(QUEUE, threads=int(threads))(runs.append)
    with scheduler:
        rate, waits, end = rate_of(runs), [], time.monotonic() + 1
        while time.monotonic() < end:
            waits.append(timed(lambda: task.schedule(-1, after=3600)))
        assert scheduler.status()[0].waiting_calls > len(waits), "the backlog ran out"
    return {
        "calls/s": rate,
        "longest schedule, ms": max(waits) * 1000,
        "ran twice": sum(count > 1 for count in Counter(runs).values()),
    }


def backends(url):
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'katalyst-threads'"
    with connect(url) as connection:
        return [Path(f"/proc/{pid}") for (pid,) in connection.execute(query)]


def idle(direct, url, tasks, processes):
    """What idle tasks cost the server. Schedulers stand for processes, as the server cannot tell."""
    schedulers = [Katalyst(store=url).scheduler for _ in range(int(processes))]
    for scheduler in schedulers:
        for number in range(int(tasks)):
            scheduler.task(f"{QUEUE}-{number}")(print)
        scheduler.start()
    time.sleep(8)

    def cpu_ms():
        return sum(int((each / "schedstat").read_text().split()[0]) for each in pids) / 1e6

    pids = backends(direct)
    before = cpu_ms()
    time.sleep(5)
    private = [line.split() for each in pids for line in (each / "status").read_text().splitlines()]
    result = {
        "server CPU for a poll, ms": (cpu_ms() - before) / 5 / int(processes),
        "backends": len(pids),
        "their memory, MiB": sum(int(each[1]) for each in private if each[0] == "RssAnon:") / 1024,
    }
    for scheduler in schedulers:
        scheduler.close()
    return result


def buffers(url):
    time.sleep(1.5)  # A backend reports when it ends, or a second after its last report.
    query = """SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit
        FROM pg_statio_user_tables WHERE relname = 'katalyst_calls'"""
    with connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def backlog_after(url, case):
    """Drain from a backlog of 100,000 for four seconds, after something that misleads the server."""
    database, snapshot = connect(url), connect(url, autocommit=False)
    database.execute("DROP TABLE IF EXISTS katalyst_calls")
    fill(url, 1000)
    database.execute("ALTER TABLE katalyst_calls SET (autovacuum_enabled = off)")
    database.execute("DELETE FROM katalyst_calls")
    if case == "analyzed":
        database.execute("VACUUM ANALYZE katalyst_calls")
    if case == "snapshot":
        snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        fill(url, 100_000)
        database.execute(f"UPDATE katalyst_calls SET phase = 1, wake = wake + {30 * 10**6}")
        database.execute("DELETE FROM katalyst_calls")
    fill(url, 100_000)
    if case != "analyzed":
        database.execute("ANALYZE katalyst_calls")
    scheduler, runs, before = Katalyst(store=url).scheduler, [], buffers(url)
    scheduler.task(QUEUE)(runs.append)
    with scheduler:
        rate = rate_of(runs)
    return {"calls/s": rate, "buffers for a call": (buffers(url) - before) / len(runs)}


def locked(url, threads):
    """How late another task's calls start, while threads keep rescheduling a call that is locked."""
    scheduler, late, done = Katalyst(store=url).scheduler, [], threading.Event()
    held = scheduler.task(f"{QUEUE}-held")(print)
    other = scheduler.task(QUEUE)(lambda at: late.append(time.time() - at))
    held.schedule(key="locked", after=3600)

    def reschedule():
        while not done.is_set():
            try:
                held.schedule(key="locked", after=3600)
            except RuntimeError:
                continue

    with scheduler, connect(url, autocommit=False) as app:
        app.execute("SELECT FROM katalyst_calls WHERE key = 'locked' FOR UPDATE")
        for _ in range(int(threads)):
            threading.Thread(target=reschedule, daemon=True).start()
        for _ in range(10):
            time.sleep(0.2)
            other.schedule(time.time())
        scheduler.handle(QUEUE).wait_for_runs(10)
        done.set()
    return {"median, ms": statistics.median(late) * 1000, "worst, ms": max(late) * 1000}


def shared_limit(url):
    """16 schedulers under a shared limit of 1, with bodies of 50 ms."""
    schedulers, runs = [Katalyst(store=url).scheduler for _ in range(16)], []
    fill(url, 300)
    for scheduler in schedulers:
        declare = scheduler.task(QUEUE, concurrency=ConcurrencyLimit(QUEUE))
        declare(lambda number: runs.append(time.sleep(0.05)))
        scheduler.start()
    rate = rate_of(runs, 6)
    for scheduler in schedulers:
        scheduler.stop()
    return {"calls/s": rate}


def django_connections(url, max_age):
    """200 calls that each make a query through Django."""
    import django
    from django.conf import settings
    from psycopg.conninfo import conninfo_to_dict

    given = conninfo_to_dict(url)
    database = {name.upper(): given[name] for name in ("user", "password", "host", "port")}
    database |= {"ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"]}
    databases = {"default": database | {"CONN_MAX_AGE": int(max_age)}}
    settings.configure(DATABASES=databases, KATALYST_STORE=url, LOGGING_CONFIG=None)
    django.setup()
    from django.db import connection

    from katalyst_threads.django import scheduler

    pids = set()

    @scheduler.task(QUEUE)
    def query(number):
        with connection.cursor() as cursor:
            pids.add(cursor.execute("SELECT pg_backend_pid()").fetchone()[0])

    for number in range(200):
        query.schedule(number)
    with scheduler:
        seconds = timed(lambda: scheduler.handle(QUEUE).wait_for_runs(200))
    return {"calls/s": 200 / seconds, "connections": len(pids)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
