"""Django's tasks and their backport. On Django 6 a project may use both, each with its classes."""

import dataclasses
import functools
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

OWN_OPTIONS = ("retry", "max_execution_time")
"""The options that a function may have, beside those of its queue."""

_TASK_CLASSES = {"django.tasks": "DjangoTask", "django_tasks": "BackportTask"}


class Package:
    """One of the two packages."""

    def __init__(self, name: str) -> None:
        self.backends: Any = import_module(name).task_backends
        self.base: Any = import_module(f"{name}.base")
        self.base_backend: Any = import_module(f"{name}.backends.base").BaseTaskBackend
        self.signals: Any = import_module(f"{name}.signals")
        errors = import_module(f"{name}.exceptions")
        self.invalid_task: type[Exception] = (
            errors.InvalidTask if name == "django.tasks" else errors.InvalidTaskError
        )
        self.no_such_result: type[Exception] = errors.TaskResultDoesNotExist
        self.task_class: Any = dataclasses.make_dataclass(
            _TASK_CLASSES[name],
            [(option, Any, None) for option in OWN_OPTIONS],
            bases=(self.base.Task,),
            frozen=True,
            kw_only=True,
        )
        self.task_class.__module__ = __name__


_package = functools.cache(Package)


def first_installed() -> Package:
    """Return Django's own package or else the backport. Raise `ImportError` for neither."""
    for name in filter(find_spec, _TASK_CLASSES):
        return _package(name)
    raise ImportError(
        "TaskBackend needs Django 6, or else its backport: pip install django-tasks, and add "
        '"django_tasks" to INSTALLED_APPS.'
    )


def in_use() -> list[Package]:
    """List those that the project has imported."""
    return [_package(name) for name in _TASK_CLASSES if name in sys.modules]


def is_django_task(value: object) -> bool:
    """Tell whether a value is either package's task. No lazy object is evaluated."""
    return issubclass(type(value), tuple(each.base.Task for each in in_use()))


def package_of(task: object) -> Package:
    """Return the package that declared a task."""
    return next(each for each in in_use() if isinstance(task, each.base.Task))


def __getattr__(wanted: str) -> Any:
    """Let pickle find the classes of tasks."""
    for name, class_name in _TASK_CLASSES.items():
        if class_name == wanted:
            return _package(name).task_class
    raise AttributeError(f"module {__name__!r} has no attribute {wanted!r}")
