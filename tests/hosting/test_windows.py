"""What differs on Windows. `tox -e windows` runs it there, or under Wine."""

import subprocess
import sys
from datetime import UTC, datetime
from functools import partial
from urllib.request import ProxyHandler, build_opener

import pytest

from katalyst_threads import cron, in_subprocess, one_time
from katalyst_threads._base.clock import REAL_CLOCK
from support import IS_WINDOWS, PATIENCE, eventually, needs, nothing, outcomes
from support.processes import Process, free_port, is_listening, lines, write

windows = pytest.mark.skipif(not IS_WINDOWS, reason="it is about Windows")
CTRL_C = "os.kill(0, signal.CTRL_C_EVENT)"
CTRL_BREAK = "signal.raise_signal(signal.SIGBREAK)"  # Wine does not pass the key itself on.

# A job that notes its end, and presses a key in its own console once the test says so.
JOB = """
    import os, signal, time
    from katalyst_threads import current_run

    def work():
        while not os.path.exists("press"):
            time.sleep(0.02)
        exec(os.environ["KEY"])
        while not current_run().cancelled:
            time.sleep(0.02)
        time.sleep(0.3)
        open("drained", "w").close()
"""


@pytest.fixture
def in_console(tmp_path):
    """Start Python in a console of its own, so that its Ctrl-C does not reach the tests."""
    started = []

    def in_console(*arguments, key=CTRL_C):
        command, flags = [sys.executable, *arguments], subprocess.CREATE_NEW_CONSOLE
        started.append(
            Process(command, tmp_path / "log", tmp_path, {"KEY": key}, creationflags=flags)
        )
        return started[-1]

    write(tmp_path / "job.py", JOB)
    yield in_console
    for process in started:
        process.kill()


@windows
def test_tz_names_the_default_zone(make, monkeypatch, logs):
    monkeypatch.setenv("TZ", "Europe/Madrid")
    scheduler = make(cron("job", "0 0 9 * * ?", nothing), time_zone=None).start()
    assert scheduler.status("job").next_run_at == datetime(2026, 1, 1, 8, tzinfo=UTC)
    assert logs.at("WARNING") == []


@windows
def test_a_tz_that_is_no_zone_is_a_warning(spawn):
    output = spawn("-m", "katalyst_threads", "cron", "0 0 9 * * ?", env={"TZ": "Europe/Madird"})
    assert "Set TZ to a name" in output.finish()


def test_the_monotonic_clock_has_steps_of_under_a_millisecond():
    def step():
        before = REAL_CLOCK.monotonic_us()
        while (now := REAL_CLOCK.monotonic_us()) == before:
            pass
        return now - before

    assert min(step() for _ in range(20)) < 1000


def test_a_command_prints_what_the_outputs_encoding_lacks(spawn, tmp_path):
    app = "from katalyst_threads import *; scheduler = Scheduler([fixed_rate('é 🕑', 9, print)])"
    arguments = "-m", "katalyst_threads", "list", write(tmp_path / "app.py", app)
    assert r"\U0001f551" in spawn(*arguments, env={"PYTHONIOENCODING": "cp1252"}).finish()


def test_a_cancel_ends_a_subprocess(start, tmp_path):
    code = f"import time; open({str(tmp_path / 'began')!r}, 'w').write('1'); time.sleep(600)"
    scheduler = start(one_time("job", in_subprocess(partial(exec, code))), clock=None)
    eventually(lambda: lines(tmp_path / "began"))
    assert scheduler.handle("job").cancel_and_join(PATIENCE) and outcomes(scheduler) == [
        "cancelled"
    ]


@windows
@pytest.mark.parametrize("key", [CTRL_C, CTRL_BREAK], ids=["Ctrl-C", "Ctrl-Break"])
def test_ctrl_c_drains_the_run_command(in_console, tmp_path, key):
    app = "import job, katalyst_threads as k; s = k.Scheduler([k.fixed_rate('job', 99, job.work)], store='sqlite:///jobs.db')"
    (tmp_path / "press").touch()
    process = in_console("-m", "katalyst_threads", "run", write(tmp_path / "app.py", app), key=key)
    assert "Scheduler stopped" in process.finish() and (tmp_path / "drained").exists()


@windows
def test_flask_under_waitress_runs_a_task_and_drains_at_ctrl_c(in_console, tmp_path):
    needs("waitress"), needs("flask")
    app = """
        import job
        from flask import Flask
        from katalyst_threads.flask import FlaskScheduler

        app = Flask(__name__)
        jobs = FlaskScheduler(store="sqlite:///jobs.db", keep=60)
        jobs.fixed_rate("job", 99)(job.work)
        shout = jobs.task("shout")(lambda word: word.upper())
        jobs.init_app(app)
        app.get("/")(lambda: shout.wait(shout.enqueue(word="é"), 30).result)
    """
    write(tmp_path / "app.py", app)
    server = in_console("-m", "waitress", f"--listen=127.0.0.1:{(port := free_port())}", "app:app")
    server.until(lambda: is_listening(port))
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/", timeout=PATIENCE) as page:
        assert page.read().decode() == "É"
    (tmp_path / "press").touch(), server.finish()
    assert (tmp_path / "drained").exists()
