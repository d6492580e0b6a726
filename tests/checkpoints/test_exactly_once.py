"""Steps that commit with their checkpoints happen once, whatever befalls real processes."""

import json
import random
import signal
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

import pytest

from katalyst_threads import one_time
from support import START, eventually, nothing
from support.processes import state_of
from support.servers import APP_KINDS, on
from support.shop import Shop, empty_steps, steps_in

pytestmark = pytest.mark.slow

ROWS, FREEZE = list(range(1, 2001)), 3


@pytest.fixture
def suffer(server, spawn, make, tmp_path):
    """Keep two processes alive until the work has succeeded and the plan's faults are over."""

    def suffer(kind, plan, fence="with"):
        empty_steps(server), (tmp_path / "plan").write_text(json.dumps(plan))
        command = (
            Path(__file__).with_name("stepper.py"),
            server.framework,
            server.url,
            kind,
            fence,
        )
        observer = make(clock=None, store=Shop(server.framework, server.url).store())
        job = one_time("work", nothing, at=START.replace(year=2020))
        observer.jobs(job) if kind == "job" else observer.task("work")(nothing)
        processes, thaw_at = [spawn(*command), spawn(*command)], {}
        restarts = [tmp_path / f"fault-{n}" for n, each in enumerate(plan) if each[2] == "restart"]

        def is_done():
            for index, process in enumerate(processes):
                if process.popen.poll() is not None:
                    processes[index] = spawn(*command)
                elif state_of(process.pid) == "T":
                    thaw_at.setdefault(process, time.monotonic() + FREEZE)
            for process in [each for each, at in thaw_at.items() if at < time.monotonic()]:
                del thaw_at[process]
                process.send(signal.SIGCONT)
            if restarts and restarts[0].exists() and not thaw_at:
                with suppress(sqlite3.OperationalError), server.stopped():  # It may be locked.
                    restarts.pop(0), time.sleep(0.3)
            time.sleep(0.1)
            return not thaw_at and observer.status()[0].successes

        eventually(is_done, timeout=240)
        assert len(list(tmp_path.glob("fault-*"))) == len(plan)
        for process in processes:
            process.send(signal.SIGTERM), process.popen.wait(30)
        return steps_in(server)

    return suffer


@on(*APP_KINDS)
@pytest.mark.parametrize("kind", ["job", "call"])
def test_each_row_is_there_exactly_once(suffer, kind, request):
    rng, signals = random.Random(request.node.name), ["SIGKILL", "SIGTERM", "SIGSTOP"]
    points = ["inside a step", "before the commit"]
    in_steps = [(rng.choice(points), each) for each in (*signals, "restart")]
    in_steps.append(("before the commit", "SIGSTOP")), rng.shuffle(in_steps)
    plan = [
        (point, 350 * index + rng.randrange(50, 300), fault)
        for index, (point, fault) in enumerate(in_steps)
    ]
    plan += [(each, 1, rng.choice(signals)) for each in ("before the first read", "after the last")]
    assert suffer(kind, plan) == ROWS


@on("django-postgres")
def test_without_the_fence_a_row_is_there_twice(suffer):
    rows = suffer("call", [("before the commit", 1900, "SIGSTOP")], fence="without")
    assert rows.count(1900) == 2
