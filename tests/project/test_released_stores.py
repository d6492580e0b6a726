"""The promise about stored data, checked with the release's own code on each store."""

import json
from collections import Counter

import pytest

from support import eventually
from support.processes import lines, write
from support.released import unpack_released

# It uses only the released API, unless it is told that it is today's code.
PROGRAM = """
    import json, os, sys, time
    from datetime import UTC, datetime
    import katalyst_threads as k

    url, version, action = sys.argv[1:]
    assert hasattr(k, "Task") == (version == "today")

    def note():
        run = k.current_run()
        with open("ticks", "a") as file:
            file.write(f"{run.name} {run.scheduled_at.isoformat()} {version}\\n")

    def fail():
        raise OSError("disque plein, ñ 🕑")

    new = {"at_least_once": True, "concurrency": k.ConcurrencyLimit("one")} if version == "today" else {}
    scheduler = k.Scheduler([
        k.fixed_rate("rate", 0.02, note, **new),
        k.fixed_delay("delay", 0.02, note),
        k.cron("cron", "* * * * * ?", note, **new),
        k.one_time("once", note, at=datetime(2020, 1, 1, tzinfo=UTC)),
        k.fixed_rate("failing", 0.02, fail),
        k.fixed_rate("slow", 0.02, lambda: k.sleep(9), max_execution_time=0.01),
        k.fixed_rate("paused", 0.02, note),
    ], store=url)
    if action == "show":
        counts = "name runs successes failures timeouts skipped consecutive_failures".split()
        fields = "count scheduled_at started_at duration outcome error".split()
        print(json.dumps([
            [*(getattr(job, each) for each in counts), job.state == "paused",
             [[str(getattr(run, each)) for each in fields] for run in job.history]]
            for job in scheduler.status()
        ]))
    else:
        scheduler.handle("paused").pause()
        if version == "today":
            scheduler.task("task")(note).schedule(key="key", every=0.05)
        scheduler.run()
"""


@pytest.fixture
def run(server, spawn, tmp_path):
    environments = {"release": unpack_released(tmp_path / "release"), "today": None}
    program = write(tmp_path / "program.py", PROGRAM)
    return lambda version, action: spawn(
        program, server.url, version, action, env=environments[version]
    )


def test_the_release_and_todays_code_take_turns_and_share_a_store(run, tmp_path):
    def ticks(version=None):
        noted = [line.split() for line in lines(tmp_path / "ticks")]
        return [(name, tick) for name, tick, by in noted if version in (None, by)]

    def wait_for_more(version=None):
        before = Counter(name for name, _ in ticks(version))
        wanted = Counter(rate=25, delay=25, cron=1)
        eventually(lambda: Counter(name for name, _ in ticks(version)) - before >= wanted)

    def shown_alike():
        by_release, today = (
            json.loads(run(each, "show").finish()) for each in ("release", "today")
        )
        assert by_release == today
        return {name: rest for name, *rest in today}

    old = run("release", "run")
    wait_for_more("release")
    output = old.terminate()
    written_by_release = shown_alike()
    runs, successes, failures, *_, history = written_by_release["failing"]
    assert (successes, failures, history[-1][-1]) == (0, runs, "OSError: disque plein, ñ 🕑")
    assert written_by_release["slow"][3] > 0 and written_by_release["paused"][-2] is True

    new = run("today", "run")
    wait_for_more("today")
    old = run("release", "run")
    old.expect("Scheduler started")
    wait_for_more()
    output += new.terminate()
    wait_for_more("release")
    output += old.terminate()

    at_the_end, counts = shown_alike(), Counter(name for name, _ in ticks())
    assert len(set(ticks())) == len(ticks()) and "damaged" not in output
    assert (counts["once"], counts["paused"], counts["task"] > 0) == (1, 0, True)
    assert all(at_the_end[name][1] == counts[name] for name in ("rate", "delay", "cron", "once"))
