"""Importing the modules in which the installed apps declare their jobs."""

import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from .._base.errors import SchedulerConfigurationError, show

_WANTED, _SKIPPED = "KATALYST_JOB_MODULES", "KATALYST_SKIP_MODULES"
_DEFAULT = "jobs"
_REMEDIES = {
    _WANTED: "Write a module's name without its app or .py, such as 'tasks', or 'jobs.*' for a "
    "package and all its modules.",
    _SKIPPED: "Write the full dotted name of an installed app or of its module, such as 'vendor' "
    "or 'vendor.jobs'.",
}


def import_job_modules() -> None:
    """Import, from each installed app, the modules that the settings choose."""
    wanted, importer = _read(_WANTED, [_DEFAULT]), _Importer(_read(_SKIPPED, []))
    found = {_DEFAULT}  # A project may have no jobs yet.
    for app in apps.get_app_configs():
        for name in wanted:
            if importer.import_below(app.name, app.module, name.split(".")):
                found.add(name)
    for name in wanted:
        if name not in found:
            raise _refusal(_WANTED, name, "which no installed app has")
    for name in importer.skipped:
        if name not in importer.matched:
            raise _refusal(_SKIPPED, name, f"which is not among the modules that {_WANTED} finds")


class _Importer:
    """An importer that leaves out the skipped modules, and notes which of those it has met."""

    def __init__(self, skipped: Sequence[str]) -> None:
        self.skipped = skipped
        self.matched: set[str] = set()

    def import_below(self, parent: str, package: ModuleType | None, parts: Sequence[str]) -> bool:
        """Import what the parts of a dotted name lead to in a package. Tell whether it exists."""
        if not parts:
            return True
        if parts[0] == "*":
            for each in pkgutil.iter_modules(getattr(package, "__path__", ())):
                if each.name != "__main__":  # Importing it would run a program.
                    self.import_below(parent, package, [each.name, "*"])
            return True
        name = f"{parent}.{parts[0]}"
        if any(_is_within(name, each) for each in self.skipped):
            self.matched.update(
                each for each in self.skipped if _is_within(name, each) or _is_within(each, name)
            )
            return module_has_submodule(package, parts[0])
        try:
            module = import_module(name)
        except Exception as error:
            if not module_has_submodule(package, parts[0]):
                return False
            with suppress(AttributeError):  # A frozen exception takes no note.
                error.add_note(
                    f"katalyst-threads imported {name} to find jobs. If it has none for this "
                    f"scheduler, add {name!r} to the setting {_SKIPPED}."
                )
            raise
        return self.import_below(name, module, parts[1:])


def _is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _read(setting: str, default: list[str]) -> Sequence[str]:
    names = getattr(settings, setting, default)
    if not isinstance(names, list | tuple):
        example = [names] if isinstance(names, str) else default or ["vendor.jobs"]
        raise SchedulerConfigurationError(
            f"{setting} must be a list of names, such as {show(example)}; got {show(names)}."
        )
    for name in names:
        if not (isinstance(name, str) and _is_module_name(name, setting == _WANTED)):
            raise _refusal(setting, name, "which is no module's name")
    return names


def _is_module_name(name: str, allows_star: bool) -> bool:
    parts = (name.removesuffix(".*") if allows_star else name).split(".")
    return all(part.isidentifier() for part in parts) and not name.endswith(".py")


def _refusal(setting: str, name: object, why: str) -> SchedulerConfigurationError:
    return SchedulerConfigurationError(f"{setting} has {show(name)}, {why}. {_REMEDIES[setting]}")
