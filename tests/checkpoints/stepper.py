"""The process of test_exactly_once.py: it inserts 2,000 rows, and brings the planned faults on itself."""

import json
import os
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from katalyst_threads import Retry, Scheduler, current_run, one_time
from katalyst_threads._checkpoints import run_checkpoint
from support.shop import Shop

framework, url, kind, fence = sys.argv[1:]
plan, ROWS = json.loads(Path("plan").read_text()), 2000
shop = Shop(framework, url)
scheduler = Scheduler(store=shop.store(lease=1.5, poll=0.1), around=[shop.connected], keep=600)

if fence == "without":  # Every run has the same id, and none waits for another's transaction.
    swap = run_checkpoint.CheckpointRow.swap
    run_checkpoint.secrets = type("Same", (), {"token_hex": lambda size: "0" * 16})
    run_checkpoint.CheckpointRow.swap = lambda *arguments: swap(*arguments) or True


def reach(point, number=ROWS):
    for index, (at, least, fault) in enumerate(plan):
        if at == point and number >= least and not os.path.exists(f"fault-{index}"):
            Path(f"fault-{index}").write_text(str(os.getpid()))
            if fault == "SIGTERM":
                os.kill(os.getpid(), signal.SIGTERM)
            elif fault != "restart":
                signal.raise_signal(
                    signal.Signals[fault]
                )  # After os.kill, this thread could go on.
            return


def body():
    run = current_run()
    reach("before the first read", ROWS * os.path.exists("begun"))
    for number in range((run.checkpoint or 0) + 1, ROWS + 1):
        with shop.transaction() as session:
            shop.insert(session, number), reach("inside a step", number)
            run.save_checkpoint(number, session=session), reach("before the commit", number)
        Path("begun").touch()
    reach("after the last")


options = {"retry": Retry(attempts=1000, delay=0.1, factor=1), "at_least_once": True}
if kind == "job":
    at = datetime(2020, 1, 1, tzinfo=UTC)
    scheduler.jobs(one_time("work", body, at=at, max_lateness=None, **options))
else:
    task = scheduler.task("work", **options)(body)
    if not os.path.exists("scheduled"):
        task.schedule(key="key", once=True), Path("scheduled").touch()
scheduler.run(forever=True)
