"""The commands, declared once for `katalyst-threads`, `flask scheduler` and `manage.py scheduler`.

A new command is one entry in `COMMANDS`. Each command line builds its parser from that, finds the
scheduler, and prints the `Result` in its own way.
"""

from .command import MISUSED, Argument, Command, Result, Target
from .control import orphans, run, steer_jobs
from .health import health
from .listings import HistoryFilter, calls, history, listing
from .repair import cancel, retry_or_remove
from .trigger import trigger

__all__ = ["COMMANDS", "MISUSED", "Argument", "Command", "Result", "Target", "listing"]

_NAME = Argument("name", "the job's name", metavar="NAME")
_JSON = Argument("json", "print JSON", flag="--json")
_NAME_OR_TAG = (
    _NAME._replace(optional=True),
    Argument("tag", "every job with this tag, instead of NAME", flag="--tag", metavar="TAG"),
)
_KEY = Argument("key", "the key of a task's call", metavar="KEY", optional=True)
_CALLS = (
    _NAME._replace(help="the task's name"),
    _KEY,
    Argument("failed", "every failed call, instead of KEY", "--failed"),
    Argument("error", "only the failed calls whose error has this text", "--error", "TEXT"),
)

_COMMANDS = (
    Command(
        "run",
        "Run the jobs until a signal, then let them drain.",
        (
            Argument("seconds", "stop after this long", "--for", "SECONDS", float),
            Argument("only_tags", "run only jobs with one of these tags", "--only-tags", "A,B"),
            Argument("skip_tags", "run no job with one of these tags", "--skip-tags", "A,B"),
        ),
        lambda target, given: run(target, given.seconds, given.only_tags, given.skip_tags),
    ),
    Command(
        "list",
        "Show each job's schedule and next run, running nothing.",
        (_JSON,),
        lambda target, given: listing(target.scheduler, json_wanted=given.json),
    ),
    Command(
        "trigger",
        "Run one job once, in this process, and no other.",
        (_NAME, Argument("at", "for this tick, going on from its checkpoint", "--at", "T")),
        lambda target, given: trigger(target.scheduler, given.name, given.at),
    ),
    Command(
        "pause",
        "Pause a job in every process.",
        _NAME_OR_TAG,
        lambda target, given: steer_jobs(target.scheduler, "pause", given.name, given.tag),
    ),
    Command(
        "resume",
        "Resume a paused job in every process.",
        _NAME_OR_TAG,
        lambda target, given: steer_jobs(target.scheduler, "resume", given.name, given.tag),
    ),
    Command(
        "run-now",
        "Ask for one extra run, in a process that runs the job.",
        _NAME_OR_TAG,
        lambda target, given: steer_jobs(target.scheduler, "run-now", given.name, given.tag),
    ),
    Command(
        "retry",
        "Run one call now, or the failed ones again.",
        _CALLS,
        lambda target, given: retry_or_remove(target.scheduler, "retry", **vars(given)),
    ),
    Command(
        "remove",
        "Remove one call, or the failed ones.",
        _CALLS,
        lambda target, given: retry_or_remove(target.scheduler, "remove", **vars(given)),
    ),
    Command(
        "cancel",
        "Cancel a call, or a job's run in progress.",
        (_NAME, _KEY),
        lambda target, given: cancel(target.scheduler, given.name, given.key),
    ),
    Command(
        "history",
        "Show a job's latest runs and failures, with tracebacks.",
        (
            _NAME,
            Argument("since", "only runs from this date or time on", "--since", "T"),
            Argument("until", "only runs before this date or time", "--until", "T"),
            Argument("key", "only the runs of this call", "--key", "K"),
            Argument("outcome", "only runs that ended so, such as failure", "--outcome", "O"),
            _JSON,
        ),
        lambda target, given: history(
            target.scheduler,
            given.name,
            HistoryFilter(given.since, given.until, given.key, given.outcome),
            json_wanted=given.json,
        ),
    ),
    Command(
        "calls",
        "List a task's calls, soonest first, without their arguments.",
        (
            _NAME._replace(help="the task's name"),
            Argument("failed", "only the failed ones", "--failed"),
            _JSON,
        ),
        lambda target, given: calls(
            target.scheduler, given.name, failed=given.failed, json_wanted=given.json
        ),
    ),
    Command(
        "health",
        "Show the problems, warnings and processes. Exit with 1 if there is a problem.",
        (_JSON, Argument("local", "check only that a scheduler on this host is live", "--local")),
        lambda target, given: health(target.scheduler, local=given.local, json_wanted=given.json),
    ),
    Command(
        "orphans",
        "List what the store holds for names that no app declares.",
        (Argument("remove", "delete this name's record and calls", "--remove", "NAME"),),
        lambda target, given: orphans(target.scheduler, remove=given.remove),
    ),
)

COMMANDS = {command.name: command for command in _COMMANDS}
