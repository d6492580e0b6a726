"""What gunicorn, uWSGI and uvicorn let a program know of them."""

import sys
import threading
import time
import traceback
from collections.abc import Callable

_LOADERS = {
    ("importlib._bootstrap", "_find_and_load"),
    ("flask.cli", "load_app"),
    ("gunicorn.util", "import_app"),
    ("uvicorn.config", "load"),
}


def modules_on_stack() -> list[str]:
    """Name the module of each call that led here."""
    return [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]


def _calls_on_stack() -> list[tuple[str, str]]:
    return [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in traceback.walk_stack(None)
    ]


def in_system_checks() -> bool:
    """Tell whether Django is running a command's checks, for which it imports the URLs."""
    return "django.core.checks.registry" in modules_on_stack()


def importing_app() -> bool:
    """Tell whether a module is being imported, or a server or command is calling an app factory."""
    return not _LOADERS.isdisjoint(_calls_on_stack())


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


def in_master() -> bool:
    """Tell whether this process is a forking server's, and not one of its workers."""
    if forking_server() == "uWSGI":
        return bool(sys.modules["uwsgi"].worker_id() == 0)
    # Nothing but the stack tells gunicorn's master from its workers.
    modules = modules_on_stack()
    return "gunicorn.arbiter" in modules and "gunicorn.workers.base" not in modules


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
