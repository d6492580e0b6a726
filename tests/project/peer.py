"""A user's program that test_released_stores.py runs on today's code and on a release's.

It runs the code that the test adds to NAME.asked, and adds its last line's value to NAME.answered.
It may use only what fda48e7 made public.
"""

import ast
import functools
import html
import json
import os
import re
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import katalyst_threads as k
from katalyst_threads import stores
from katalyst_threads.dashboard import dashboard
from katalyst_threads.testing import VirtualClock

NAME, VERSION, PACKAGE, URL = sys.argv[1:]
assert Path(k.__file__).parent.samefile(PACKAGE), k.__file__

# A later release may have more fields, and may word a schedule differently.
FIELDS = {
    k.JobStatus: "name state next_run_at runs successes failures timeouts skipped consecutive_failures history last_success_at failing_since process recent_failures waiting_calls failed_calls stale",
    k.RunRecord: "name count scheduled_at started_at duration outcome error process traceback key",
    k.Call: "key args state next_run_at last_run",
    k.ProcessStatus: "name started_at jobs",
    k.Health: "problems warnings",
}
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)

scheduler, clock, tasks = None, None, {}
failing, held = set(), set()
"""The names of jobs and the keys of calls whose runs raise here, and whose runs do not end yet."""


def plain(value):
    if type(value) in FIELDS:
        return {name: getattr(value, name) for name in FIELDS[type(value)].split()}
    return value.isoformat() if isinstance(value, datetime) else str(value)


def append(path, value):
    with open(path, "a") as file:
        file.write(json.dumps(value, default=plain) + "\n")


def work(*args, seconds=0, **kwargs):
    run = k.current_run()
    what = run.key or run.name
    note = {"what": what, "by": VERSION, "args": args, "tick": run.scheduled_at}
    note |= {"kwargs": kwargs, "headers": getattr(run, "headers", None)}
    append("notes", note | {"event": "start", "attempt": run.attempt, "at": time.time()})
    try:
        time.sleep(seconds)
        while what in held:
            time.sleep(0.01)
        if what in failing:
            raise OSError("disque plein, ñ 🕑")
    finally:
        append("notes", note | {"event": "end"})


def make(lease, namespace="default", hours=None, **options):
    """With `hours`, it is on a virtual clock that starts that long after `LONG_AGO`."""
    global scheduler, clock
    scheme, _, rest = URL.partition(":///")
    kind = stores.RedisStore if URL.startswith("redis") else stores.PostgresStore
    kind, address = (stores.SQLiteStore, rest) if scheme == "sqlite" else (kind, URL)
    clock = None if hours is None else VirtualClock(LONG_AGO + timedelta(hours=hours))
    store = kind(address, namespace=namespace, lease=lease, poll=0.05)
    scheduler = k.Scheduler(store=store, clock=clock, time_zone="UTC", **options)


def job(kind, name, *schedule, **options):
    scheduler.jobs(getattr(k, kind)(name, *schedule, work, **options))


def task(name, seconds=0, **options):
    tasks[name] = scheduler.task(name, **options)(functools.partial(work, seconds=seconds))


def stored():
    return {
        "jobs": {each.name: each for each in scheduler.status()},
        "calls": {call.key: call for each in tasks.values() for call in each.calls()},
    }


def page(query=""):
    setup_testing_defaults(environ := {"QUERY_STRING": html.unescape(query)})
    app = dashboard(scheduler, authorize=lambda environ: True)
    return b"".join(app(environ, lambda status, headers: None)).decode()


def all_pages():
    """Follow each link of the status page, which opens each row."""
    return "".join(map(page, set(re.findall(r'href="[^"?]*\?([^"#]*)', page()))))


def serve():
    parent, line = os.getppid(), ""
    with open(f"{NAME}.asked") as asked:
        while os.getppid() == parent:
            line += asked.readline()
            if not line.endswith("\n"):
                time.sleep(0.005)
                continue
            *statements, last = ast.parse(json.loads(line)).body
            exec(compile(ast.Module(statements, []), "asked", "exec"), globals())
            value = eval(compile(ast.Expression(last.value), "asked", "eval"), globals())
            append(f"{NAME}.answered", value)
            line = ""
    os._exit(1)  # The tests have died.


serve()
