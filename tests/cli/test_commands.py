"""The commands that inspect and steer, through each of the three command lines."""

import io
import json
import os
import socket

import pytest

from katalyst_threads import cron, fixed_rate, one_time
from katalyst_threads.stores import SQLiteStore
from support import Body, boom, eventually, nothing
from support.command_lines import django_command, everywhere

NIGHTLY = "0 0 2 * * ?"
HERE = f"{socket.gethostname()}:{os.getpid()}"


@pytest.fixture
def unavailable(tmp_path):
    return f"sqlite:///{tmp_path}/missing/jobs.db"


@pytest.fixture
def pair(make, url, clock):
    """Give a running scheduler of these jobs, and an unstarted one as a command would load."""

    def pair(*jobs):
        worker = make(*jobs, store=url).start()
        clock.advance(0)
        return worker, make(*jobs, store=url)

    return pair


@everywhere
def test_pause_resume_and_run_now_reach_the_process_that_runs_the_job(command, pair, clock):
    worker, shell = pair(
        cron("a", NIGHTLY, nothing, tags=["heavy"]),
        cron("b", NIGHTLY, nothing, tags=["heavy"]),
        cron("c", NIGHTLY, nothing),
    )
    command(shell, "pause", "--tag", "heavy")
    assert [job.state for job in worker.status()] == ["paused", "paused", "waiting"]
    assert '"a"' in command(shell, "resume", "a")
    assert [job.state for job in worker.status()] == ["waiting", "paused", "waiting"]
    command(shell, "run-now", "c")
    clock.advance(5)
    assert [job.runs for job in worker.status()] == [0, 0, 1]


@everywhere
@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("pause a", "store"),
        ("resume --tag heavy", "store"),
        ("run-now a", "store"),
        ("orphans", "store"),
        ("pause", "NAME or --tag TAG; got neither"),
        ("run-now a --tag heavy", "got both 'a' and --tag 'heavy'"),
        ("history A", "Did you mean 'a'"),
    ],
)
def test_misuse_exits_with_2_and_says_why(command, make, arguments, remedy):
    scheduler = make(cron("a", NIGHTLY, nothing, tags=["heavy"]))
    (line,) = command(scheduler, *arguments.split(), status=2).splitlines()
    assert remedy in line


@everywhere
def test_health_follows_the_process_that_runs_the_jobs(command, pair):
    worker, shell = pair(cron("a", NIGHTLY, nothing))
    assert HERE in command(shell, "health")
    (process,) = json.loads(command(shell, "health", "--local", "--json"))["processes"]
    assert (process["name"], process["jobs"]) == (HERE, ["a"])
    worker.close()
    found = json.loads(command(shell, "health", "--json", status=1))
    assert not found["ok"] and '"a"' in found["problems"][0] and found["processes"] == []
    assert "No scheduler on the host" in command(shell, "health", "--local", status=1)


def test_local_health_ignores_failing_jobs_and_other_hosts(command, pair, clock, monkeypatch):
    _, shell = pair(fixed_rate("a", 1, boom))
    clock.advance(3)
    output = command(shell, "health", status=1)
    assert 'Problem: Job "a" has failed' in output and 'Warning: Job "a" failed' in output
    assert command(shell, "health", "--local").startswith("Healthy.")
    monkeypatch.setattr(socket, "gethostname", lambda: HERE.partition(":")[0][:-1])
    command(shell, "health", "--local", status=1)


def test_health_exits_with_1_and_the_reason_where_it_cannot_see(
    command, make, unavailable, tmp_path
):
    for store, flags, reason in [
        (None, [], "Without a store"),
        (None, ["--local"], "Without a store"),
        (SQLiteStore(tmp_path / "jobs.db", poll=None), ["--local"], "poll=None"),
        (unavailable, [], "is unavailable"),
        (unavailable, ["--local"], "is unavailable"),
    ]:
        scheduler = make(cron("a", NIGHTLY, nothing), store=store)
        assert reason in command(scheduler, "health", *flags, status=1)


def test_history_keeps_a_failure_that_successes_have_pushed_out(command, pair, clock):
    script = [ValueError("early"), *[0] * 28, KeyError("late")]
    _, shell = pair(fixed_rate("a", 1, Body(clock, *script)))
    clock.advance(29)
    runs = json.loads(command(shell, "history", "a", "--json"))
    assert [run["count"] for run in runs] == [1, *range(11, 31)]
    assert "in __call__" in runs[0]["traceback"] and runs[0]["process"] == HERE
    output = command(shell, "history", "a")
    assert output.count("\n    Traceback") == 2 and output.count(" success ") == 19


@everywhere
def test_an_errors_control_characters_do_not_reach_the_terminal(command, pair, clock):
    def hostile():
        raise ValueError("\x1b[2J \x9b \x07 \u202e \r é")

    _, shell = pair(fixed_rate("a", 10, hostile))
    clock.advance(1)
    for arguments, status in [("history a", 0), ("health", 0), ("trigger a", 1)]:
        output = command(shell, *arguments.split(), status=status)
        assert r"\x1b[2J \x9b \x07 \u202e" in output and "é" in output
        assert output.replace("\n", "").isprintable()


def test_list_shows_the_state_that_the_running_process_has(command, pair, clock):
    worker, shell = pair(
        fixed_rate("busy", 100, Body(clock, 50)),
        cron("idle", NIGHTLY, nothing),
        cron("held", NIGHTLY, nothing),
    )
    worker.handle("held").pause()
    heading, *rows = command(shell, "list").splitlines()
    states = [row[heading.index("STATE") : heading.index("IN WORDS")].rstrip() for row in rows]
    assert states == [f"running in {HERE}", "waiting", "paused"]


def test_what_could_not_be_read_is_not_shown_as_fresh(command, make, unavailable):
    shell = make(cron("a", NIGHTLY, nothing), store=unavailable)
    _, row, note = command(shell, "list").splitlines()
    assert "pending (stale)" in row and "is unavailable" in note
    assert "is unavailable" in command(shell, "history", "a", "--json", status=1)


def test_list_folds_finished_jobs_once_there_are_more_than_ten(command, start, clock):
    scheduler = start(*(one_time(f"once-{n}", nothing) for n in range(10)))
    scheduler.jobs(cron("kept", NIGHTLY, nothing), cron("dropped", NIGHTLY, nothing))
    clock.advance(1)
    assert len(command(scheduler, "list").splitlines()) == 13
    scheduler.handle("dropped").cancel()
    _, row, note = command(scheduler, "list").splitlines()
    assert row.startswith("kept") and "10 completed and 1 cancelled jobs" in note
    assert len(json.loads(command(scheduler, "list", "--json"))) == 12


@everywhere
def test_orphans_lists_and_removes_what_a_rename_left(command, make, url):
    make(store=url).task("old")(nothing).schedule(after=600)
    shell = make(store=url)
    shell.task("new")(nothing).schedule(after=600)
    _, row, _, _ = command(shell, "orphans").splitlines()
    assert (row.split()[0], row.split()[-2:]) == ("old", ["1", "0"])
    command(shell, "orphans", "--remove", "new", status=2)
    assert "1 waiting call." in command(shell, "orphans", "--remove", "old")
    assert command(shell, "orphans") == "There are no orphans.\n"
    assert shell.status()[0].waiting_calls == 1


@everywhere
@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", "b"), ("--only-tags a,c", "ac"), ("--skip-tags c", "ab")],
)
def test_either_flag_of_run_replaces_the_whole_placement(command, make, url, flags, expected):
    seen = []

    def look():
        seen.extend(eventually(scheduler.processes)[0].jobs)
        scheduler.stop()

    jobs = [fixed_rate(name, 100, look, tags=[name]) for name in "abc"]
    scheduler = make(*jobs, store=url, clock=None, only_tags=["b"], skip_tags=["a"])
    command(scheduler, "run", *flags.split())
    assert set(seen) == set(expected)


def test_trigger_ignores_placement_and_does_not_announce_itself(command, make, url):
    seen = []
    job = cron("a", NIGHTLY, lambda: seen.append(shell.processes()), tags=["heavy"])
    shell = make(job, store=url, skip_tags=["heavy"])
    command(shell, "trigger", "a")
    assert seen == [()]


@pytest.mark.parametrize("arguments", ["{} list", "list {}", "pause {} a", "run {} --for 1"])
def test_djangos_options_work_before_and_after_the_verb(make, monkeypatch, arguments):
    parse = django_command(make(), monkeypatch).create_parser("manage.py", "scheduler").parse_args
    names = ("settings", "verbosity", "traceback", "skip_checks")
    given = parse(arguments.format("--settings other -v 2 --traceback --skip-checks").split())
    assert [getattr(given, name) for name in names] == ["other", 2, True, True]
    plain = parse(arguments.format("").split())
    assert [getattr(plain, name) for name in names] == [None, 1, False, False]


def test_call_command_takes_keywords_and_raises_instead_of_exiting(pair, monkeypatch):
    worker, shell = pair(cron("a", NIGHTLY, nothing, tags=["heavy"]))
    command, out = django_command(shell, monkeypatch), io.StringIO()
    from django.core.management import CommandError, call_command

    call_command(command, "pause", tag="heavy", stdout=out)
    assert json.loads(call_command(command, "list", json=True, stdout=out))[0]["state"] == "paused"
    worker.close()
    with pytest.raises(CommandError, match="No scheduler on the host") as raised:
        call_command(command, "health", local=True, stdout=out)
    assert raised.value.returncode == 1
