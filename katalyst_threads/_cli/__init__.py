"""The `katalyst-threads` command."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NoReturn

from .._base.errors import SchedulerError, SchedulerInvocationError
from .._hosting import commands
from .._scheduler.scheduler import Scheduler
from .._services.application import Application, declare_jobs
from .preview import preview
from .target import load


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {' '.join(message.splitlines())}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    parser = _parser()
    arguments, extra = parser.parse_known_args(argv)
    if extra:
        hint = " Put the expression in quotes." if arguments.command is _cron else ""
        parser.error(f"unrecognized arguments: {' '.join(extra[:5])}.{hint}")
    try:
        return int(arguments.command(arguments) or 0)
    except SchedulerInvocationError as error:  # The program failed, so this is no usage error.
        print(error, file=sys.stderr)
        return 1
    except SchedulerError as error:
        parser.error(str(error))


def _parser() -> _Parser:
    parser = _Parser(prog="katalyst-threads", description="Run, inspect and preview schedules.")
    subparsers = parser.add_subparsers(required=True, metavar="{run,list,trigger,calls,cron}")
    helps = commands.HELP | {"cron": "Check a cron expression, and show its next runs."}
    run, listing, trigger, calls, cron = (
        subparsers.add_parser(name, help=text, description=text) for name, text in helps.items()
    )
    for each, command in ((run, _run), (listing, _list), (trigger, _trigger), (calls, _calls)):
        each.set_defaults(command=command)
        each.add_argument(
            "target", metavar="TARGET", help="module:attribute or file.py[:attribute]"
        )
    run.add_argument("--for", dest="seconds", type=float, help="stop after this long")
    listing.add_argument("--json", action="store_true", help="print JSON")
    trigger.add_argument("name", metavar="NAME", help="the job's name")
    calls.add_argument("name", metavar="NAME", help="the task's name")
    calls.add_argument("--failed", action="store_true", help="only the failed ones")
    calls.add_argument("--json", action="store_true", help="print JSON")
    cron.set_defaults(command=_cron)
    cron.add_argument("expression", metavar="EXPRESSION", help="in quotes")
    cron.add_argument("--dialect", default="katalyst", help="katalyst (default), crontab or quartz")
    cron.add_argument("--zone", help="such as Europe/Madrid (default: the system's)")
    cron.add_argument("--after", help="an ISO date or time, in the zone (default: now)")
    cron.add_argument("--count", type=int, default=5, help="how many runs to show (default: 5)")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    target = load(arguments.target)
    with commands.event_set_after(arguments.seconds) as until:
        target.run(until)


def _list(arguments: argparse.Namespace) -> None:
    with _scheduler_of(load(arguments.target)) as scheduler:
        print(commands.listing(scheduler, json_wanted=arguments.json))


def _trigger(arguments: argparse.Namespace) -> int:
    with _scheduler_of(load(arguments.target)) as scheduler:
        succeeded, text = commands.trigger(scheduler, arguments.name)
    print(text, file=sys.stdout if succeeded else sys.stderr)
    return 0 if succeeded else 1


def _calls(arguments: argparse.Namespace) -> None:
    with _scheduler_of(load(arguments.target)) as scheduler:
        failed, json_wanted = arguments.failed, arguments.json
        print(commands.calls(scheduler, arguments.name, failed=failed, json_wanted=json_wanted))


def _cron(arguments: argparse.Namespace) -> None:
    print(
        preview(
            arguments.expression,
            arguments.dialect,
            arguments.zone,
            arguments.after,
            arguments.count,
        )
    )


@contextmanager
def _scheduler_of(target: Scheduler | Application) -> Iterator[Scheduler]:
    if isinstance(target, Scheduler):
        yield target
        return
    with closing(target):
        yield declare_jobs(target)
