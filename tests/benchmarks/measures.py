"""The measurements. Each runs in a process of its own: python measures.py NAME ARGUMENT..."""

import gc
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

from contenders import CONTENDERS, Katalyst

EXPRESSIONS = ["*/5 * * * *", "0 * * * *", "30 2 * * *", "0 9 * * 1-5", "0 0 1 * *"]


def nothing():
    pass


def resident_kib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1024


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def load(name):
    """200 jobs at 100 ms, evenly staggered: five seconds, after one to warm up."""
    contender, period, stamps = CONTENDERS[name](), 0.1, [[] for _ in range(200)]
    for index, mine in enumerate(stamps):
        contender.add(
            f"job-{index}",
            period,
            1 + index * period / 200,
            lambda mine=mine: mine.append(time.time()),
        )
    contender.start()
    firsts = contender.first_ticks()
    time.sleep(firsts[0] + 1 - time.time())
    began, cpu = time.time(), time.process_time()
    time.sleep(5)
    ended, cpu = time.time(), time.process_time() - cpu
    contender.close()
    # From the latest tick, since a contender may skip one. The offset allows for an early wake.
    late = sorted(
        ((stamp - first + 0.001) % period - 0.001) * 1e6
        for first, mine in zip(firsts, stamps, strict=True)
        for stamp in mine
        if began <= stamp < ended
    )
    return {
        "median lateness, µs": statistics.median(late),
        "p99 lateness, µs": late[len(late) * 99 // 100],
        "CPU per run, µs": cpu / len(late) * 1e6,
        "runs": len(late),
    }


def cron(name, kind):
    """120 successive times of each expression in Europe/Madrid, parsed beforehand, caches cold."""
    import pytz
    from croniter import croniter
    from cronsim import CronSim

    from katalyst_threads import CronExpression

    zone = (ZoneInfo if kind == "zoneinfo" else pytz.timezone)("Europe/Madrid")
    iterate = {
        "katalyst-threads": lambda text, start: CronExpression(f"0 {text}").upcoming(start),
        "cronsim": CronSim,
        "croniter": lambda text, start: croniter(text, start).all_next(datetime),
    }[name]

    def cost(text, year):
        times = iterate(text, datetime(year, 1, 1, tzinfo=UTC).astimezone(zone))
        return timed(lambda: list(islice(times, 120))) / 120 * 1e6

    for text in EXPRESSIONS:
        cost(text, 2001)  # Warms the interpreter, on other years.
    costs = {f"`{text}`, µs": cost(text, 2026) for text in EXPRESSIONS}
    return {**costs, "mean, µs": statistics.mean(costs.values())}


def stuck(name):
    """A 100 ms job beside 50 that never end, for 30 ticks."""
    contender, release, stamps = CONTENDERS[name](), threading.Event(), []
    contender.add("beat", 0.1, 1, lambda: stamps.append(time.time()))
    for index in range(50):
        contender.add(f"stuck-{index}", 3600, 0.5, release.wait)
    contender.start()
    first = contender.first_ticks()[0]
    time.sleep(first + 3 - time.time())
    served = {int((stamp - first + 0.001) / 0.1) for stamp in stamps}
    release.set()
    contender.close()
    return {"ticks missed of 30": len(set(range(30)) - served)}


def scale(name, count):
    """Idle hourly jobs."""
    contender, count = CONTENDERS[name](), int(count)
    before = resident_kib()
    register = timed(lambda: [contender.add(f"job-{n}", 3600, 3600, nothing) for n in range(count)])
    start = timed(contender.start)
    time.sleep(1 + count / 5000)
    each = (resident_kib() - before) / count
    cpu = time.process_time()
    time.sleep(3)
    cpu = time.process_time() - cpu
    return {
        "register, ms": register * 1000,
        "start, ms": start * 1000,
        "close, ms": timed(contender.close) * 1000,
        "KiB per job": each,
        "idle CPU, %": cpu / 3 * 100,
    }


def year(expression):
    """A virtual year of a job in Europe/Madrid."""
    from katalyst_threads.testing import VirtualClock

    clock = VirtualClock(datetime(2026, 1, 1, tzinfo=UTC))
    with Katalyst(clock=clock, time_zone="Europe/Madrid").scheduler as scheduler:
        scheduler.cron("job", expression)(nothing)
        seconds = timed(lambda: clock.advance(timedelta(days=365)))
        return {"seconds": seconds, "runs": scheduler.status()[0].runs}


def counted_requests():
    """Give a list that grows by one with each read or swap of records."""
    from katalyst_threads._shared.batch import Batch

    requests = []
    for name in ("_read", "_write"):
        call = getattr(Batch, name)
        setattr(Batch, name, lambda *given, call=call: requests.append(None) or call(*given))
    return requests


def store(url):
    """300 runs of a 10 ms job: from the tick to the body, plus from the body to the release's end."""
    from katalyst_threads import current_run

    requests, costs = counted_requests(), []

    def listener(run):
        costs.append((time.time() - run.scheduled_at.timestamp(), len(requests)))

    contender = Katalyst(store=url or None, listeners=[listener])
    contender.add(f"job-{os.getpid()}", 0.01, 0, current_run)
    contender.start()
    contender.scheduler.handle(f"job-{os.getpid()}").wait_for_runs(331)
    contender.close()
    return {
        "tick to release, ms": statistics.median(cost for cost, _ in costs[31:331]) * 1000,
        "requests": (costs[330][1] - costs[30][1]) / 300,
    }


def sharing(url, count):
    """What one run costs all the processes together: 20 jobs at 200 ms, for five seconds."""
    command = [sys.executable, __file__, "share", url, str(os.getpid()), str(time.time() + 3)]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(int(count))]
    parts = [json.loads(each.communicate()[0]) for each in workers]
    late = [each for part in parts for each in part["late"]]
    return {
        "median lateness, ms": statistics.median(late) * 1000,
        "requests per run": sum(part["requests"] for part in parts) / len(late),
        "CPU per run, ms": sum(part["cpu"] for part in parts) / len(late) * 1000,
        "runs": len(late),
    }


def share(url, prefix, start_at):
    from katalyst_threads import current_run

    def body():
        late.append(time.time() - current_run().scheduled_at.timestamp())

    contender, requests, late = Katalyst(store=url), counted_requests(), []
    for index in range(20):
        contender.add(f"job-{prefix}-{index}", 0.2, index / 100, body)
    contender.start()
    time.sleep(float(start_at) - time.time())
    requests.clear(), late.clear()
    cpu = time.process_time()
    time.sleep(5)
    part = {"late": late.copy(), "requests": len(requests), "cpu": time.process_time() - cpu}
    contender.close()
    return part


def page(url):
    """Loading the status page of 500 jobs that have run, in a process that runs none."""
    from katalyst_threads import fixed_rate
    from katalyst_threads.dashboard import dashboard

    jobs = [fixed_rate(f"job-{os.getpid()}-{number}", 3600, nothing) for number in range(500)]
    worker, viewer, bodies = Katalyst(store=url), Katalyst(store=url).scheduler, []
    handle, _ = worker.scheduler.jobs(*jobs), viewer.jobs(*jobs)
    worker.start()
    handle.wait_for_runs(1)
    app, request = dashboard(viewer, authorize=bool), {"REQUEST_METHOD": "GET", "PATH_INFO": "/"}
    times = [timed(lambda: bodies.extend(app(request, lambda *_: None))) for _ in range(6)]
    worker.close()
    return {
        "first, ms": times[0] * 1000,
        "later, ms": statistics.median(times[1:]) * 1000,
        "KB": len(bodies[-1]) / 1000,
    }


def replace(name):
    """Giving a running scheduler's hourly job another period, 2,000 times, until all has settled."""
    contender = CONTENDERS[name]()
    contender.add("job", 3600, 3600, nothing)
    contender.start()
    cpu = time.process_time()
    calls = [timed(lambda n=n: contender.replace("job", 3601 + n, nothing)) for n in range(2000)]
    time.sleep(0.5)
    cpu = time.process_time() - cpu
    contender.close()
    return {"median call, µs": statistics.median(calls) * 1e6, "CPU, µs": cpu / len(calls) * 1e6}


def importing():
    """Importing `Scheduler` in a new process, with its dependencies and then without them."""

    def cost(imported):
        code = f"import time{imported}; t = time.perf_counter(); from katalyst_threads import Scheduler; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code])) * 1000

    return {"all, ms": cost(""), "our own, ms": cost(", attrs, loguru, pytz")}


def herd(url, count):
    """Cron jobs that are all due in the same second, on a store that is 20 ms away."""
    from katalyst_threads import cron

    contender, starts, count = Katalyst(store=url), [], int(count)
    due = int(time.time()) + 5 + count // 500
    expression = f"{due % 60} * * * * ?"
    names = [f"job-{os.getpid()}-{number}" for number in range(count)]
    jobs = [cron(name, expression, lambda: starts.append(time.time())) for name in names]
    handle = contender.scheduler.jobs(*jobs)
    contender.start()
    handle.wait_for_runs(1, 20)
    reader = Katalyst(store=url).scheduler
    reader.jobs(*jobs)
    status = timed(reader.status)
    contender.close()
    return {
        "began within 1 s": sum(start < due + 1 for start in starts),
        "within 2 s": sum(start < due + 2 for start in starts),
        "last start, ms": (max(starts) - due) * 1000,
        "status() elsewhere, ms": status * 1000,
    }


def memory(kind):
    """Resident growth from the first tenth of the work to its end."""
    from katalyst_threads import fixed_rate, one_time
    from katalyst_threads.testing import VirtualClock

    clock, sizes = VirtualClock(), []
    with Katalyst(clock=clock).scheduler as scheduler:
        scheduler.jobs(fixed_rate("job", 1, nothing, max_execution_time=1))
        for tenth in range(10):
            if kind == "runs":
                clock.advance(100_000)
            else:
                for number in range(10_000):
                    scheduler.jobs(one_time(f"job-{tenth}-{number}", nothing)).join()
            sizes.append(resident_kib())
    return {"growth, KiB": sizes[-1] - sizes[0]}


def parallel():
    """Seconds until one job, and then two at once, have each done the same pure computation."""

    def compute():
        total = 0
        for number in range(30_000_000):
            total += number

    def run(count):
        return timed(Scheduler([one_time(str(n), compute) for n in range(count)]).run)

    from loguru import logger

    from katalyst_threads import Scheduler, one_time

    logger.remove()
    one, two = run(1), run(2)
    return {"one job, s": one, "two jobs, s": two, "ratio": two / one}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
