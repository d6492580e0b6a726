"""The script that the child process of `in_subprocess` runs.

It is run by its path and, unless the body fails, imports nothing of this package. That way it
starts quickly, and works before the parent's `sys.path` has been restored. Its arguments are the
request file, the reply file and the parent's process id. `in_subprocess.py` describes the files.
"""

import io
import multiprocessing.spawn
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path


def _die_with_parent(parent: int) -> None:
    """Arrange for this process and its process group to be killed when the parent dies.

    Standard input is a pipe that the parent never writes to, so end-of-file means that the parent
    is gone. The pipe is moved to another descriptor, and the body gets an empty standard input.
    """
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "linux":
        import fcntl

        # Have the kernel send SIGKILL when the pipe closes. Unlike the threads below, this works
        # even if the body never releases the GIL.
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)

    def die() -> None:
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def watch_pipe() -> None:
        os.read(parent_pipe, 1)
        die()

    def watch_parent() -> None:
        # If the parent has forked, the fork keeps the pipe open after the parent dies. So also
        # poll the parent's process id, which changes when this process is orphaned.
        while os.getppid() == parent:
            time.sleep(0.2)
        die()

    for watch in (watch_pipe,) if sys.platform == "win32" else (watch_pipe, watch_parent):
        threading.Thread(target=watch, daemon=True).start()


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports the parent's main script only if the pickle refers to it."""

    main_module_data: dict[str, object]

    def find_class(self, module: str, name: str) -> object:
        # In a worker that multiprocessing spawned, the main script is named `__mp_main__`.
        if module in ("__main__", "__mp_main__") and self.main_module_data:
            process = multiprocessing.current_process()
            # multiprocessing sets this private flag while it imports the main script, and has no
            # public way to do so. `Scheduler.start` checks it, so a script that lacks its
            # `if __name__ == "__main__"` guard gets an error instead of running its jobs again.
            process._inheriting = True  # type: ignore[attr-defined]  # noqa: SLF001
            multiprocessing.spawn.prepare(self.main_module_data)
            del process._inheriting  # type: ignore[attr-defined]  # noqa: SLF001
            self.main_module_data = {}
        try:
            return super().find_class(module, name)
        except (AttributeError, ImportError) as error:
            error.add_note(
                f"in_subprocess must be able to import {name} from {module}. Define it at the top "
                "level of a module on sys.path, and not under if __name__ == '__main__':"
            )
            raise


def _find_package() -> None:
    sys.path.append(str(Path(__file__).parents[2]))  # The body may have changed the path.


def _describe(error: BaseException) -> bytes:
    """Make the reply for a failure: the pickled error, its summary and its traceback."""
    _find_package()
    from katalyst_threads._base.errors import summarize
    from katalyst_threads._base.tracebacks import traceback_of

    try:
        pickled = pickle.dumps(error)
    except BaseException:
        pickled = b""
    return pickle.dumps((pickled, summarize(error), traceback_of(error)))


def _set_up_django(settings_module: str, database_names: dict[str, object]) -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = settings_module
    import django
    from django.conf import settings

    # Under a test runner the parent has switched to test databases, and so must the child.
    for alias in database_names.keys() & settings.DATABASES.keys():
        settings.DATABASES[alias]["NAME"] = database_names[alias]
    django.setup()


def _run(file: io.BytesIO) -> None:
    data = pickle.load(file)
    sys.path, sys.argv = data.pop("sys_path"), data.pop("sys_argv")
    project = data.pop("django")
    unpickler = _Unpickler(file)
    unpickler.main_module_data = data
    # `Scheduler.start` checks this flag, so importing a module that calls it starts no jobs here.
    flags = vars(multiprocessing.current_process())
    flags["katalyst_loading"] = True

    def load_and_call() -> None:
        body = unpickler.load()
        del flags["katalyst_loading"]
        result = body()
        if type(result).__name__.lower().endswith(("coroutine", "generator", "contextmanager")):
            _find_package()
            from katalyst_threads._base.validation import check_ran

            check_ran(body, result)

    try:
        if project:
            _set_up_django(*project)
    except Exception:
        # The body may not need Django, so try it anyway. If it fails too, its traceback shows both
        # errors.
        load_and_call()
    else:
        load_and_call()


def _main(request: str, reply: str, parent: str) -> None:
    _die_with_parent(int(parent))
    outcome = b""
    try:
        _run(io.BytesIO(Path(request).read_bytes()))
    except BaseException as error:
        outcome = _describe(error)
    # Write, then rename: if this process is killed meanwhile, the parent sees no partial reply.
    Path(request).write_bytes(outcome)
    os.replace(request, reply)


if __name__ == "__main__":
    _main(*sys.argv[1:])
