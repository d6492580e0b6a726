"""What many tests share."""

import os
import sys
import threading
import time
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import pytest

from katalyst_threads import sleep

IS_WINDOWS = sys.platform == "win32"
posix = pytest.mark.skipif(IS_WINDOWS, reason="it needs POSIX")

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
EXAMPLES = ROOT / "docs" / "examples"
START = datetime(2026, 1, 1, tzinfo=UTC)
PATIENCE = 30
"""Real seconds after which a wait counts as a hang. No test comes near it."""


def nothing():
    pass


def boom():
    raise ValueError("boom")


class Body:
    """Notes when each run starts, in virtual seconds, then plays that run's part of a script.

    A part is a time to sleep or an error to raise. After the script every run returns at once.
    """

    def __init__(self, clock, *script):
        self.clock, self.script = clock, list(script)
        self.starts, self.walls = [], []

    def __call__(self):
        self.starts.append(self.clock.monotonic())
        self.walls.append(self.clock.now())
        part = self.script.pop(0) if self.script else 0
        if isinstance(part, BaseException):
            raise part
        if part:
            sleep(part)


class Gate:
    """A body that blocks, deaf to cancellation, until the test opens it."""

    def __init__(self):
        self.entered, self._opened = threading.Event(), threading.Event()

    def __call__(self):
        self.entered.set()
        self._opened.wait(PATIENCE)

    def reached(self):
        assert self.entered.wait(PATIENCE)

    def open(self):
        self._opened.set()


def outcomes(scheduler, index=0):
    return [run.outcome for run in scheduler.status()[index].history]


def eventually(condition, timeout=PATIENCE):
    """Poll for what no event announces, such as a line in another process's file."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def missing(what):
    """Skip on a user's machine, and fail in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI must have it")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def needs(module):
    try:
        return import_module(module)
    except ImportError:
        return missing(module)
