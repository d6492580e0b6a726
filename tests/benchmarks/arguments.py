"""Calls in bulk, with priorities and with large arguments: python arguments.py NAME ARGUMENT..."""

import json
import os
import re
import statistics
import sys
import time
from wsgiref.util import setup_testing_defaults

from calls import PRAGMAS
from contenders import Katalyst
from measures import timed

from katalyst_threads.dashboard import dashboard

QUEUE = f"queue_{os.getpid()}"
FAN_OUT = 20_000


def body(number):
    pass


def bulk(name, url):
    """Calls a second, one by one and in the contender's quickest way."""
    if name == "huey":
        import huey

        queue = huey.SqliteHuey(QUEUE, filename=url.removeprefix("sqlite:///"), results=False)
        queue.storage.conn.executescript(PRAGMAS)
        enqueue = queue.task()(body)
        together = lambda: enqueue.map(range(FAN_OUT))  # noqa: E731
    else:
        scheduler = Katalyst(store=url).scheduler
        enqueue = scheduler.task(QUEUE)(body).enqueue

        def together():
            with scheduler.bulk():
                for number in range(FAN_OUT):
                    enqueue(number)

    enqueue(0)
    count = 100 if name == "distant" else 3000
    singly, at_once = timed(lambda: [enqueue(n) for n in range(count)]), timed(together)
    return {"one by one": count / singly, "together": FAN_OUT / at_once, "20,000, s": at_once}


def priorities(url, count):
    """The median time from one call to the next, with this many waiting at five priorities."""
    scheduler, stamps, count = Katalyst(store=url).scheduler, [], int(count)
    task = scheduler.task(QUEUE)(lambda: stamps.append(time.perf_counter()))
    at_each = [task.using(priority=priority) for priority in (-10, -1, 0, 1, 10)]
    for first in range(0, count, 50_000):
        with scheduler.bulk():
            for number in range(first, min(first + 50_000, count)):
                at_each[number % 5].enqueue()
    with scheduler:
        scheduler.handle(QUEUE).wait_for_runs(1000)
    gaps = map(float.__sub__, stamps[1:1000], stamps)
    return {"claim and finish, µs": statistics.median(gaps) * 1e6}


def large(url, size):
    """What it costs to look at a task with 100 waiting calls of this size."""
    scheduler = Katalyst(store=url).scheduler
    task = scheduler.task(QUEUE)(body)
    for _ in range(100):
        task.schedule(os.urandom(int(size) // 2).hex(), after=3600)
    app = dashboard(scheduler, authorize=lambda environ: True)

    def page(query):
        setup_testing_defaults(environ := {"QUERY_STRING": query})
        return b"".join(app(environ, lambda status, headers: None)).decode()

    opened = re.search(r'href="[^"?]*\?(open=[^"#]*)', page(""))[1]
    assert "And 90 more." in page(opened)
    return {
        "status(), ms": statistics.median(timed(scheduler.status) for _ in range(21)) * 1000,
        "the page, ms": statistics.median(timed(lambda: page(opened)) for _ in range(21)) * 1000,
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
