import json
import sys

import pytest

from katalyst_threads._cli import main
from support.processes import write

APP = """
    from datetime import UTC, datetime
    from katalyst_threads import Scheduler
    from katalyst_threads.testing import VirtualClock

    clock = VirtualClock(datetime(2026, 1, 1, tzinfo=UTC))
    scheduler = Scheduler(store="sqlite:///jobs.db", time_zone="Asia/Tokyo", clock=clock)
    idle = scheduler.task("idle")(print)

    @scheduler.task("remind")
    def remind(password):
        raise ValueError("no such\\nuser")

    @scheduler.cron("nightly", "0 0 2 * * ?")
    def nightly():
        remind.schedule("hunter2", after=60, key="from a job")

    if __name__ == "filling":
        with scheduler:
            remind.schedule("hunter2", key="bad")
            remind.schedule("hunter2", cron="0 0 12 * * ?", key="two\\nlines")
            clock.advance(0)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    exec(write(tmp_path / "task_app.py", APP).read_text(), {"__name__": "filling"})

    def command(action, *arguments, status=0):
        try:
            assert main([action, "task_app.py", *arguments]) == status
        except SystemExit as exit:
            assert exit.code == status
        output = "".join(capsys.readouterr())
        assert "hunter2" not in output
        return output

    yield command
    sys.modules.pop("task_app", None)


def test_calls_gives_one_line_for_each_call_in_the_tasks_zone(command):
    heading, waiting, failed = command("calls", "remind").splitlines()
    assert heading.split()[:3] == ["KEY", "STATE", "SCHEDULE"]
    assert waiting.startswith(r"'two\nlines'  waiting") and "2026-01-01 12:00:00 JST" in waiting
    assert failed.startswith("bad") and "failure: ValueError: no such" in failed
    assert "lines" not in command("calls", "remind", "--failed")
    assert command("calls", "idle", "--failed") == 'Task "idle" has no failed calls.\n'


def test_calls_as_json(command):
    waiting, failed = json.loads(command("calls", "remind", "--json"))
    assert list(waiting) == [
        "key",
        "schedule",
        "state",
        "next_run_at",
        "last_run",
        "priority",
        "created_at",
        "attempts",
        "progress",
        "function",
    ]
    assert waiting["next_run_at"] == "2026-01-01T03:00:00+00:00"
    assert "in remind" in failed["last_run"]["traceback"]
    assert json.loads(command("calls", "idle", "--json")) == []


def test_what_is_no_task_is_misuse_and_so_is_triggering_a_task(command):
    assert "is no task" in command("calls", "nightly", status=2)
    assert "remind" in command("calls", "remnd", status=2)
    assert "Use `calls`" in command("trigger", "remind", status=2)


def test_list_shows_a_tasks_next_call_and_a_triggered_job_can_add_one(command):
    assert "12:00:00 JST" in command("list").splitlines()[2]
    command("trigger", "nightly")
    remind = json.loads(command("list", "--json"))[1]
    assert (remind["waiting_calls"], remind["failed_calls"]) == (2, 1)
    assert remind["next_run_at"] == "2026-01-01T00:01:00+00:00"
