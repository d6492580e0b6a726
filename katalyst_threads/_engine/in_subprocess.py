"""`in_subprocess`: running a job's body in a child process, so that it can be killed.

Python cannot stop a thread from outside, so a hard time limit needs a process. Each run starts a
new interpreter on `subprocess_child.py`. A fork would be unsafe, because locks that other threads
hold would stay locked in the child. `multiprocessing.Process` would import the main script again
for every run, and cannot be started from a daemonic process.

The parent writes the pickled body to a request file, and the child answers with a reply file. An
empty reply means success, any other holds the exception, and none means that the child died.
"""

import io
import multiprocessing.spawn
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from .._base.clock import Deadline
from .._base.errors import SchedulerConfigurationError, SchedulerError, show, summarize
from .._base.validation import check_callable
from .._jobs.job import Body
from .run_context import current_run

_TERMINATE_GRACE_SECONDS = 1
_NEW_GROUP_ON_WINDOWS = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
_CHILD_SCRIPT = Path(__file__).with_name("subprocess_child.py")


class ChildTraceback(Exception):
    """The child's traceback as text. It is the `__cause__` of the re-raised exception."""


def in_subprocess(fn: Body) -> Body:
    """Wrap a job's body so that each run happens in a new process, which can be killed.

    When the run is cancelled or times out, the process gets SIGTERM, and SIGKILL a second later.
    It also ends if its parent dies. `around` and `current_run()` do not apply inside it.

    Args:
        fn: The body, which takes no arguments. It must be picklable: a function at the top level
            of a module, or a `functools.partial` of one. If it is defined in the main script, that
            script needs an `if __name__ == "__main__":` guard.

    Returns:
        A body to use in place of `fn`. It re-raises what `fn` raised, with the child's traceback as
        the cause. It raises `SchedulerError` if that exception cannot be pickled, or if the process
        dies without having been cancelled.

    Raises:
        SchedulerConfigurationError: `fn` cannot be pickled, is defined where a new process cannot
            import it, or is not a plain callable that takes no arguments. Or the program is frozen.

    Example:
        ```python
        scheduler.jobs(cron("render", "0 0 3 * * ?", in_subprocess(render), max_execution_time=600))
        ```
    """
    check_callable(fn, "in_subprocess: the body")
    _python()
    pickler = _Pickler()
    try:
        pickler.dump(fn)
    except Exception as error:
        raise SchedulerConfigurationError(
            f"in_subprocess: {show(fn)} cannot be pickled ({summarize(error)}). Use a function "
            "at a module's top level, or a functools.partial of one, and call in_subprocess(fn) "
            "after its definition, not as a decorator."
        ) from None
    for module in pickler.modules:
        if place := _out_of_reach(module):
            raise SchedulerConfigurationError(
                f"in_subprocess: {show(fn)} needs code that is defined in {place}, which a new "
                "process cannot import. Move that code to a module of its own, and import it."
            )
    return _InSubprocess(fn)


class _Pickler(pickle.Pickler):
    """A pickler that notes the modules that unpickling would import."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.modules: set[str] = set()

    def reducer_override(self, obj: object) -> Any:
        self.modules.add(str(getattr(obj, "__module__", "")))
        return NotImplemented


def _out_of_reach(module: str) -> str | None:
    """Say where a module is defined if a new process could not import it, else return `None`."""
    if module.startswith(("uwsgi_file_", "_mod_wsgi_")):
        return "a file that the server loaded by its path"
    if module != "__main__":
        return None
    main = sys.modules[module]
    if spec := getattr(main, "__spec__", None):
        # multiprocessing never re-imports a package's __main__.py, because few have an `if __name__
        # == "__main__"` guard.
        return "a __main__.py" if spec.name.rpartition(".")[2] == "__main__" else None
    is_script = os.path.isfile(getattr(main, "__file__", None) or "")
    return None if is_script else "a notebook, an interactive session or python -c"


def _python() -> str:
    """Find the interpreter. Where Python is embedded, `sys.executable` is the host program."""
    if getattr(sys, "frozen", False) or not _CHILD_SCRIPT.exists():
        raise SchedulerConfigurationError(
            "in_subprocess cannot start Python in a frozen or zipped program, such as one made by "
            "PyInstaller. Pass the function itself, or have it call subprocess.run(timeout=...)."
        )
    given = os.fsdecode(multiprocessing.spawn.get_executable() or "")
    if given and "uwsgi" not in Path(given).name.lower():
        return given
    found = Path(sys.exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
    if not found.exists():
        raise SchedulerConfigurationError(
            f"in_subprocess needs a Python interpreter, but this program is {show(given)} and "
            f"there is no {found}. Name one with multiprocessing.set_executable(path)."
        )
    return str(found)


@attrs.frozen
class _InSubprocess:
    """A body that runs its function in a new process."""

    fn: Body

    def __call__(self) -> None:
        run = current_run()
        with tempfile.TemporaryDirectory(prefix="katalyst-") as folder:
            request, reply = Path(folder, "request"), Path(folder, "reply")
            request.write_bytes(pickle.dumps(_preparation_data()) + pickle.dumps(self.fn))
            python = _python()
            # -P keeps the script's folder off sys.path, where its files could shadow other modules.
            command = [python, "-P", str(_CHILD_SCRIPT), str(request), str(reply), str(os.getpid())]
            # In a new session the child does not get the terminal's Ctrl-C, and it leads a process
            # group that `_kill` can end as a whole. The stdin pipe tells it if this process dies.
            with subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                start_new_session=True,
                creationflags=_NEW_GROUP_ON_WINDOWS,
            ) as child:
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
    """Return what the child needs to import the body: `sys.path`, `sys.argv` and the main module.

    Apart from "django", the keys are those that `multiprocessing.spawn.prepare` takes.
    """
    main = sys.modules["__main__"]
    data: dict[str, object] = {"sys_path": sys.path, "sys_argv": sys.argv, "django": _django()}
    if spec := getattr(main, "__spec__", None):
        return data | {"init_main_from_name": spec.name}
    path = getattr(main, "__file__", None)
    return data | {"init_main_from_path": path} if path else data


def _django() -> tuple[str, dict[str, object]] | None:
    """Return the settings module and the databases' names, if Django is set up from a module."""
    registry = getattr(sys.modules.get("django.apps"), "apps", None)
    if registry is None or not registry.ready:
        return None
    holder = settings = sys.modules["django.conf"].settings
    while (module := getattr(holder, "SETTINGS_MODULE", "")) is None:
        holder = holder.default_settings  # `override_settings` hides the module's name.
    if module in ("", "__main__"):
        return None
    return module, {
        alias: each["NAME"] for alias, each in settings.DATABASES.items() if "NAME" in each
    }


def _terminate(child: "subprocess.Popen[bytes]") -> None:
    """Send SIGTERM, give the child a moment to exit, then kill it."""
    child.terminate()
    deadline = Deadline(_TERMINATE_GRACE_SECONDS)  # freezegun stops the timeout of `child.wait`.
    while child.poll() is None and deadline.left():
        time.sleep(0.01)
    _kill(child)


def _kill(child: "subprocess.Popen[bytes]") -> None:
    """Kill the child and, except on Windows, every other process in its process group."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()


def _raise_if_failed(reply: bytes) -> None:
    if not reply:
        return
    pickled, summary, text = pickle.loads(reply)
    raise _unpickle_error(pickled, summary) from ChildTraceback(f"in the job's process:\n{text}")


def _unpickle_error(pickled: bytes, summary: str) -> BaseException:
    """Rebuild the child's exception, or else make a `SchedulerError` from its summary."""
    try:
        error = pickle.loads(pickled)
    except BaseException:
        error = None
    return error if issubclass(type(error), BaseException) else SchedulerError(summary)
