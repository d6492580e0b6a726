"""`manage.py scheduler` and its commands."""

import sys
import threading
from argparse import SUPPRESS
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from ...._hosting.commands import COMMANDS, Target
from ...._hosting.hosted_scheduler import show_log
from ..._project import project_scheduler


class Command(BaseCommand):
    """The command that runs, inspects and controls the project's jobs."""

    help = "Run, inspect and control the project's jobs."
    _from_command_line = False

    def add_arguments(self, parser: CommandParser) -> None:
        """Declare the actions. Each also takes Django's own options, such as --settings."""
        common = _DjangoOptions().create_parser("", "", add_help=False, argument_default=SUPPRESS)
        actions = parser.add_subparsers(dest="action", required=True)
        for each in COMMANDS.values():
            action = actions.add_parser(
                each.name,
                help=each.help,
                description=each.help,
                parents=[common],
                formatter_class=common.formatter_class,
            )
            each.add_arguments_to(action)

    def run_from_argv(self, argv: list[str]) -> None:
        """Run as `manage.py` does, as opposed to `call_command`."""
        self._from_command_line = True
        super().run_from_argv(argv)

    def handle(self, *args: str, **options: Any) -> str | None:
        """Carry out one action, and return what to print."""
        result = COMMANDS[options["action"]].carry_out(Target(project_scheduler(), _run), options)
        if not result.status:
            return result.output or None
        if result.output:
            self.stdout.write(result.output)
        if self._from_command_line and not result.error:
            sys.exit(result.status)  # The output says why, and Django would print it again.
        raise CommandError(result.error or result.output, returncode=result.status)


class _DjangoOptions(BaseCommand):
    """Django's options without defaults, which would overwrite what was given before the action."""

    def add_base_argument(self, parser: CommandParser, *args: Any, **kwargs: Any) -> None:
        super().add_base_argument(parser, *args, **{**kwargs, "default": SUPPRESS})


def _run(until: threading.Event) -> None:
    show_log()
    project_scheduler().run(until)
