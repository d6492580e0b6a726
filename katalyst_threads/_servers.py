"""What gunicorn and uWSGI let a program know of them."""

import sys
import traceback
from collections.abc import Callable


def modules_on_stack() -> list[str]:
    """Name the module of each call that led here."""
    return [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]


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


def after_uwsgi_fork(callback: Callable[[], None]) -> bool:
    """Have uWSGI call back once a worker has its app, and tell whether this is uWSGI."""
    if forking_server() != "uWSGI":
        return False
    uwsgi = sys.modules["uwsgi"]
    earlier = getattr(uwsgi, "post_fork_hook", None)

    def post_fork_hook() -> None:
        if earlier:
            earlier()
        callback()

    uwsgi.post_fork_hook = post_fork_hook  # type: ignore[attr-defined]
    return True
