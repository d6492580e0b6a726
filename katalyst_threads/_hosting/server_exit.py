"""Draining the jobs under the servers that would end without running Python's exit hooks.

gunicorn's own workers and granian need nothing from here. uWSGI handles signals in C, so it can
only be given the right options.
"""

import asyncio
import signal
import sys
from typing import Any

from .._scheduler.shutdown import close_all, exit_on_signal
from . import servers


def arrange_drain() -> None:
    """Have the server that called us drain the jobs when it is told to end, if that is safe."""
    if (server := _uvicorn_server()) is not None:
        _drain_after_shutdown(server)
    elif servers.forking_server() == "gunicorn":
        # UvicornWorker resets the SIGTERM and SIGINT handlers, and re-raises the signal on exit.
        if "uvicorn" in sys.modules and not servers.in_master():
            exit_on_signal(signal.SIGTERM)
            exit_on_signal(signal.SIGINT)
    elif "uvicorn.config" in (modules := servers.modules_on_stack()):
        exit_on_signal(signal.SIGTERM)
    elif "waitress.runner" in modules:
        # waitress shuts down on SystemExit. It expects SIGTERM to end it whatever threads are left.
        exit_on_signal(signal.SIGTERM, wait_for_threads=False)


def drain_warning() -> str | None:
    """Say what to do, if the server that called us will end without a drain."""
    if servers.forking_server() == "uWSGI" and not _uwsgi_ends_gracefully():
        return (
            "On SIGTERM, running jobs will not be drained in a uWSGI worker that is serving a "
            "request. Start uWSGI with: "
            '--master --hook-master-start "unix_signal:15 gracefully_kill_them_all"'
        )
    unhandled = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if unhandled and "waitress.task" in servers.modules_on_stack():
        return (
            "waitress does not handle SIGTERM, so running jobs will not be drained when it ends. "
            "Use waitress-serve, or put this before serve(): "
            "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))"
        )
    return None


def _uwsgi_ends_gracefully() -> bool:
    """Otherwise uWSGI ends a worker at once, and skips Python's exit hooks if it is busy."""
    uwsgi = sys.modules["uwsgi"]
    return bool(uwsgi.masterpid()) and "gracefully_kill_them_all" in str(uwsgi.opt)


def _uvicorn_server() -> Any:
    """Find the uvicorn server that has taken SIGTERM: its handler is one of its methods."""
    owner = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    kind = getattr(sys.modules.get("uvicorn.server"), "Server", ())
    return owner if isinstance(owner, kind) else None


def _drain_after_shutdown(server: Any) -> None:
    """Once shut down, uvicorn puts the old handler back and raises the signal again.

    So a handler that is set now would be lost, and the drain has to be part of its shutdown.
    """
    shutdown = server.shutdown
    if getattr(shutdown, "__module__", None) == __name__:
        return

    async def shut_down_and_drain(*args: object, **kwargs: object) -> None:
        try:
            await shutdown(*args, **kwargs)
        finally:
            # With no signal, the program goes on, or ends with its exit hooks.
            if getattr(server, "_captured_signals", True):
                await asyncio.to_thread(close_all)  # A body may need the event loop.

    server.shutdown = shut_down_and_drain
