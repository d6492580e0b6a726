"""What `keep` costs. Each runs in a process of its own: python keeping.py NAME ARGUMENT..."""

import json
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice

from contenders import Katalyst
from measures import resident_kib, timed

from katalyst_threads.stores._calls import FAILED, SUCCEEDED, Finish, Take
from katalyst_threads.stores._runs import RunFilter, RunRow
from katalyst_threads.stores._store import backend_of

QUEUE = f"queue_{os.getpid()}"
KEY, DAY = f"default:{QUEUE}", 86_400


def fill(scheduler, task, count):
    for first in range(0, count, 50_000):
        with scheduler.bulk():
            for number in range(first, min(first + 50_000, count)):
                task.schedule(number, key=number)


def keep(url):
    """Calls a second on one thread, without `keep` and with it, in turns. Closing is included."""
    rates = {None: [], DAY: []}
    for number, duration in enumerate([None, DAY] * 5):
        scheduler = Katalyst(store=url).scheduler
        fill(scheduler, scheduler.task(f"{QUEUE}-{number}", keep=duration)(abs), 4000)
        handle = scheduler.handle(f"{QUEUE}-{number}")
        took = timed(lambda s=scheduler, h=handle: (s.start(), h.wait_for_runs(4000), s.close()))
        rates[duration].append(4000 / took)
    without, kept = map(statistics.median, rates.values())
    return {"without": without, "with keep": kept, "ratio": kept / without}


def connect(scheduler):
    return closing(backend_of(scheduler._supervisor.settings.store).connect())


def kept(url, count):
    """Median costs in µs, beside this many kept calls and history entries, which are written directly."""
    scheduler, stamps, count = Katalyst(store=url).scheduler, [], int(count)
    task = scheduler.task(QUEUE, keep=DAY)(lambda number: stamps.append(time.perf_counter()))
    fill(scheduler, task, count)
    now, details = time.time_ns() // 1000, '{"format":1,"number":1,"scheduled":1,"duration":1}'
    state = '{"last_run":null,"args":[1],"result":1}'
    with connect(scheduler) as connection:
        for first in range(0, count, 1000):
            (rows,) = connection.call_table.advance(
                [], [Take(KEY, str(first), now, now + 10**9, 1000)]
            )[1]
            until = now + DAY * 10**6
            ends = [
                Finish(KEY, e.key, e.token, until, now, e.revision, 0, SUCCEEDED, until, 0, state)
                for e in rows
            ]
            connection.call_table.advance(ends, [])
            outcomes = {n: "failure" if n < 100 else "success" for n in range(first, first + 1000)}
            entries = [
                RunRow(KEY, now - count + n, f"{n:016x}", str(n), e, details)
                for n, e in outcomes.items()
            ]
            connection.run_table.add(entries)
    middle = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=now - count // 2)

    def median(function):
        return (
            statistics.median(timed(lambda n=n: function(n * 7919 % count)) for n in range(200))
            * 1e6
        )

    def first_page(**filters):
        assert list(islice(scheduler.history(QUEUE, **filters), 20))

    result = {
        "get": median(lambda n: task.get(n).result),
        "history": median(lambda n: first_page()),
        "by key": median(lambda n: first_page(key=n)),
        "by outcome": median(lambda n: first_page(outcome="failure")),
        "by time": median(
            lambda n: first_page(since=middle - timedelta(seconds=0.0001), until=middle)
        ),
    }
    for number in range(1000):
        task.enqueue(number)
    with scheduler:
        scheduler.handle(QUEUE).wait_for_runs(1000)
    return {
        "claim and finish": statistics.median(map(float.__sub__, stamps[1:], stamps)) * 1e6
    } | result


def pruning(url):
    """Eight threads drain for 20 s with a `keep` of 2 s. What is past that at the end, and memory."""
    scheduler, runs, slowest = Katalyst(store=url).scheduler, [0], [0]
    task = scheduler.task(QUEUE, keep=2, threads=8)(lambda number: runs.__setitem__(0, runs[0] + 1))
    fill(scheduler, task, 250_000)
    with scheduler, connect(scheduler) as connection:
        time.sleep(8)
        before, end = resident_kib(), time.monotonic() + 12
        while time.monotonic() < end:
            slowest.append(timed(lambda: task.schedule(0, after=DAY))), time.sleep(0.05)
        now, growth = time.time_ns() // 1000, resident_kib() - before
        ((first_kept, _),) = connection.call_table.first_kept([KEY])
        old = connection.run_table.page(RunFilter(KEY, 0, (now - 2 * 10**6, "")), 100_000)
        assert scheduler.status()[0].waiting_calls > len(slowest), "the backlog ran out"
    return {
        "calls/s": runs[0] / 20,
        "calls overdue, s": max(now - first_kept, 0) / 1e6,
        "history overdue, s": (now - old[-1].started) / 1e6 - 2 if old else 0,
        "longest schedule, ms": max(slowest) * 1000,
        "memory growth, KiB": growth,
    }


def repair(url):
    """Seconds to retry and then to remove 100,000 failed calls, and another task's worst lateness."""
    scheduler, late = Katalyst(store=url).scheduler, []
    task = scheduler.task(QUEUE, start_paused=True)(abs)
    other = scheduler.task(f"{QUEUE}-other")(lambda due: late.append(time.time() - due))

    def fail_all():
        now = time.time_ns() // 1000 + 10**6
        with connect(scheduler) as connection:
            advance = connection.call_table.advance
            while rows := advance([], [Take(KEY, "token", now, now + 10**9, 1000)])[1][0]:
                ends = [
                    Finish(
                        KEY,
                        e.key,
                        e.token,
                        now + 10**9,
                        now,
                        e.revision,
                        0,
                        FAILED,
                        now + DAY * 10**6,
                    )
                    for e in rows
                ]
                advance(ends, [])

    fill(scheduler, task, 100_000), scheduler.start()
    result = {}
    for name in ("retry_failed", "remove_failed"):
        fail_all()
        with ThreadPoolExecutor(1) as pool:
            began, done = time.perf_counter(), pool.submit(getattr(task, name))
            while not done.done():
                other.enqueue(time.time()), time.sleep(0.02)
        assert done.result() == 100_000
        result[f"{name}, s"] = time.perf_counter() - began
    return result | {"another task's worst lateness, ms": max(late) * 1000}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
