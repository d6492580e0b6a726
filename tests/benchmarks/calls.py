"""The measurements of tasks. Each runs in a process of its own: python calls.py NAME ARGUMENT..."""

import json
import logging
import os
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
from contextlib import closing

from contenders import Katalyst
from measures import resident_kib, timed

COUNT = 3000
QUEUE = f"queue_{os.getpid()}"
PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"  # As ours: equal durability.
ran, all_ran = [], threading.Event()


def body(number):
    ran.append(number)
    if len(ran) == COUNT:
        all_ran.set()


# Each contender gives a function that schedules one call, and one that drains them on one thread.


def katalyst(url):
    scheduler = Katalyst(store=url or None).scheduler
    task = scheduler.task(QUEUE)(body)
    return task.schedule, lambda: (scheduler.start(), all_ran.wait())


def floor(url):
    """Bare statements: insert; claim; delete."""
    if url.startswith("sqlite"):
        database = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        database.executescript(PRAGMAS)
        mark, serial, skip = "?", "INTEGER", ""
    else:
        import psycopg

        database = psycopg.connect(url, autocommit=True)
        mark, serial, skip = "%s", "BIGSERIAL", "FOR UPDATE SKIP LOCKED"
    database.execute(f"CREATE TABLE {QUEUE} (id {serial} PRIMARY KEY, due FLOAT, args TEXT)")
    database.execute(f"CREATE INDEX {QUEUE}_due ON {QUEUE} (due)")
    insert = f"INSERT INTO {QUEUE} (due, args) VALUES ({mark}, {mark})"
    claim = f"UPDATE {QUEUE} SET due = due + 30 WHERE id = (SELECT id FROM {QUEUE} WHERE due <= {mark} ORDER BY due LIMIT 1 {skip}) RETURNING id, args"

    def drain():
        while rows := database.execute(claim, [time.time()]).fetchall():
            body(*json.loads(rows[0][1]))
            database.execute(f"DELETE FROM {QUEUE} WHERE id = {mark}", [rows[0][0]])

    return lambda number: database.execute(insert, [time.time(), json.dumps([number])]), drain


def apscheduler(url):
    import sqlalchemy
    from apscheduler.executors.debug import DebugExecutor
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    if url.startswith("sqlite"):
        sqlalchemy.event.listen(engine, "connect", lambda own, _: own.executescript(PRAGMAS))
    store = SQLAlchemyJobStore(engine=engine, tablename=QUEUE)
    scheduler = BackgroundScheduler(
        jobstores={"default": store}, executors={"default": DebugExecutor()}, timezone="UTC"
    )
    scheduler.start(paused=True)
    return (
        lambda number: scheduler.add_job(body, args=[number], misfire_grace_time=None),
        lambda: (scheduler.resume(), all_ran.wait()),
    )


def huey(url):
    import huey

    if url.startswith("sqlite"):
        queue = huey.SqliteHuey(QUEUE, filename=url.removeprefix("sqlite:///"), results=False)
        queue.storage.conn.executescript(PRAGMAS)
    else:
        queue = huey.PostgresHuey(QUEUE, dsn=url, results=False, blocking=False)

    def drain():
        while task := queue.dequeue():
            queue.execute(task)

    return queue.task()(body), drain


def procrastinate(url):
    import procrastinate
    import psycopg

    logging.disable(logging.WARNING)
    app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(conninfo=url)).open()
    with psycopg.connect(url) as database:
        if not database.execute("SELECT to_regclass('procrastinate_jobs')").fetchone()[0]:
            app.schema_manager.apply_schema()
    task = app.task(name="body", queue=QUEUE)(body)

    def drain():
        with app.replace_connector(procrastinate.PsycopgConnector(conninfo=url)):
            app.run_worker(queues=[QUEUE], wait=False, delete_jobs="always")

    return lambda number: task.defer(number=number), drain


def calls(name, url):
    """Calls a second: scheduled one by one, then drained."""
    schedule, drain = globals()[name.lower().removesuffix("-threads")](url)
    scheduling = timed(lambda: [schedule(number) for number in range(COUNT)])
    draining = timed(drain)
    assert sorted(ran) == list(range(COUNT))
    return {"schedule": COUNT / scheduling, "drain": COUNT / draining}


def backlog(url, count):
    """The median cost of each operation, with this many other calls of the task waiting."""
    scheduler, stamps = Katalyst(store=url).scheduler, []
    task = scheduler.task(QUEUE)(lambda number: stamps.append(time.perf_counter()))
    task.schedule(0, after=86_400, key="model")
    _copy_call(url, f"default:{QUEUE}", int(count))
    before = resident_kib()
    schedule = [
        timed(lambda n=n: task.schedule(n, key=f"{n * 7919 % 1000}-due")) for n in range(1000)
    ]
    get = [timed(lambda n=n: task.get(str(n * 7919 % int(count) + 1))) for n in range(1000)]
    with scheduler:
        scheduler.handle(QUEUE).wait_for_runs(1000)
        status = [timed(scheduler.status) for _ in range(9)]
        assert scheduler.status()[0].waiting_calls == min(int(count) + 1, 100_000)
    growth = resident_kib() - before
    _copy_call(url, f"default:{QUEUE}", 0)
    return {
        "schedule, µs": statistics.median(schedule) * 1e6,
        "claim and finish, µs": statistics.median(map(float.__sub__, stamps[1:], stamps)) * 1e6,
        "get, µs": statistics.median(get) * 1e6,
        "status(), ms": statistics.median(status) * 1000,
        "memory growth, KiB": growth,
    }


def _copy_call(url, task, count):
    """Fill the store from inside, which is quicker than a million calls of schedule(). 0 empties it."""
    if url.startswith("redis"):
        import redis

        script = """local model = redis.call('HGETALL', KEYS[1] .. '\\tcall\\tmodel')
            local entry = string.sub(redis.call('ZRANGE', KEYS[1] .. '\\t0', 0, 0)[1], 1, 52)
            for n = ARGV[1], ARGV[2] do
                redis.call('HSET', KEYS[1] .. '\\tcall\\t' .. n, unpack(model))
                redis.call('HSET', KEYS[1] .. '\\tcall\\t' .. n, 'key', n)
                redis.call('ZADD', KEYS[1] .. '\\t0', 0, entry .. n)
            end"""
        with redis.Redis.from_url(url, socket_timeout=120) as client:
            for first in range(1, count, 1000):
                client.eval(script, 1, f"katalyst:{task}", first, first + 999)
            return count or client.flushall()
    statement = f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
        INSERT INTO katalyst_calls SELECT task, CAST(n AS TEXT), format, args, schedule, end_at, revision,
            due + n, phase, wake + n, token, started, extra_runs, state
        FROM katalyst_calls, numbers WHERE task = '{task}'"""
    if url.startswith("sqlite"):
        database = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        import psycopg

        database = psycopg.connect(url, autocommit=True)
    with closing(database):
        return database.execute(statement if count else "DROP TABLE katalyst_calls")


def promptness(url):
    """How late a call starts, if it was scheduled in the process that runs it, or in another."""
    late, started = [], threading.Semaphore(0)

    def note(due):
        late.append(time.time() - due)
        started.release()

    here, elsewhere = Katalyst(store=url).scheduler, Katalyst(store=url).scheduler
    tasks = [each.task(QUEUE)(note) for each in (here, elsewhere)]
    with here:
        for task, after in [(tasks[0], 0), (tasks[0], 0.01)] * 100 + [(tasks[1], 0)] * 21:
            time.sleep(0.005 if task is tasks[0] else 0.13)
            task.schedule(time.time() + after, after=after)
            started.acquire()
    return {
        "from here, median ms": statistics.median(late[:200]) * 1000,
        "from elsewhere, median ms": statistics.median(late[200:]) * 1000,
        "from elsewhere, worst ms": max(late[200:]) * 1000,
    }


def processes(url):
    """Draining 400 calls of 20 ms, with one process and with four."""
    task, rates = Katalyst(store=url).scheduler.task(QUEUE)(body), {}
    for count in (1, 4):
        for number in range(400):
            task.schedule(number)
        command = [sys.executable, __file__, "drain_slowly", url, QUEUE, str(time.time() + 3)]
        workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
        rates[count] = 400 / max(json.loads(each.communicate()[0]) for each in workers)
    return {"one, calls/s": rates[1], "four, calls/s": rates[4], "ratio": rates[4] / rates[1]}


def drain_slowly(url, name, start_at):
    scheduler, ends = Katalyst(store=url).scheduler, []
    task = scheduler.task(name)(lambda number: time.sleep(0.02) or ends.append(time.time()))
    time.sleep(float(start_at) - time.time())
    with scheduler:
        while next(task.calls(), None):
            time.sleep(0.5)
    return ends[-1] - float(start_at)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
