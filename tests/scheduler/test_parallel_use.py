"""Many threads use one scheduler at once. Without the GIL, that finds state which it protected."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from katalyst_threads import (
    ConcurrencyLimit,
    RateLimit,
    Retry,
    current_run,
    fixed_rate,
    one_time,
    sleep,
)
from support import PATIENCE, eventually
from support.browser import get

pytestmark = pytest.mark.slow

THREADS, CALLS = 6, 60


def recurse(depth):
    return sum(recurse(depth - 1) for _ in range(2)) if depth else 1


def test_every_call_runs_once_while_others_look_and_steer(make, store, logs):
    scheduler, steps = make(clock=None, store=store, keep=60), []
    limits = {
        "rate_limit": RateLimit("rate", 5000),
        "concurrency": ConcurrencyLimit("few", 4, per_process=True),
    }

    def body(key):
        (run := current_run()).report_progress(recurse(5))
        if run.checkpoint is None:
            steps.append(key), run.save_checkpoint(1)
            raise OSError

    tasks = [
        scheduler.task(f"task-{n}", threads=4, retry=Retry(delay=0), **limits if n else {})(body)
        for n in range(2)
    ]
    doomed = scheduler.task("doomed", threads=4)(lambda: sleep(PATIENCE))

    def use(seed):
        rng = random.Random(seed)
        for number in range(CALLS):
            with scheduler.bulk():
                rng.choice(tasks).schedule(key := f"{seed}-{number}", key=key)
            doomed.cancel(doomed.enqueue())
            rng.choice(
                [
                    scheduler.health,
                    lambda: get(scheduler, "/"),
                    lambda: [list(each.calls()) for each in tasks],
                    lambda: next(scheduler.history("task-0"), None),
                    lambda: scheduler.jobs(
                        fixed_rate(f"job-{seed}", 0.1, lambda: recurse(8)), replace=True
                    ),
                    lambda: scheduler.jobs(
                        one_time(f"once-{seed}", int), replace=True
                    ).cancel_run(),
                ]
            )()

    with scheduler, ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(use, range(THREADS)))
        eventually(
            lambda: sum(scheduler.status(e.name).successes for e in tasks) == THREADS * CALLS
        )
        eventually(lambda: not list(doomed.calls()))
    assert (len(steps), set(Counter(steps).values()), logs.at("ERROR")) == (
        THREADS * CALLS,
        {1},
        [],
    )


def test_reading_the_stacks_of_busy_threads_does_not_crash(script):
    output = script("""
        import threading, time
        from katalyst_threads._base.stacks import stacks_of

        def halves(depth):
            yield recurse(depth - 1)

        def recurse(depth):
            return sum(next(halves(depth)) for _ in range(2)) if depth else 1

        threads = [threading.Thread(target=recurse, args=(40,), daemon=True) for _ in range(2)]
        [each.start() for each in threads]
        end = time.monotonic() + 2
        while time.monotonic() < end:
            stacks = stacks_of(each.ident for each in threads)
        print(stacks[0])
    """).finish()
    assert "yield recurse(depth - 1)" in output
