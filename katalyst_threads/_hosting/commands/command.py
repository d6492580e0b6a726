"""What a command is made of, whichever command line offers it."""

import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..._base.errors import SchedulerError
from ..._scheduler.scheduler import Scheduler
from ..formatting import printable

FAILED, MISUSED = 1, 2


class Argument(NamedTuple):
    """An argument of a command. One without a `flag` is given by position."""

    name: str
    """Also its keyword in Django's `call_command`."""
    help: str
    flag: str | None = None
    metavar: str | None = None
    """What the help calls its value. A flag without one takes no value."""
    kind: type[str] | type[float] = str
    optional: bool = False
    """Whether a positional argument may be left out."""


class Target(NamedTuple):
    """The scheduler that a command acts on, and how its owner runs it until an event is set."""

    scheduler: Scheduler
    run: Callable[[threading.Event], None]


class Result(NamedTuple):
    """What a command has for standard output and standard error, and its exit status."""

    output: str = ""
    error: str = ""
    status: int = 0


class Command(NamedTuple):
    """A command. Its action gives a `Result`, or just the output if it cannot fail."""

    name: str
    help: str
    arguments: tuple[Argument, ...]
    action: Callable[[Target, Namespace], Result | str]

    def add_arguments_to(self, parser: ArgumentParser) -> None:
        """Declare its arguments to argparse."""
        for name, text, flag, metavar, kind, optional in self.arguments:
            if flag is None:
                nargs = "?" if optional else None
                parser.add_argument(name, nargs=nargs, type=kind, metavar=metavar, help=text)
            elif metavar is None:
                parser.add_argument(flag, dest=name, action="store_true", help=text)
            else:
                parser.add_argument(flag, dest=name, type=kind, metavar=metavar, help=text)

    def carry_out(self, target: Target, values: Mapping[str, object]) -> Result:
        """Do it, given its arguments by name. The result's text is safe to print on a terminal."""
        given = Namespace(**{each.name: values[each.name] for each in self.arguments})
        try:
            result = self.action(target, given)
        except SchedulerError as error:
            result = Result(error=str(error), status=MISUSED)
        if isinstance(result, str):
            result = Result(result)
        return Result(
            _printable_lines(result.output), _encodable(printable(result.error)), result.status
        )


def _printable_lines(text: str) -> str:
    return _encodable("\n".join(map(printable, text.split("\n"))))


def _encodable(text: str) -> str:
    """Escape what the output's encoding lacks. That of a pipe on Windows lacks most characters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
