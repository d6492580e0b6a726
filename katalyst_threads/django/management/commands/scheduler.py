"""`manage.py scheduler run`, `list`, `trigger` and `calls`."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from ...._base.errors import SchedulerError
from ...._hosting import commands
from ...._hosting.hosted_scheduler import show_log
from ..._project import project_scheduler


class Command(BaseCommand):
    """Runs, lists or triggers the project's jobs."""

    help = "Run, list or trigger the project's jobs."

    def add_arguments(self, parser: CommandParser) -> None:
        """Declare the actions."""
        actions = parser.add_subparsers(dest="action", required=True)
        run, listing, trigger, calls = (
            actions.add_parser(name, help=text) for name, text in commands.HELP.items()
        )
        run.add_argument("--for", dest="seconds", type=float, help="stop after this long")
        listing.add_argument("--json", action="store_true", help="print JSON")
        trigger.add_argument("name", metavar="NAME", help="the job's name")
        calls.add_argument("name", metavar="NAME", help="the task's name")
        calls.add_argument("--failed", action="store_true", help="only the failed ones")
        calls.add_argument("--json", action="store_true", help="print JSON")

    def handle(self, *args: str, **options: Any) -> str | None:
        """Carry out one action, and give what to print."""
        scheduler = project_scheduler()
        try:
            if options["action"] == "list":
                return commands.listing(scheduler, json_wanted=options["json"])
            if options["action"] == "calls":
                name, failed = options["name"], options["failed"]
                return commands.calls(scheduler, name, failed=failed, json_wanted=options["json"])
            if options["action"] == "trigger":
                succeeded, text = commands.trigger(scheduler, options["name"])
                if not succeeded:
                    raise CommandError(text)
                return text
            show_log()
            with commands.event_set_after(options["seconds"]) as until:
                scheduler.run(until)
        except SchedulerError as error:
            raise CommandError(error, returncode=2) from None
        return None
