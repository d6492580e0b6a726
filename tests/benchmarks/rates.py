"""Eight processes under one rate limit: python rates.py rate URL"""

import bisect
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from contenders import Katalyst

from katalyst_threads import RateLimit

PROCESSES, SECONDS = 8, 15


def declare(url, name, body):
    scheduler = Katalyst(store=url).scheduler
    return scheduler, scheduler.task(name, threads=4, rate_limit=RateLimit(name, 50))(body)


def work(url, name, path):
    with open(path, "a", buffering=1) as file:
        declare(url, name, lambda: file.write(f"{time.time()}\n"))[0].run(forever=True)


def rate(url):
    """The fewest and the most starts in any second, and the starts lost when a process is killed."""
    scheduler, task = declare(url, name := f"rate_{os.getpid()}", lambda: None)
    with TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "work", url, name, path := Path(folder, "starts")]
        workers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(PROCESSES)]
        try:
            while sum(name in each.jobs for each in scheduler.processes()) < PROCESSES:
                time.sleep(0.2)
            with scheduler.bulk():
                [task.enqueue() for _ in range(50 * (SECONDS + 15))]
            time.sleep(3)
            began = time.time()
            time.sleep(SECONDS), workers[0].kill(), time.sleep(5)
        finally:
            [(each.kill(), each.wait()) for each in workers]
        starts = sorted(map(float, path.read_text().split()))

    def count(since, seconds):
        return bisect.bisect(starts, since + seconds) - bisect.bisect(starts, since)

    counts = [count(began + step / 1000, 1) for step in range((SECONDS - 1) * 1000)]
    lost = 4 * 50 - count(began + SECONDS, 4)
    return {"fewest": min(counts), "most": max(counts), "lost by a death": lost}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
