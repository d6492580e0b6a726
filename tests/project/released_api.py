"""Reads the public surface from the code, and compares it with that of a release.

To store a new release's surface, run this at its commit, with the `test` extra installed:

    python tests/project/released_api.py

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
from importlib import import_module
from importlib.metadata import EntryPoint
from inspect import Parameter
from logging.handlers import BufferingHandler
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from wsgiref.util import setup_testing_defaults

from loguru import logger

import katalyst_threads as kt
from katalyst_threads.dashboard import dashboard
from katalyst_threads.testing import VirtualClock

ROOT = Path(__file__).parents[2]
FILE = ROOT / "tests" / "data" / "released-api.json"
START = datetime(2026, 1, 1, tzinfo=UTC)

# The limits that docs/api.md sets.
NO_CONSTRUCTOR = {"Job", "JobHandle", "Run"}
ONLY_MEMBERS = {"VirtualClock": {"advance", "jump", "now", "monotonic"}}
DEVELOPERS_EXTRAS = {"bench", "lint", "test"}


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
            with suppress(TypeError):
                call(*arguments, **{option: value})
                words += [] if option in parse(facts[name]) else [f"[{option}]"]
        facts[name] = f"{head}{', '.join(words)}".removesuffix(", ") + ")"


def spell_out_jobs(facts, prefix, owner, *body):
    schedules = {"cron": ["0 0 2 * * ?"], "fixed_rate": [1], "fixed_delay": [1], "one_time": []}
    for kind, schedule in schedules.items():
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
    return facts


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


def argparse_commands(name, parser):
    facts, arguments, flags = {}, [], []
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for word, command in action.choices.items():
                facts |= argparse_commands(f"{name} {word}", command)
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


def command(*arguments, scheduler=None):
    """Run `katalyst-threads` in this process, where the TARGET `sample:it` is `scheduler`."""
    with (
        mock.patch.object(sys, "argv", ["katalyst-threads", *arguments]),
        mock.patch.object(sys, "path", sys.path.copy()),
        redirect_stdout(io.StringIO()) as output,
    ):
        sys.modules["sample"] = SimpleNamespace(it=scheduler, __spec__=None)
        try:
            assert not entry_points()["console_scripts katalyst-threads"]()
        finally:
            del sys.modules["sample"]
    return output.getvalue()


# What a running scheduler gives out.


@contextmanager
def at_work(scheduler, clock):
    """Run jobs that between them give a value to every field."""
    scheduler.jobs(
        kt.fixed_rate("good", 10, lambda: kt.sleep(3), tags="tag"),
        kt.fixed_rate("bad", 5, lambda: 1 / 0),
    )
    with scheduler:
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


def in_manual(pattern):
    pages = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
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


def wsgi_get(app, route):
    environ, start_response = {"PATH_INFO": route}, mock.Mock()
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
        bad = {name: "senseless"}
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
        listing = command("list", "sample:it", "--json", scheduler=scheduler)
    facts = argparse_commands("katalyst-threads", parsing.call_args_list[0].args[0])
    return facts | {"list --json keys": json_keys(json.loads(listing))}


def status_page():
    with sample() as scheduler:
        app = dashboard(scheduler, authorize=lambda environ: True)
        facts = exports(".dashboard") | routes(lambda route: wsgi_get(app, route))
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
        return exports(".prometheus") | {
            each.name: f"{metric.type} {{{', '.join(sorted(each.labels))}}}"
            for metric in SchedulerCollector(scheduler).collect()
            for each in metric.samples
        }


def flask():
    from flask import Flask

    from katalyst_threads.flask import FlaskScheduler

    def make(config, **options):
        app = Flask("sample")
        app.config.update(config)
        return app, FlaskScheduler(app, **options).scheduler_for(app)

    facts, clock = exports(".flask"), VirtualClock(START)
    spell_out(facts, "FlaskScheduler", kt.Scheduler, FlaskScheduler)
    spell_out_jobs(facts, "FlaskScheduler.", FlaskScheduler())
    with without_settings():
        facts |= settings_read(make)
        app, scheduler = make({}, clock=clock, logger=logger)
    with at_work(scheduler, clock):
        listing = app.test_cli_runner().invoke(args=["scheduler", "list", "--json"]).stdout
    facts |= click_commands("flask scheduler", app.cli.commands["scheduler"])
    return facts | {"list --json keys": json_keys(json.loads(listing))}


def django():
    """A process has only one Django project, with one scheduler, so this takes a new process."""
    with without_settings():
        child = subprocess.run([sys.executable, __file__, "django"], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


def django_in_this_process():
    from django import setup
    from django.conf import settings
    from django.core.management import call_command, get_commands, load_command_class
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

    def get(route):
        for pattern in glue.dashboard_urls(authorize=lambda request: True):
            if match := pattern.resolve(route[1:]):
                response = match.func(RequestFactory().get(route), **match.kwargs)
                return response.status_code, response["Content-Type"], response.content
        return 404, "", b""

    clock = VirtualClock(START)
    options = keywords_of(kt.Scheduler) | {"clock": clock, "logger": logger}
    settings.configure(INSTALLED_APPS=[glue.__name__])
    setup()
    facts = settings_read(make)
    settings.KATALYST_OPTIONS = options
    with at_work(glue.scheduler, clock):
        facts |= {"KATALYST_OPTIONS keys": list(options)} | exports(".django") | routes(get)
        listing = call_command("scheduler", "list", "--json", stdout=io.StringIO())
    parser = argparse.ArgumentParser()  # A bare one, without the flags that Django adds.
    load_command_class(get_commands()["scheduler"], "scheduler").add_arguments(parser)
    facts |= argparse_commands("manage.py scheduler", parser)
    return facts | {"list --json keys": json_keys(json.loads(listing))}


PARTS = {
    each.__name__: each
    for each in (core, packaging, command_line, status_page, log_fields, prometheus, flask, django)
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
        FILE.write_text(as_text({name: read() for name, read in PARTS.items()}))
