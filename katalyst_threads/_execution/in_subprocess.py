"""`in_subprocess`: a time limit that can kill the body. The child runs `subprocess_child`."""

import multiprocessing.spawn
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import attrs

from .._base.errors import SchedulerConfigurationError, SchedulerError, show, summarize
from .._base.validation import check_callable
from .._jobs.job import Body
from .run_context import current_run

_TERMINATE_GRACE_SECONDS = 1
_CHILD_SCRIPT = Path(__file__).with_name("subprocess_child.py")


class ChildTraceback(Exception):
    """Carries the child's traceback, as the cause of its error."""


def in_subprocess(fn: Body) -> Body:
    """Make a body that runs `fn` in a new process, which is ended on cancellation or timeout.

    `fn` must be picklable: a function at a module's top level, or a `functools.partial` of one.
    The process also ends when its parent dies. `around` and `current_run()` do not reach into it.
    """
    check_callable(fn, "in_subprocess: the body")
    try:
        pickle.dumps(fn)
    except Exception as error:
        raise SchedulerConfigurationError(
            f"in_subprocess: {show(fn)} cannot be pickled ({summarize(error)}). Use a function "
            "at a module's top level, or a functools.partial of one, and call in_subprocess(fn) "
            "after its definition, not as a decorator."
        ) from None
    return _InSubprocess(fn)


@attrs.frozen
class _InSubprocess:
    fn: Body

    def __call__(self) -> None:
        run = current_run()
        with tempfile.TemporaryDirectory(prefix="katalyst-") as folder:
            request, reply = Path(folder, "request"), Path(folder, "reply")
            request.write_bytes(pickle.dumps(_preparation_data()) + pickle.dumps(self.fn))
            python = multiprocessing.spawn.get_executable()
            command = [python, "-P", str(_CHILD_SCRIPT), str(request), str(reply), str(os.getpid())]
            # Its own session keeps Ctrl-C away, and lets its own children be ended with it.
            with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child:
                try:
                    with run.on_cancel(lambda: _terminate(child)):
                        child.wait()
                finally:
                    _kill(child)
            if reply.exists():
                return _raise_if_failed(reply.read_bytes())
        run.raise_if_cancelled()
        raise SchedulerError(f"The job's process ended with status {child.returncode}, in mid-run.")


def _preparation_data() -> dict[str, object]:
    """Say how to find what a pickle names, in the terms of `multiprocessing.spawn.prepare`."""
    main = sys.modules["__main__"]
    data: dict[str, object] = {"sys_path": sys.path, "sys_argv": sys.argv}
    if spec := getattr(main, "__spec__", None):
        return data | {"init_main_from_name": spec.name}
    path = getattr(main, "__file__", None)
    return data | {"init_main_from_path": path} if path else data


def _terminate(child: "subprocess.Popen[bytes]") -> None:
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_TERMINATE_GRACE_SECONDS)
    _kill(child)


def _kill(child: "subprocess.Popen[bytes]") -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()


def _raise_if_failed(reply: bytes) -> None:
    if not reply:
        return
    pickled, text = pickle.loads(reply)
    raise _unpickle_error(pickled, text) from ChildTraceback(f"in the job's process:\n{text}")


def _unpickle_error(pickled: bytes, text: str) -> BaseException:
    with suppress(Exception):
        if isinstance(error := pickle.loads(pickled), BaseException):
            return error
    return SchedulerError(text.splitlines()[-1])
