"""The three command lines, each run in this process."""

import sys
from types import SimpleNamespace

import pytest

from katalyst_threads._cli import main

from . import needs


def through_katalyst_threads(scheduler, arguments, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "sample", SimpleNamespace(it=scheduler))
    sys.exit(main([arguments[0], "sample:it", *arguments[1:]]))


def through_flask(scheduler, arguments, monkeypatch):
    needs("flask")
    from katalyst_threads.flask import _command_group

    _command_group(scheduler).main(arguments, "flask scheduler")


def django_command(scheduler, monkeypatch):
    needs("django")
    from katalyst_threads.django.management.commands import scheduler as module

    monkeypatch.setattr(module, "project_scheduler", lambda: scheduler)
    return module.Command()


def through_django(scheduler, arguments, monkeypatch):
    command = django_command(scheduler, monkeypatch)
    command.run_from_argv(["manage.py", "scheduler", *arguments, "--skip-checks"])
    sys.exit(0)


everywhere = pytest.mark.parametrize(
    "command", [through_katalyst_threads, through_flask, through_django], indirect=True
)
