"""Jobs in a Flask app: they run where it serves, each attempt in a fresh app context."""

import threading
import weakref
from collections.abc import Iterable
from functools import partial
from typing import Unpack

from ._base.errors import (
    SchedulerConfigurationError,
    SchedulerStateError,
    missing_extra,
    show,
)
from ._base.validation import as_tuple
from ._engine.settings import Around, HostContext
from ._hosting.commands import COMMANDS, MISUSED, Argument, Command, Target
from ._hosting.hosted_scheduler import HostedScheduler, show_log
from ._jobs.job import Job, as_jobs
from ._scheduler.registry import Globals, advice_on_name, running_module
from ._scheduler.scheduler import Scheduler, SchedulerOptions, addressed_supervisor, supervisor_of
from ._scheduler.supervisor import Supervisor
from ._scheduler.task_access import task_calls
from ._tasks.control import TaskSource
from ._tasks.declaration import TaskJob
from ._tasks.decorators import Decorators
from ._tasks.task_calls import TaskCalls
from .stores import SQLAlchemyStore
from .stores._url import database_alias

try:
    import click
    from flask import Flask, current_app, has_app_context, request_started
    from flask.globals import app_ctx
except ImportError as error:
    raise ImportError(missing_extra(__name__, "flask")) from error

__all__ = ["FlaskScheduler"]

_KEY = "katalyst_threads"


class FlaskScheduler(Decorators):
    """The Flask extension, which declares jobs and gives each app its own `Scheduler` of them.

    The jobs run in the processes that serve requests, each attempt in a fresh app context. They
    do not run under `app.testing` or other `flask` commands.

    Args:
        app: An app to call `init_app` for. With an app factory, leave it out.
        jobs: Jobs to declare now. More can be added with the decorators.
        **options: Options of `Scheduler`. Without `store`, the setting `KATALYST_STORE` is used.

    Raises:
        SchedulerConfigurationError: If an option is wrong, or two jobs have the same name.

    Example:
        >>> jobs = FlaskScheduler(app)
        >>> @jobs.cron("nightly", "0 0 2 * * ?")
        ... def nightly(): ...
    """

    def __init__(
        self,
        app: Flask | None = None,
        *,
        jobs: Iterable[Job] = (),
        **options: Unpack[SchedulerOptions],
    ) -> None:
        # Each app reads these again, so an iterator would be used up by the first.
        options["around"] = as_tuple(options.get("around", ()), "around")
        options["listeners"] = as_tuple(options.get("listeners", ()), "listeners")
        options["monitors"] = as_tuple(options.get("monitors", ()), "monitors")
        options["propagate"] = as_tuple(options.get("propagate", ()), "propagate")
        checked = options.copy()  # A bad option is refused here, where it is written.
        if database_alias(options.get("store")) is not None:
            checked["store"] = None
        placement = supervisor_of(Scheduler(**checked)).placement
        if "only_tags" in options:
            options["only_tags"] = placement.only
        if "skip_tags" in options:
            options["skip_tags"] = placement.skip
        self._options = options
        self._declared: dict[str, Job] = {}
        self._declared_by: dict[str, Globals] = {}
        self._schedulers: weakref.WeakSet[HostedScheduler] = weakref.WeakSet()
        for job in as_jobs(as_tuple(jobs, "jobs")):
            self._register(job)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Attach a scheduler and the `flask scheduler` commands to `app`.

        Args:
            app: Its `KATALYST_` settings are read now, so set its config first.

        Raises:
            SchedulerConfigurationError: If a setting is wrong.
            SchedulerStateError: If the app has another `FlaskScheduler`.
        """
        if not isinstance(app, Flask):
            raise SchedulerConfigurationError(f"FlaskScheduler needs a Flask app; got {show(app)}.")
        if (existing := app.extensions.get(_KEY)) is not None:
            if existing in self._schedulers:
                return
            raise SchedulerStateError(
                f"The app {app.name!r} has another FlaskScheduler. Use only one."
            )
        scheduler = HostedScheduler(
            self._declared.values(),
            self._options,
            settings=app.config,
            database=partial(_database_of, app),
            context=HostContext(app.app_context, for_test=partial(_context_for_test, app)),
            eager_setting=lambda: app.config.get("KATALYST_EAGER"),
            is_testing=lambda: app.testing,
        )
        app.extensions[_KEY] = scheduler
        self._schedulers.add(scheduler)
        app.cli.add_command(_command_group(scheduler))
        scheduler.prepare_for_server()

    def scheduler_for(self, app: Flask) -> Scheduler:
        """Return an app's own scheduler.

        Args:
            app: A Flask app, or `current_app`.

        Raises:
            SchedulerStateError: If `init_app` was not called for it.
        """
        scheduler: Scheduler | None = app.extensions.get(_KEY)
        if scheduler is None or scheduler not in self._schedulers:
            raise SchedulerStateError(
                f"The app {app.name!r} has no scheduler. Call init_app(app) first."
            )
        return scheduler

    def _calls_of(self, job: TaskJob) -> TaskCalls:
        return task_calls(self._current_supervisor(), job)

    def _task_source(self) -> TaskSource:
        return self._current_supervisor().process().tasks()

    def _current_supervisor(self) -> Supervisor:
        schedulers: list[Scheduler] = list(self._schedulers)
        if has_app_context():
            schedulers = [self.scheduler_for(current_app)]
        if len(schedulers) != 1:
            raise SchedulerStateError(
                "A task belongs to the current app, and there is none. Use it in a request or "
                "inside `with app.app_context():`, after init_app(app)."
            )
        return addressed_supervisor(schedulers[0])

    def _register(self, job: Job) -> None:
        if job.name in self._declared:
            advice = advice_on_name(
                self._declared[job.name],
                self._declared_by[job.name],
                job,
                "Choose another name. Inside an app factory, use the decorators of "
                "scheduler_for(app), which belong to that app alone.",
            )
            raise SchedulerConfigurationError(f'Job "{job.name}" is already declared. {advice}')
        for scheduler in list(self._schedulers):
            if not supervisor_of(scheduler).stopped:
                scheduler.declare(job)
        self._declared[job.name], self._declared_by[job.name] = job, running_module()


def _context_for_test(app: Flask) -> Around:
    """Enter the test's own app context again, if it has one. That runs no teardown."""
    context = app_ctx._get_current_object() if has_app_context() else None  # type: ignore[attr-defined]  # noqa: SLF001  Documented.
    return (lambda: context) if context and context.app is app else app.app_context


def _database_of(app: Flask, bind: str) -> SQLAlchemyStore:
    if (extension := app.extensions.get("sqlalchemy")) is None:
        raise SchedulerConfigurationError(
            'The store "database" needs Flask-SQLAlchemy. Call db.init_app(app) before the '
            "scheduler's init_app(app), or pass store=SQLAlchemyStore(engine)."
        )
    with app.app_context():
        engines = dict(extension.engines)
    is_default = not bind or (bind == "default" and bind not in engines)  # As Django calls it.
    if (engine := engines.get(None if is_default else bind)) is None:
        choices = [f"database:{each}" if each else "database" for each in engines]
        raise SchedulerConfigurationError(
            f"Flask-SQLAlchemy has no bind {show(bind or None)} for the store. "
            f"Choose one of {show(choices)}."
        )
    return SQLAlchemyStore(engine)


@request_started.connect
def _start_on_request(app: Flask, **_: object) -> None:
    if scheduler := app.extensions.get(_KEY):
        scheduler.on_request()


def _command_group(scheduler: Scheduler) -> click.Group:
    def run(until: threading.Event) -> None:
        show_log()
        scheduler.run(until)

    commands = [_click_command(each, Target(scheduler, run)) for each in COMMANDS.values()]
    return click.Group("scheduler", commands, help="Run, inspect and control the app's jobs.")


def _click_command(command: Command, target: Target) -> click.Command:
    def carry_out(**values: object) -> None:
        result = command.carry_out(target, values)
        if result.output:
            click.echo(result.output)
        if result.error:
            raise (_UsageError if result.status == MISUSED else click.ClickException)(result.error)
        if result.status:
            click.get_current_context().exit(result.status)

    parameters = [_click_parameter(each) for each in command.arguments]
    return click.Command(command.name, callback=carry_out, params=parameters, help=command.help)


def _click_parameter(argument: Argument) -> click.Parameter:
    name, text, flag, metavar, kind, optional = argument
    if flag is None:
        return click.Argument([name], required=not optional, type=kind)
    sentence = f"{text[0].upper()}{text[1:]}."
    if metavar is None:
        return click.Option([flag, name], is_flag=True, help=sentence)
    return click.Option([flag, name], type=kind, metavar=metavar, help=sentence)


class _UsageError(click.ClickException):
    """A mistake on the command line, for click to print."""

    exit_code = MISUSED
