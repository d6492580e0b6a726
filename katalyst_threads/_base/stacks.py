"""Showing where other threads are, to explain a job that is stuck."""

import gc
import operator
import sys
import threading
import traceback
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path
from types import FrameType
from typing import Any

_LIBRARY_PATHS = (
    threading.__file__,
    *(str(Path(__file__).parents[1] / e) for e in ("_", "testing")),
)
_MOST_FRAMES = 40


def stacks_of(thread_ids: Iterable[int | None]) -> list[str]:
    """Return each thread's stack as text, which is empty for a thread that has ended."""
    frames = current_frames()
    try:
        return [_stack_of(frames[each]) if each in frames else "" for each in thread_ids]
    finally:
        frames.clear()  # The dict refers to this frame, a cycle that would keep locals alive.


def current_frames() -> dict[int, FrameType]:
    """Call `sys._current_frames`, with the garbage collector off.

    On Python 3.11 that call holds the lock on the list of threads. A collection inside it can run
    Python code and give up the GIL, and the process deadlocks if a thread then starts or ends.
    """
    steps: list[Any] = [gc.isenabled, gc.disable, sys._current_frames]  # noqa: SLF001, TID251
    # One call into C, so that no other thread can turn the collector back on in between.
    results: list[Any] = list(map(operator.call, steps))
    if results[0]:
        gc.enable()
    frames: dict[int, FrameType] = results[-1]
    return frames


def _stack_of(frame: FrameType) -> str:
    """Format a stack, starting at the user's outermost frame if it has any user code."""
    stack = traceback.extract_stack(frame, _MOST_FRAMES)
    users = list(dropwhile(lambda each: each.filename.startswith(_LIBRARY_PATHS), stack))
    # Drop this module's frames, which appear when a thread reads its own stack.
    while users[1:] and users[-1].filename == __file__:
        users.pop()
    return "".join(traceback.format_list(users or stack)).rstrip()
