"""The `katalyst-threads` command."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import NoReturn

from .. import __version__
from .._base.errors import (
    SchedulerConfigurationError,
    SchedulerError,
    SchedulerInvocationError,
    show,
)
from .._hosting.commands import COMMANDS, MISUSED, Command, Result, Target
from .._scheduler.scheduler import Scheduler
from .._services.application import Application, declare_jobs
from ..stores._sql.dialects import DIALECTS
from .preview import preview
from .target import load


class _Parser(argparse.ArgumentParser):
    """The argument parser of the `katalyst-threads` command."""

    def error(self, message: str) -> NoReturn:
        self.exit(MISUSED, f"{self.prog}: error: {' '.join(message.splitlines())}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = _parser()
    arguments, extra = parser.parse_known_args(argv)
    if extra:
        hint = " Put the expression in quotes." if arguments.command is _cron else ""
        parser.error(f"unrecognized arguments: {' '.join(extra[:5])}.{hint}")
    try:
        result: Result = arguments.command(arguments)
    except SchedulerInvocationError as error:  # The program failed, so this is no usage error.
        print(error, file=sys.stderr)
        return 1
    except SchedulerError as error:
        parser.error(str(error))
    if result.status == MISUSED:
        parser.error(result.error)
    if result.output:
        print(result.output)
    if result.error:
        print(result.error, file=sys.stderr)
    return result.status


def _parser() -> _Parser:
    parser = _Parser(prog="katalyst-threads", description="Run, inspect and control schedules.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS.values():
        each = subparsers.add_parser(command.name, help=command.help, description=command.help)
        each.set_defaults(command=partial(_carry_out, command))
        each.add_argument(
            "target", metavar="TARGET", help="module:attribute or file.py[:attribute]"
        )
        command.add_arguments_to(each)
    text = "Check a cron expression, and show its next runs."
    cron = subparsers.add_parser("cron", help=text, description=text)
    cron.set_defaults(command=_cron)
    cron.add_argument("expression", metavar="EXPRESSION", help="in quotes")
    cron.add_argument(
        "--dialect", default="katalyst", help="katalyst (default), crontab, quartz or apscheduler"
    )
    cron.add_argument("--zone", help="such as Europe/Madrid (default: the system's)")
    cron.add_argument("--after", help="an ISO date or time, in the zone (default: now)")
    cron.add_argument("--count", type=int, default=5, help="how many runs to show (default: 5)")
    text = "Print the SQL that creates the tables, for a user that may not create any."
    schema = subparsers.add_parser("schema", help=text, description=text)
    schema.set_defaults(command=_schema)
    schema.add_argument("dialect", metavar="DIALECT", help=", ".join(DIALECTS))
    return parser


def _carry_out(command: Command, arguments: argparse.Namespace) -> Result:
    owner = load(arguments.target)
    with _scheduler_of(owner) as scheduler:
        return command.carry_out(Target(scheduler, owner.run), vars(arguments))


def _cron(arguments: argparse.Namespace) -> Result:
    expression, dialect = arguments.expression, arguments.dialect
    return Result(preview(expression, dialect, arguments.zone, arguments.after, arguments.count))


def _schema(arguments: argparse.Namespace) -> Result:
    name = arguments.dialect.strip().lower()
    if not (dialect := DIALECTS.get("postgresql" if name == "postgres" else name)):
        raise SchedulerConfigurationError(
            f"DIALECT must be one of {', '.join(DIALECTS)}; got {show(arguments.dialect)}."
        )
    statements = [*dialect.create_jobs(), *dialect.create_calls(), *dialect.create_runs()]
    return Result("\n".join(f"{each};" for each in statements))


@contextmanager
def _scheduler_of(target: Scheduler | Application) -> Iterator[Scheduler]:
    if isinstance(target, Scheduler):
        yield target
        return
    with closing(target):
        yield declare_jobs(target)
