"""What web servers let a program know of them. Most show themselves only on the stack."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

_LOADERS = {
    ("importlib._bootstrap", "_find_and_load"),
    ("flask.cli", "load_app"),
    ("gunicorn.util", "import_app"),
    ("uvicorn.config", "load"),
}


def modules_on_stack() -> list[str]:
    """Name the module of each call that led here."""
    return [module for module, _ in _calls_on_stack()]


def _calls_on_stack() -> list[tuple[str, str]]:
    return [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in traceback.walk_stack(None)
    ]


def _variable(module: str, function: str, name: str) -> Any:
    """Read a local variable of a call that led here. Return None if there is no such thing."""
    for frame, _ in traceback.walk_stack(None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (module, function):
            return frame.f_locals.get(name)
    return None


def in_system_checks() -> bool:
    """Tell whether Django is running a command's checks, for which it imports the URLs."""
    return "django.core.checks.registry" in modules_on_stack()


def importing_app() -> bool:
    """Tell whether a module is being imported, or a server or command is calling an app factory."""
    return not _LOADERS.isdisjoint(_calls_on_stack())


def django_command() -> str | None:
    """Name the command that Django's command line is carrying out on this thread, if any."""
    command: str | None = _variable("django.core.management", "execute", "subcommand")
    return command


def in_other_command() -> bool:
    """Tell whether this is a command of Django or Flask that does not serve, such as `shell`."""
    calls = _calls_on_stack()
    modules = [module for module, _ in calls]
    if "flask.cli" in modules:
        return not {("flask.cli", "load_app"), ("flask.cli", "run_command")}.intersection(calls)
    return "django.core.management.base" in modules and not any(
        "runserver" in each for each in modules
    )


def forking_server() -> str | None:
    """Name the server that this process belongs to, if it is one that forks workers."""
    if "gunicorn.arbiter" in sys.modules:
        return "gunicorn"
    return "uWSGI" if hasattr(sys.modules.get("uwsgi"), "worker_id") else None


def server_with_workers() -> str | None:
    """Name uvicorn, hypercorn or granian, if one of several workers is now loading the app."""
    uvicorn = _variable("uvicorn._subprocess", "subprocess_started", "config")
    if getattr(uvicorn, "workers", 1) > 1 and not uvicorn.reload:
        return "uvicorn"
    if getattr(_variable("hypercorn.asyncio.run", "asyncio_worker", "config"), "workers", 1) > 1:
        return "hypercorn"
    # A granian worker knows only its own number, so the first cannot tell.
    return "granian" if (_variable("granian.server.mp", "wrapped", "worker_id") or 1) > 1 else None


def in_master() -> bool:
    """Tell whether this process is a server's, but serves nothing: a master or a reloader."""
    if forking_server() == "uWSGI":
        return bool(sys.modules["uwsgi"].worker_id() == 0)
    modules = modules_on_stack()
    # gunicorn also loads the app with no arbiter: for --check-config, or from its config file.
    if "gunicorn.arbiter" in modules or "gunicorn.app.base" in modules:
        return "gunicorn.workers.base" not in modules
    return _in_reloader()


def _in_reloader() -> bool:
    """Tell whether this process loads the app, and then starts others that load it again."""
    plus = "django_extensions.management.commands.runserver_plus"
    if _variable(plus, "inner_run", "use_reloader"):
        return os.environ.get("WERKZEUG_RUN_MAIN") != "true"
    return bool(
        getattr(_variable("uvicorn.main", "run", "config"), "use_subprocess", False)
        or getattr(_variable("hypercorn.run", "run", "config"), "use_reloader", False)
    )


def when_uwsgi_serves(callback: Callable[[], None]) -> bool:
    """Call back in each uWSGI worker once it has its whole app. Tell whether this is uWSGI."""
    if forking_server() != "uWSGI":
        return False
    uwsgi = sys.modules["uwsgi"]
    earlier = getattr(uwsgi, "post_fork_hook", None)

    def post_fork_hook() -> None:
        if earlier:
            earlier()
        callback()

    def await_app() -> None:
        while not uwsgi.workers()[uwsgi.worker_id() - 1]["apps"]:
            time.sleep(0.02)
        callback()

    if in_master():
        uwsgi.post_fork_hook = post_fork_hook  # type: ignore[attr-defined]
    else:  # With --lazy-apps the fork is past, the app is half made, and no hook is to come.
        threading.Thread(target=await_app, name="katalyst-boot", daemon=True).start()
    return True
