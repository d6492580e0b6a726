"""Reads the public surface from the code, and compares it with that of a release.

To store a new release's surface, run this at its commit, with the `test` extra installed:

    python tests/project/released_api.py COMMIT

That writes tests/data/released-api-COMMIT.json. Add COMMIT to `RELEASES` in tests/support/released.py.
First make sure that this reader sees all that the release adds. An earlier release's file never changes.

A surface is a dict of parts, and a part is a dict of facts. A fact is one of:

- a list, which may gain items;
- a signature, such as "(name, *, [tags])", which may gain optional parameters, written in brackets;
- any other text, which must stay as it is.

Nothing private is imported. Routes and settings cannot be listed from outside, so those that the
manual names are tried.
"""

import argparse
import configparser
import enum
import inspect
import io
import json
import logging
import os
import re
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from importlib.metadata import EntryPoint
from inspect import Parameter
from logging.handlers import BufferingHandler
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlencode
from wsgiref.util import setup_testing_defaults

from loguru import logger

import katalyst_threads as kt
from katalyst_threads.dashboard import dashboard
from katalyst_threads.testing import VirtualClock

ROOT = Path(__file__).parents[2]
START = datetime(2026, 1, 1, tzinfo=UTC)
SAME_ORIGIN = {"HTTP_SEC_FETCH_SITE": "same-origin"}
FORM = "application/x-www-form-urlencoded"

# The limits that docs/api.md sets.
NO_CONSTRUCTOR = {"Job", "JobHandle", "Run", "Task"}
ONLY_MEMBERS = {"VirtualClock": {"advance", "advance_to", "jump", "now", "monotonic"}}
NOT_FOR_TASKS = {"initial_delay", "jitter", "per_process"}
DEVELOPERS_EXTRAS = {"bench", "lint", "test"}


def file_of(commit):
    return ROOT / "tests" / "data" / f"released-api-{commit}.json"


# Comparing.


def breaks(released, present):
    """Say what has gone or changed between two dicts of facts."""
    return [
        f"{name}: {fault}"
        for name, old in released.items()
        for fault in (faults(old, present[name]) if name in present else ["is gone"])
    ]


def faults(old, new):
    if isinstance(old, list) and isinstance(new, list):
        return [f"{item} is gone" for item in old if item not in new]
    if str(old).startswith("(") and str(new).startswith("("):
        return list(signature_faults(parse(old), parse(new)))
    return [] if old == new else [f"was {old}, is {new}"]


def signature_faults(old, new):
    for name, (place, optional) in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif new[name][0] != place:
            yield f"{name} was {place}, is {new[name][0]}"
        elif optional and not new[name][1]:
            yield f"{name} is now required"
    for name, (_, optional) in new.items():
        if name not in old and not optional:
            yield f"{name} is new and required"


def parse(signature):
    """Give each parameter's place, and whether it is optional. Names that no caller writes go."""
    words = signature[1:-1].split(", ") if signature != "()" else []
    unnamed = words.index("/") if "/" in words else 0
    found, keywords = {}, False
    for index, word in enumerate(each for each in words if each != "/"):
        name, optional = word.strip("[]"), word.startswith("[")
        if word.startswith("**"):
            found["**"] = ("last", True)
        elif word.startswith("*"):
            keywords = True
            if word != "*":
                found["*"] = (f"at {index + 1}", True)
        elif index < unnamed:
            found[f"argument {index + 1}"] = ("by position", optional)
        else:
            found[name] = ("by keyword" if keywords else f"at {index + 1}", optional)
    return found


# Names and signatures.


def written(name, optional):
    return f"[{name}]" if optional else name


def signature(function, skip=0):
    """Write a signature without its annotations and defaults."""
    words = {kind: [] for kind in type(Parameter.KEYWORD_ONLY)}
    for each in list(inspect.signature(function).parameters.values())[skip:]:
        words[each.kind].append(written(each.name, each.default is not each.empty))
    unnamed, named, rest, keywords, options = words.values()
    star = [f"*{rest[0]}"] if rest else ["*"] if keywords else []
    slash = ["/"] if unnamed else []
    words = [*unnamed, *slash, *named, *star, *keywords, *(f"**{each}" for each in options)]
    return f"({', '.join(words)})"


def keywords_of(kind):
    parameters = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def spell_out(facts, name, source, call, *arguments):
    """Put in place of `**options` those keywords of `source` that the call really takes."""
    head, stars, _ = facts.get(name, "").partition("**")
    if stars:
        words = [] if "*" in head else ["*"]
        for option, value in keywords_of(source).items():
            if name.endswith(".task") and option in NOT_FOR_TASKS:
                continue  # A task takes these only at their defaults.
            with suppress(TypeError):
                call(*arguments, **{option: value})
                words += [] if option in parse(facts[name]) else [f"[{option}]"]
        facts[name] = f"{head}{', '.join(words)}".removesuffix(", ") + ")"


def spell_out_jobs(facts, prefix, owner, *body):
    schedules = {"cron": ["0 0 2 * * ?"], "fixed_rate": [1], "fixed_delay": [1], "one_time": []}
    for kind, schedule in (schedules | {"task": []}).items():
        call = getattr(owner, kind, None)
        spell_out(facts, prefix + kind, kt.ScheduleConfig, call, "job", *schedule, *body)


def public_types(kinds):
    return [
        each.__name__
        for each in kinds
        if each.__name__ in kt.__all__ or each.__module__ == "builtins" or each is enum.StrEnum
    ]


def describe(name, value):
    if not inspect.isclass(value):
        return {
            name: signature(value) if callable(value) else public_types(type(value).__mro__[:-1])
        }
    bases = public_types(value.__mro__[1:-1])
    if issubclass(value, enum.Enum):
        members = {f"{name}.{key}": repr(each.value) for key, each in value.__members__.items()}
        return {f"{name} is a": bases, **members}
    facts, inherited = {}, set()
    if issubclass(value, BaseException):
        facts[f"{name} is a"], inherited = bases, set(dir(OSError))
    if name not in NO_CONSTRUCTOR:
        with suppress(ValueError):  # It has the constructor of a built-in error.
            facts[name] = signature(value)
    public = {key for key in dir(value) if key[0] != "_"} - inherited
    for key in sorted(public & ONLY_MEMBERS.get(name, public)):
        member = inspect.getattr_static(value, key)
        if isinstance(member, staticmethod | classmethod):
            facts[f"{name}.{key}, on the class"] = signature(getattr(value, key))
        elif inspect.isfunction(member):
            facts[f"{name}.{key}"] = signature(member, skip=1)
        else:
            facts[f"{name}.{key}"] = "attribute"
    if hasattr(value, "__enter__") and hasattr(value, "__exit__"):
        facts[f"with {name}"] = "context manager"
    if "__contains__" in dir(value):
        facts[f"in {name}"] = "container"
    if "__call__" in dir(value):
        facts[f"{name}, called"] = signature(value.__call__, skip=1)
    return facts


def accepted(call, words):
    """List those of the words that `call` does not refuse."""
    found = []
    for word in words.split():
        with suppress(kt.SchedulerError):
            call(word)
            found.append(word)
    return found


def exports(suffix=""):
    module = import_module(f"katalyst_threads{suffix}")
    facts = {module.__name__: sorted(module.__all__)}
    for name in sorted(module.__all__):
        facts |= describe(name, getattr(module, name))
    return facts


# Command lines.


def setup_cfg():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return setup


def entry_points():
    """Load each from where setup.cfg says that it is, which is free to change."""
    return {
        f"{group} {name}": EntryPoint(name, target, group).load()
        for group, text in setup_cfg()["options.entry_points"].items()
        for name, target in re.findall(r"(\S+) *= *(\S+)", text)
    }


def usage(arguments, flags):
    """Write a command as a signature: its arguments go by position, and its flags by name."""
    words = [*arguments, "/"] if arguments else []
    return f"({', '.join([*words, '*', *flags] if flags else words)})"


def argparse_commands(name, parser, ignored=()):
    facts, arguments, flags = {}, [], []
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for word, command in action.choices.items():
                facts |= argparse_commands(f"{name} {word}", command, ignored)
        elif action.dest in ignored:
            continue
        elif action.option_strings:
            value = "" if action.nargs == 0 else " VALUE"
            flags += [written(each + value, not action.required) for each in action.option_strings]
        else:
            arguments.append(written(action.dest.upper(), not action.required))
    return {name: usage(arguments, flags), **facts}


def click_commands(name, command):
    facts, arguments, flags = {}, [], []
    for word, each in getattr(command, "commands", {}).items():
        facts |= click_commands(f"{name} {word}", each)
    for each in command.params:
        if each.param_type_name == "option":
            value = "" if each.is_flag else " VALUE"
            flags += [written(flag + value, not each.required) for flag in each.opts]
        else:
            arguments.append(written(each.name.upper(), not each.required))
    return {name: usage(arguments, flags), **facts}


def command(*arguments, scheduler=None, status=0):
    """Run `katalyst-threads` in this process, where the TARGET `sample:it` is `scheduler`."""
    with (
        mock.patch.object(sys, "argv", ["katalyst-threads", *arguments]),
        mock.patch.object(sys, "path", sys.path.copy()),
        redirect_stdout(io.StringIO()) as output,
    ):
        sys.modules["sample"] = SimpleNamespace(it=scheduler, __spec__=None)
        try:
            assert (entry_points()["console_scripts katalyst-threads"]() or 0) == status
        finally:
            del sys.modules["sample"]
    return output.getvalue()


# What a running scheduler gives out.


@contextmanager
def at_work(scheduler, clock):
    """Run jobs that between them give a value to every field."""
    scheduler.jobs(
        kt.fixed_rate("good", 10, lambda: kt.sleep(3), tags="tag", description="Text"),
        kt.fixed_rate("bad", 5, lambda: 1 / 0),
    )
    task = scheduler.task("task")(lambda: 1 / 0)
    with scheduler:
        task.schedule(key="failed")
        task.schedule(key="repeating", every=10)
        clock.advance(11)
        yield scheduler


def sample(**options):
    clock = VirtualClock(START)
    return at_work(kt.Scheduler(clock=clock, **options), clock)


def json_keys(value, path=""):
    """List the path and type of each value. A null says nothing, so it is left out."""
    if isinstance(value, dict):
        found = [json_keys(each, f"{path}.{key}") for key, each in value.items()]
    elif isinstance(value, list):
        found = [json_keys(each, f"{path}[]") for each in value]
    else:
        kind = {str: "string", bool: "boolean"}.get(type(value), "number")
        return [] if value is None else [f"{path}: {kind}"]
    return sorted(set().union(*found))


def json_of_commands(run):
    """`run(word, *arguments, status=0)` gives what a command prints about the sample."""
    printed = {
        "list": run("list", "--json"),
        "history": run("history", "task", "--json"),
        "calls": run("calls", "task", "--json"),
        "health": run("health", "--json", status=1),
    }
    return {f"{word} --json keys": json_keys(json.loads(text)) for word, text in printed.items()}


def in_manual(pattern):
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs").rglob("*.md"))
    return sorted(set(re.findall(pattern, pages)))


def routes(get):
    facts = {}
    for route in in_manual(r"`(/[\w./-]*)`"):
        status, content_type, body = get(route)
        if status != 404:
            facts[f"GET {route}"] = f"{status} {content_type.partition(';')[0]}"
            if "json" in content_type:
                facts[f"GET {route} keys"] = json_keys(json.loads(body))
    return facts


def actions(post):
    """`post(body)` sends a form to the sample's `/action`, and gives the status."""
    forms = [
        *({"job": "good", "action": each} for each in ("pause", "resume", "run-now", "senseless")),
        {"job": "unknown", "action": "pause"},
        *(
            {"job": "task", "action": each, "key": "repeating"}
            for each in ("run-now", "unschedule")
        ),
        {"job": "task", "action": "run-now", "key": "unknown"},
    ]
    return {f"POST /action {body}": str(post(body)) for body in map(urlencode, forms)}


def wsgi_post(app, body):
    sent = {"CONTENT_LENGTH": str(len(body)), "wsgi.input": io.BytesIO(body.encode())}
    return wsgi_get(app, "/action", REQUEST_METHOD="POST", **SAME_ORIGIN, **sent)[0]


def wsgi_get(app, route, **more):
    environ, start_response = {"PATH_INFO": route, **more}, mock.Mock()
    setup_testing_defaults(environ)
    body = b"".join(app(environ, start_response))
    status, headers = start_response.call_args.args
    return int(status[:3]), dict(headers)["Content-Type"], body


def without_settings():
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("KATALYST_", "DJANGO_"))}
    return mock.patch.dict(os.environ, kept, clear=True)


def settings_read(make):
    """Find where each setting is read from: there, `make(config)` refuses a senseless value."""
    facts = {}
    for name in in_manual(r"KATALYST_[A-Z_]+"):
        bad = {name: "senseless" * 30}  # Too long even for a tag.
        for source, config, environment in (("config", bad, {}), ("environment", {}, bad)):
            try:
                with mock.patch.dict(os.environ, environment):
                    make(config)
            except kt.SchedulerConfigurationError:
                facts.setdefault(name, []).append(source)
    return facts


# The parts.


class Shop(kt.Service):
    def schedule(self) -> kt.JobHandle:
        return self.require_scheduler().jobs()


def core():
    facts = exports() | exports(".testing") | exports(".stores") | exports(".gunicorn")
    scheduler = kt.Scheduler()
    spell_out_jobs(facts, "", kt, print)
    spell_out_jobs(facts, "Scheduler.", scheduler)
    spell_out(facts, "Scheduler.copy", kt.Scheduler, scheduler.copy)
    facts["dialect values"] = [
        *accepted(lambda word: kt.CronExpression("0 0 2 * * ?", dialect=word), "katalyst quartz"),
        *accepted(lambda word: kt.CronExpression("0 2 * * *", dialect=word), "crontab apscheduler"),
    ]
    facts["missed values"] = accepted(
        lambda word: kt.cron("job", "0 0 2 * * ?", print, missed=word), "latest all"
    )
    with sample() as working:
        task = working.task("idle")(lambda: None)
        facts["Task.calls states"] = accepted(task.calls, "waiting running failed")
    report = kt.discover(scheduler, Shop())
    facts |= describe("discover's report", type(report))
    return facts | describe("discover's entry", type(report.registrations[0]))


def packaging():
    setup = setup_cfg()
    facts = {"name": setup["metadata"]["name"]}
    for extra, text in setup["options.extras_require"].items():
        if extra not in DEVELOPERS_EXTRAS:
            facts[f"extra {extra}"] = re.findall(r"^[\w-]+", text.lower(), re.M)
    for name, loaded in entry_points().items():
        facts[name] = "function" if callable(loaded) else fixtures(loaded)
    return facts


def fixtures(plugin):
    return [
        name
        for name, each in vars(plugin).items()
        # Since pytest 8.4, and before it.
        if type(each).__name__ == "FixtureFunctionDefinition"
        or hasattr(each, "_pytestfixturefunction")
    ]


def command_line():
    kind = argparse.ArgumentParser
    spy = mock.patch.object(
        kind, "parse_known_args", autospec=True, side_effect=kind.parse_known_args
    )
    with sample() as scheduler, spy as parsing:
        printed = json_of_commands(
            lambda word, *rest, status=0: command(
                word, "sample:it", *rest, scheduler=scheduler, status=status
            )
        )
    facts = argparse_commands("katalyst-threads", parsing.call_args_list[0].args[0])
    for dialect in ("postgresql", "mysql", "sqlite"):
        tables = re.findall(r"CREATE TABLE (?:IF NOT EXISTS )?(\w+)", command("schema", dialect))
        facts[f"schema {dialect} tables"] = tables
    return facts | printed


def status_page():
    with sample() as scheduler:
        app = dashboard(scheduler, authorize=lambda environ: True, control=lambda environ: True)
        facts = exports(".dashboard") | routes(partial(wsgi_get, app))
        facts |= actions(partial(wsgi_post, app))
    with kt.Scheduler([kt.fixed_rate("good", 60, lambda: None)]) as scheduler:
        status, *_ = wsgi_get(dashboard(scheduler, authorize=lambda environ: True), "/health")
    return facts | {"GET /health, when all is well": str(status)}


def log_fields():
    standard, handler, extras = logging.Logger("sample"), BufferingHandler(1000), []
    standard.addHandler(handler)
    sink = logger.add(lambda message: extras.append(set(message.record["extra"])))
    with sample(logger=logger), sample(logger=standard):
        pass
    logger.remove(sink)
    usual = {*vars(logging.makeLogRecord({})), "message"}
    added = [set(vars(record)) - usual for record in handler.buffer]
    return {
        "loguru": sorted(set.intersection(*extras)),
        "logging": sorted(set.intersection(*added)),
    }


def prometheus():
    from katalyst_threads.prometheus import SchedulerCollector

    with sample() as scheduler:
        metrics = list(SchedulerCollector(scheduler).collect())
    samples = [(metric.type, each) for metric in metrics for each in metric.samples]
    states = {each.labels["state"] for _, each in samples if "state" in each.labels}
    return {
        **exports(".prometheus"),
        **{each.name: f"{kind} {{{', '.join(sorted(each.labels))}}}" for kind, each in samples},
        "state values": sorted(states),
    }


def sentry():
    return exports(".sentry")


def flask():
    from flask import Flask

    from katalyst_threads.flask import FlaskScheduler

    def make(config, **options):
        app = Flask("sample")
        app.config.update(config)
        return app, FlaskScheduler(app, **options).scheduler_for(app)

    def run(*arguments, status=0):
        result = app.test_cli_runner().invoke(args=["scheduler", *arguments])
        assert result.exit_code == status, result.output
        return result.stdout

    facts, clock = exports(".flask"), VirtualClock(START)
    spell_out(facts, "FlaskScheduler", kt.Scheduler, FlaskScheduler)
    spell_out_jobs(facts, "FlaskScheduler.", FlaskScheduler())
    with without_settings():
        facts |= settings_read(make)
        app, scheduler = make({}, clock=clock, logger=logger)
    with at_work(scheduler, clock):
        printed = json_of_commands(run)
    return facts | click_commands("flask scheduler", app.cli.commands["scheduler"]) | printed


def django():
    """A process has only one Django project, with one scheduler, so this takes a new process."""
    with without_settings():
        child = subprocess.run([sys.executable, __file__, "django"], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


def django_in_this_process():
    from django import setup
    from django.conf import settings
    from django.core.management import (
        BaseCommand,
        CommandError,
        call_command,
        get_commands,
        load_command_class,
    )
    from django.test import RequestFactory, override_settings

    import katalyst_threads.django as glue

    def make(config):
        """Try it in a fork, since a process keeps the first scheduler that it makes."""
        if not (child := os.fork()):
            try:
                with override_settings(**config):
                    glue.scheduler.status()
            finally:
                os._exit(isinstance(sys.exception(), kt.SchedulerConfigurationError))
        if os.waitpid(child, 0)[1]:
            raise kt.SchedulerConfigurationError(config)

    def answer(request):
        for pattern in glue.dashboard_urls(authorize=lambda _: True, control=lambda _: True):
            if match := pattern.resolve(request.path[1:]):
                response = match.func(request, **match.kwargs)
                return response.status_code, response["Content-Type"], response.content
        return 404, "", b""

    def get(route):
        return answer(RequestFactory().get(route))

    def post(body):
        return answer(RequestFactory().post("/action", body, FORM, **SAME_ORIGIN))[0]

    def run(*arguments, status=0):
        output, found = io.StringIO(), 0
        try:
            call_command("scheduler", *arguments, stdout=output)
        except CommandError as error:
            found = error.returncode
        assert found == status, output.getvalue()
        return output.getvalue()

    clock = VirtualClock(START)
    options = keywords_of(kt.Scheduler) | {"clock": clock, "logger": logger}
    settings.configure(INSTALLED_APPS=[glue.__name__])
    setup()
    facts = settings_read(make)
    settings.KATALYST_OPTIONS = options
    with at_work(glue.scheduler, clock):
        facts |= {"KATALYST_OPTIONS keys": list(options)} | exports(".django") | routes(get)
        printed = json_of_commands(run)
        facts |= actions(post)
    parser = argparse.ArgumentParser()  # A bare one, without the flags that Django adds.
    load_command_class(get_commands()["scheduler"], "scheduler").add_arguments(parser)
    # Each command takes Django's flags too. They vary with its version, so one stands for all.
    djangos = {each.dest for each in BaseCommand().create_parser("", "")._actions}
    facts |= argparse_commands("manage.py scheduler", parser, djangos - {"help", "settings"})
    for word, each in parser._actions[-1].choices.items():
        flags = [action.dest for action in each._actions if action.option_strings]
        facts[f"call_command {word} keywords"] = [name for name in flags if name not in djangos]
    return facts | printed


PARTS = {
    each.__name__: each
    for each in (
        core,
        packaging,
        command_line,
        status_page,
        log_fields,
        prometheus,
        sentry,
        flask,
        django,
    )
}


def as_text(surface):
    """Write JSON with one fact on each line, or one item if the list is long."""

    def line(name, fact):
        text = json.dumps(fact)
        if len(text) > 100:
            text = json.dumps(fact, indent=2).replace("\n", "\n    ")
        return f"    {json.dumps(name)}: {text}"

    parts = [
        f'  "{part}": {{\n' + ",\n".join(line(*each) for each in facts.items()) + "\n  }"
        for part, facts in surface.items()
    ]
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    logger.remove()
    if sys.argv[1:] == ["django"]:
        print(json.dumps(django_in_this_process()))
    else:
        assert Path(kt.__file__).is_relative_to(ROOT), f"another copy is installed: {kt.__file__}"
        (commit,) = sys.argv[1:]
        text = as_text({name: read() for name, read in PARTS.items()})
        with file_of(commit).open("x") as file:
            file.write(text)
