"""Finding the function that a stored path names.

Whoever can write to the store chooses that path. So it runs only what was declared as a task, and
nothing is imported from outside the project's own packages.
"""

import sys
from collections.abc import Collection
from importlib import import_module
from typing import Any

from django.apps import apps
from django.conf import settings

from ..._base.errors import show, summarize
from ..._tasks.declaration import UnknownFunction
from .packages import is_django_task, package_of

_declared: dict[str, Any] = {}
"""Django's tasks as they were declared, by their paths."""
_findable: set[str] = set()
"""The paths that any process of the project is known to find."""


def note_declared(task: Any) -> None:
    """Remember a task, unless it is only a copy from `using()`."""
    path = task.module_path
    if path not in _declared or _declared[path].func is not task.func:
        _declared[path] = task
    if not apps.ready:
        _findable.add(path)  # Every process loads the apps.


def find(path: str, packages: Collection[str]) -> Any:
    """Return the task that was declared for a path, or raise `UnknownFunction`."""
    if path in _declared:
        return _declared[path]
    module_name, why = path.rpartition(".")[0], "is not declared as a task"
    if not _may_import(module_name, packages):
        raise UnknownFunction(f"{show(path)} is in no package that tasks are imported from.")
    try:
        import_module(module_name)  # For a static method this fails, after importing its module.
    except (Exception, SystemExit) as error:
        why = f"cannot be imported ({summarize(error)})"
    if task := _declared.get(path) or _held_by(module_name, path):
        return _declared.setdefault(path, task)
    raise UnknownFunction(f"{show(path)} {why}.")


def check_findable(task: Any, packages: Collection[str]) -> None:
    """Raise the package's own error unless `find` would work in a new process."""
    path, module_name = task.module_path, task.func.__module__
    if task.func.__name__ == "<lambda>":
        remedy = "A lambda has no name. Declare it with def."
    elif module_name.rpartition(".")[2] in ("__main__", "__mp_main__"):
        remedy = "Move it from the main script to a module of an installed app."
    elif path in _findable:
        return
    elif not _may_import(module_name, packages):
        remedy = (
            f"Move it to an installed app, or add {module_name.partition('.')[0]!r} to the list "
            '"packages" in the OPTIONS of TASKS.'
        )
    elif not _held_by(module_name, path):
        remedy = f"Declare it with @task at the top level of {module_name}."
    else:
        _findable.add(path)
        return
    raise package_of(task).invalid_task(f"A worker could not find the task {path}. {remedy}")


def _may_import(module_name: str, packages: Collection[str]) -> bool:
    parts, urlconf = module_name.split("."), str(getattr(settings, "ROOT_URLCONF", None) or "")
    if "__main__" in parts or not all(map(str.isidentifier, parts)):
        return False
    allowed = [*(app.name for app in apps.get_app_configs()), *packages]
    allowed.append(urlconf.rpartition(".")[0] or urlconf)
    return any(f"{module_name}.".startswith(f"{each}.") for each in allowed)


def _held_by(module_name: str, path: str) -> Any:
    """Return a module's task for a path. That may have been declared for another back end."""
    if not (module := sys.modules.get(module_name)):
        return None
    values = list(vars(module).values())
    values += [each for owner in values if type(owner) is type for each in vars(owner).values()]
    return next(
        (each for each in values if is_django_task(each) and each.module_path == path), None
    )
