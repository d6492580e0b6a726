"""What the drain at exit needs to know of the other threads. Python has no public API for it.

When the main thread's code ends, `threading._shutdown` does three things in order. It calls the
hooks of `threading._register_atexit`, last first, two of which close and join every pool of
`concurrent.futures`. It marks the main thread as ended. And it joins the non-daemon threads.

The drain must come after those threads end, but before the pools close. So it is a hook that runs
just before the pools' hooks, and does the other two steps itself. Every use of the private names of
`threading` and `concurrent.futures` is in this module.
"""

import importlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from .._base.stacks import current_frames

_THREAD_POOLS, _PROCESS_POOLS = "concurrent.futures.thread", "concurrent.futures.process"
_POLL_SECONDS = 0.05


def call_before_pools_close(hook: Callable[[], None]) -> None:
    """Call `hook` at exit, after other libraries' hooks, which may be what ends their threads.

    If the main thread has ended already, this does nothing.
    """
    for name in (_THREAD_POOLS, _PROCESS_POOLS):
        with suppress(ImportError, RuntimeError):
            importlib.import_module(name)  # Each registers its hook when it is imported.
    hooks = getattr(threading, "_threading_atexits", None)
    if hooks is not None and not getattr(threading, "_SHUTTING_DOWN", False):
        closing_pools = [each for each in hooks if _closes_pools(each)]
        for each in closing_pools:
            hooks.remove(each)
        hooks[:0] = [*closing_pools, hook]


def close_process_pools() -> None:
    """Close the process pools, which an interrupted exit skips.

    Otherwise `multiprocessing` would wait for ever for their workers.
    """
    if close := getattr(sys.modules.get(_PROCESS_POOLS), "_python_exit", None):
        close()


@contextmanager
def main_thread_ended() -> Iterator[bool]:
    """Mark the main thread as ended, to release threads that join it. Yield whether that worked."""
    main: Any = threading.main_thread()
    if main.ident != threading.get_ident() or not main.is_alive():
        yield True
    elif lock := getattr(main, "_tstate_lock", None):  # Python 3.11 and 3.12
        lock.release()
        try:
            yield True
        finally:
            # Python is about to release this lock itself, so put a held one in its place.
            held = threading.Lock()
            held.acquire()
            main._tstate_lock = held  # noqa: SLF001
    else:
        handle = getattr(main, "_handle", None) or getattr(main, "_os_thread_handle", None)
        if set_done := getattr(handle, "_set_done", None):
            set_done()
        yield set_done is not None


class ServingThreads:
    """The non-daemon threads that keep the program going after the main thread's code has ended.

    A pool's worker never ends by itself, so it counts only for the task that it has now, as in
    `pool.submit(server.serve_forever)`. It does not count if a thread waits for that pool's
    results: that is a job, which must be cancelled, or a thread that counts by itself. The workers
    that a job starts are daemons, like the job's thread.
    """

    def __init__(self) -> None:
        self._tasks_by_pool = _tasks_by_pool()

    def exist(self) -> bool:
        """Tell whether any is left."""
        self._tasks_by_pool = [
            tasks
            for tasks in self._tasks_by_pool
            if not (all(task.done() for task in tasks) or any(map(_is_awaited, tasks)))
        ]
        return bool(self._tasks_by_pool or _outside_pools())

    def wait(self) -> None:
        """Wait until none is left."""
        while self.exist():
            if alive := [each for each in _outside_pools() if each.is_alive()]:
                # Join with a timeout: the thread may be a worker that its pool has yet to list,
                # which would never end.
                alive[0].join(1)
            else:
                time.sleep(_POLL_SECONDS)


def _closes_pools(hook: Any) -> bool:
    # Python wraps each hook: in a partial before 3.13, and then in a lambda.
    cells = getattr(hook, "__closure__", None) or ()
    wrapped = [getattr(hook, "func", hook), *(cell.cell_contents for cell in cells)]
    modules = [getattr(each, "__module__", "") for each in wrapped]
    return _THREAD_POOLS in modules or _PROCESS_POOLS in modules


def _non_daemon_threads() -> list[threading.Thread]:
    ours = (threading.main_thread(), threading.current_thread())
    return [each for each in threading.enumerate() if not each.daemon and each not in ours]


def _pool_of(thread: threading.Thread) -> object:
    """Return an object that a pool's threads share, or `None` for any other thread."""
    queues = getattr(sys.modules.get(_THREAD_POOLS), "_threads_queues", {})
    wakeups = getattr(sys.modules.get(_PROCESS_POOLS), "_threads_wakeups", {})
    return queues.get(thread, wakeups.get(thread))


def _outside_pools() -> list[threading.Thread]:
    return [each for each in _non_daemon_threads() if _pool_of(each) is None]


def _tasks_by_pool() -> list[list[Future[object]]]:
    tasks: dict[object, list[Future[object]]] = {}
    for thread in _non_daemon_threads():
        if (pool := _pool_of(thread)) is not None:
            items = _work_items(thread)
            tasks.setdefault(pool, []).extend(each.future for each in items if each is not None)
    return list(tasks.values())


def _work_items(thread: threading.Thread) -> list[Any]:
    if (pending := getattr(thread, "pending_work_items", None)) is not None:
        # Only a process pool's manager thread has this attribute.
        return list(pending.copy().values())
    top = current_frames().get(thread.ident or 0)
    return [
        frame.f_locals.get("work_item")
        for frame, _ in (traceback.walk_stack(top) if top else ())
        if frame.f_globals.get("__name__") == _THREAD_POOLS
    ]


def _is_awaited(task: Future[object]) -> bool:
    # `wait` and `as_completed` wait on the future, and `result` on its condition.
    places = (task, getattr(task, "_condition", None))
    return any(getattr(each, "_waiters", None) for each in places)
