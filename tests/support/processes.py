"""Real processes, each ended by its own id."""

import os
import secrets
import signal
import socket
import subprocess
import textwrap
from contextlib import suppress

import pytest

from . import IS_WINDOWS, PATIENCE, eventually


def free_port():
    """Choose below the range from which any outgoing connection might take it meanwhile."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(22_000)))
            return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def state_of(pid):
    if IS_WINDOWS:
        pytest.skip("it needs ps")
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1]


def is_alive(pid):
    return state_of(pid) not in ("", "Z")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), "utf-8")
    return path


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


class Process:
    """Runs in a session of its own, with all its output in one file."""

    def __init__(self, command, log, cwd, env=None, **options):
        self.log = log
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("KATALYST_", "DJANGO_"))}
        with log.open("ab") as file:
            self.popen = subprocess.Popen(
                [str(each) for each in command],
                cwd=cwd,
                env={**clean, "PYTHONUNBUFFERED": "1", **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def until(self, condition):
        def met():
            ended = self.popen.poll() is not None
            result = condition()
            assert result or not ended, f"the process ended first:\n{self.output}"
            return result

        try:
            return eventually(met)
        except AssertionError as error:
            error.add_note(self.output)
            raise

    def expect(self, text):
        self.until(lambda: text in self.output)

    def send(self, number):
        if IS_WINDOWS:
            pytest.skip("it needs POSIX signals")
        self.popen.send_signal(number)

    def finish(self, status=0, timeout=PATIENCE):
        """Wait for the end, check the exit status, and give the output."""
        assert self.popen.wait(timeout) == status, self.output
        return self.output

    def terminate(self):
        self.send(signal.SIGTERM)
        return self.finish()

    def kill(self):
        if self.popen.returncode is None:  # Once it is reaped, the id may be another's.
            with suppress(ProcessLookupError):
                self.popen.kill() if IS_WINDOWS else os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()
