"""An in-process job scheduler for synchronous Python: one thread for each job, and no broker."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # Loaded on first use, because pytest imports this package for its plugin in every test run.
    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            api = _import_module("._api", __name__)
            if name in ("__all__", *api.__all__):
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))


del TYPE_CHECKING
