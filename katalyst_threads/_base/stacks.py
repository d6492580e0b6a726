"""Showing where other threads are, to explain a job that is stuck."""

import gc
import operator
import re
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from traceback import FrameSummary
from types import FrameType
from typing import Any

_LIBRARY_PATHS = (
    threading.__file__,
    *(str(Path(__file__).parents[1] / e) for e in ("_", "testing")),
)
_MOST_FRAMES = 40
_THREAD = re.compile(r"^Thread (0x\w+).*\n((?:  .*\n)*)", re.MULTILINE)
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def stacks_of(thread_ids: Iterable[int | None]) -> list[str]:
    """Return each thread's stack as text, which is empty for a thread that has ended."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        stacks = _stacks_without_the_gil()
        return [_as_text(stacks[each]) if each in stacks else "" for each in thread_ids]
    frames = current_frames()
    try:
        return [
            _as_text(traceback.extract_stack(frames[each], _MOST_FRAMES)) if each in frames else ""
            for each in thread_ids
        ]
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


def _stacks_without_the_gil() -> dict[int, list[FrameSummary]]:
    """Reading the frames of a thread that is running would crash. `faulthandler` stops them all.

    It describes the calling thread and the 100 that were started last.
    """
    import faulthandler
    import tempfile

    with suppress(OSError), tempfile.TemporaryFile() as file:
        faulthandler.dump_traceback(file)
        file.seek(0)
        text = file.read().decode(errors="replace")
        stacks = {
            int(thread, 16): [
                FrameSummary(path, int(line), name) for path, line, name in _FRAME.findall(frames)
            ][_MOST_FRAMES - 1 :: -1]
            for thread, frames in _THREAD.findall(text)
        }
        return stacks | {threading.get_ident(): traceback.extract_stack(limit=_MOST_FRAMES)}
    return {}


def _as_text(stack: list[FrameSummary]) -> str:
    """Format a stack, starting at the user's outermost frame if it has any user code."""
    users = list(dropwhile(lambda each: each.filename.startswith(_LIBRARY_PATHS), stack))
    # Drop this module's frames, which appear when a thread reads its own stack.
    while users[1:] and users[-1].filename == __file__:
        users.pop()
    return "".join(traceback.format_list(users or stack)).rstrip()
