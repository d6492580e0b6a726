"""Jobs in a Flask app: they run where it serves, each attempt in a fresh app context."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Unpack

from ._base.errors import (
    SchedulerConfigurationError,
    SchedulerError,
    SchedulerStateError,
    missing_extra,
    show,
)
from ._base.validation import as_tuple
from ._hosting import commands
from ._hosting.hosted_scheduler import HostedScheduler, show_log
from ._jobs.job import Job, as_jobs
from ._scheduler.scheduler import Scheduler, SchedulerOptions, supervisor_for_calls, supervisor_of
from ._scheduler.supervisor import Supervisor
from ._scheduler.task import Decorators

try:
    import click
    from flask import Flask, current_app, has_app_context, request_started
except ImportError as error:
    raise ImportError(missing_extra(__name__, "flask")) from error

__all__ = ["FlaskScheduler"]

_KEY = "katalyst_threads"


class FlaskScheduler(Decorators):
    """Declares jobs, and gives each Flask app its own `Scheduler` of them.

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
        placement = supervisor_of(Scheduler(**options)).placement  # A bad option is refused here.
        if "only_tags" in options:
            options["only_tags"] = placement.only
        if "skip_tags" in options:
            options["skip_tags"] = placement.skip
        self._options = options
        self._declared: dict[str, Job] = {}
        self._schedulers: weakref.WeakSet[HostedScheduler] = weakref.WeakSet()
        for job in as_jobs(as_tuple(jobs, "jobs")):
            self._register(job)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """Give `app` its scheduler and its `flask scheduler` commands.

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
            context=app.app_context,
            is_testing=lambda: app.testing,
        )
        app.extensions[_KEY] = scheduler
        self._schedulers.add(scheduler)
        app.cli.add_command(_command_group(scheduler))
        scheduler.prepare_for_server()

    def scheduler_for(self, app: Flask) -> Scheduler:
        """Give an app's own scheduler.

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

    def _supervisor_for_calls(self) -> Supervisor:
        schedulers: list[Scheduler] = list(self._schedulers)
        if has_app_context():
            schedulers = [self.scheduler_for(current_app)]
        if len(schedulers) != 1:
            raise SchedulerStateError(
                "A task belongs to the current app, and there is none. Use it in a request or "
                "inside `with app.app_context():`, after init_app(app)."
            )
        return supervisor_for_calls(schedulers[0])

    def _register(self, job: Job) -> None:
        if job.name in self._declared:
            raise SchedulerConfigurationError(
                f'Job "{job.name}" is already declared. Choose another name. Inside an app '
                "factory, use the decorators of scheduler_for(app), which belong to that app alone."
            )
        for scheduler in list(self._schedulers):
            if not supervisor_of(scheduler).stopped:
                scheduler.declare(job)
        self._declared[job.name] = job


@request_started.connect
def _start_on_request(app: Flask, **_: object) -> None:
    if scheduler := app.extensions.get(_KEY):
        scheduler.on_request()


def _command_group(scheduler: Scheduler) -> click.Group:
    group = click.Group("scheduler", help="Run, list or trigger the app's jobs.")

    @group.command("run", help=commands.HELP["run"])
    @click.option("--for", "seconds", type=float, metavar="SECONDS", help="Stop after this long.")
    def run(seconds: float | None) -> None:
        show_log()
        with _as_usage_error(), commands.event_set_after(seconds) as until:
            scheduler.run(until)

    @group.command("list", help=commands.HELP["list"])
    @click.option("--json", "json_wanted", is_flag=True, help="Print JSON.")
    def listing(json_wanted: bool) -> None:
        click.echo(commands.listing(scheduler, json_wanted=json_wanted))

    @group.command("trigger", help=commands.HELP["trigger"])
    @click.argument("name")
    def trigger(name: str) -> None:
        with _as_usage_error():
            succeeded, text = commands.trigger(scheduler, name)
        if not succeeded:
            raise click.ClickException(text)
        click.echo(text)

    @group.command("calls", help=commands.HELP["calls"])
    @click.argument("name")
    @click.option("--failed", is_flag=True, help="Only the failed ones.")
    @click.option("--json", "json_wanted", is_flag=True, help="Print JSON.")
    def calls(name: str, failed: bool, json_wanted: bool) -> None:
        with _as_usage_error():
            click.echo(commands.calls(scheduler, name, failed=failed, json_wanted=json_wanted))

    return group


class _UsageError(click.ClickException):
    exit_code = 2


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except SchedulerError as error:
        raise _UsageError(str(error)) from None
