"""The scheduler of a web app: where its settings come from, and when it starts."""

import logging
import os
import weakref
from collections.abc import Callable, Iterable, Mapping

from .._base.errors import SchedulerConfigurationError, SchedulerError, show
from .._base.validation import as_tuple
from .._engine.settings import HostContext
from .._jobs.job import Job
from .._scheduler.handle import JobHandle
from .._scheduler.placement import Host, split_tags
from .._scheduler.scheduler import Scheduler, SchedulerOptions
from ..stores._store import Store
from ..stores._url import database_alias
from . import server_exit, servers
from .store_setting import chosen_store

LOGGER = logging.getLogger("katalyst_threads")
SETTINGS = ("KATALYST_STORE", "KATALYST_ENABLED", "KATALYST_ONLY_TAGS", "KATALYST_SKIP_TAGS")

_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)

_prepared: "weakref.WeakSet[HostedScheduler]" = weakref.WeakSet()


class HostedScheduler(Scheduler):
    """A scheduler that starts in the processes that serve its app's requests, and no others."""

    def __init__(
        self,
        jobs: Iterable[Job],
        options: SchedulerOptions,
        *,
        settings: Mapping[str, object],
        database: Callable[[str], Store],
        context: HostContext,
        is_testing: Callable[[], bool],
        eager_setting: Callable[[], object],
        is_loading: Callable[[], bool] = lambda: False,
    ) -> None:
        options = options.copy()
        found = {**settings, **{name: text for name, text in os.environ.items() if text.strip()}}
        if "store" not in options and "KATALYST_STORE" in found:
            store = chosen_store(found["KATALYST_STORE"], settings.get("KATALYST_STORE"), database)
            options["store"] = store  # type: ignore[typeddict-item]
        if (alias := database_alias(options.get("store"))) is not None:
            options["store"] = database(alias)
        options.setdefault("only_tags", split_tags(found.get("KATALYST_ONLY_TAGS")))
        options.setdefault("skip_tags", split_tags(found.get("KATALYST_SKIP_TAGS")))
        options["logger"] = options.get("logger") or LOGGER
        options["around"] = (context, *as_tuple(options.get("around", ()), "around"))
        super().__init__(jobs, **options)
        self._enabled = _is_on("KATALYST_ENABLED", found.get("KATALYST_ENABLED", True))
        # A test may change this setting at any time, so it is read at each use.
        in_environment = os.environ.get("KATALYST_EAGER", "").strip()
        self._eager_setting = (lambda: in_environment) if in_environment else eager_setting
        self._is_eager()
        self._settings, self._settings_read = settings, [settings.get(name) for name in SETTINGS]
        self._store_chosen = "store" in options
        self._server_with_workers = servers.server_with_workers()  # A request's thread cannot tell.
        self._is_testing = is_testing
        self._is_loading = is_loading
        self._served_in: int | None = None
        self._start_failed = False
        self._supervisor.host = self._host = Host(
            is_web_app=True,
            is_switched_off=not self._enabled,
            is_loading=lambda: is_loading() or servers.importing_app(),
            is_under_test=lambda: is_testing() or (not self.is_running and self._is_eager()),
            is_eager=self._is_eager,
            why_it_will_not_start=self._why_not_here,
            is_master=servers.in_master,
        )
        self._first_request_in: int | None = None
        self._warned_in: int | None = None

    def jobs(self, *jobs: Job, replace: bool = False, cancel_running: bool = True) -> JobHandle:
        handle = super().jobs(*jobs, replace=replace, cancel_running=cancel_running)
        if not (self._enabled or self.is_running or self._is_loading()):
            for job in jobs:
                template = 'Job "{job}" will not run: KATALYST_ENABLED turns the scheduler off here'
                self._supervisor.log.emit("WARNING", template, job=job.name)
        return handle

    def declare(self, job: Job) -> None:
        """Register a job that a decorator declares.

        One that is declared while the app loads gets no warning where the scheduler is turned
        off, because the process that runs the jobs loads the app too.
        """
        if self._served_in is None:
            super().jobs(job)
        else:
            self.jobs(job)

    def _register(self, job: Job) -> None:
        self.declare(job)

    def should_run(self) -> bool:
        """Tell whether it has jobs that should run where the app serves."""
        return self._enabled and bool(self._supervisor.registry.live) and not self._is_testing()

    def prepare_for_server(self) -> bool:
        """Let a server's hook start the jobs in each worker. Tell whether one is sure to."""
        _prepared.add(self)
        server_exit.arrange_drain()  # Now, because only the main thread can set a handler.
        return servers.when_uwsgi_serves(self.start_if_serving)

    def on_request(self) -> None:
        """Start if need be. Some servers show themselves only when they pass on a request."""
        self.start_if_serving()
        if self._first_request_in != os.getpid() and self.is_running:
            self._first_request_in = os.getpid()
            self._arrange_drain()

    def start_if_serving(self) -> None:
        """Start, unless this is a test or a server's master, or the jobs are turned off here."""
        # A test's helper may have replaced the host. KATALYST_EAGER alone does not keep jobs off.
        is_under_test = self._is_testing() or self._supervisor.host is not self._host
        if self._served_in == os.getpid() or is_under_test or servers.in_master():
            return
        try:
            if not self._enabled:
                self._supervisor.log.emit(
                    "INFO", "Scheduler not started: KATALYST_ENABLED turns it off here"
                )
            elif not self._supervisor.stopped:
                self._arrange_drain()
                self.start()
        except SchedulerError as error:
            # Keep serving requests without the jobs. The next request tries again.
            if not self._start_failed:
                self._supervisor.log.failure("The scheduler could not start", error)
            self._start_failed = True
        else:
            self._served_in = os.getpid()

    def _is_eager(self) -> bool:
        value = self._eager_setting()
        return value is not None and _is_on("KATALYST_EAGER", value)

    def _arrange_drain(self) -> None:
        server_exit.arrange_drain()
        if self._warned_in != os.getpid() and (warning := server_exit.drain_warning()):
            self._warned_in = os.getpid()
            self._supervisor.log.emit("WARNING", "{}", warning)

    def _why_not_here(self) -> str | None:
        # While the app loads it is too early to tell, because `scheduler run` loads it too.
        if self._is_loading() or servers.in_system_checks():
            return None
        if servers.in_other_command():
            return "this is a command that runs no jobs"
        if self._enabled or (self._served_in is None and servers.importing_app()):
            return None
        return "KATALYST_ENABLED turns the scheduler off here"

    def _log_start(self) -> None:
        super()._log_start()
        if self._is_eager():
            self._supervisor.log.emit(
                "WARNING",
                "KATALYST_EAGER is for tests. Calls that are due now run inside the request, with "
                "one attempt, and a process that has not started the scheduler drops the others.",
            )
        for name, value in zip(SETTINGS, self._settings_read, strict=True):
            if self._settings.get(name) != value:
                self._supervisor.log.emit(
                    "WARNING", "{} is ignored: set it before init_app(app).", name
                )
        if not self._store_chosen and (
            server := servers.forking_server() or self._server_with_workers
        ):
            self._supervisor.log.emit(
                "WARNING",
                "Under {} with no store, each worker runs every job. To run each tick once, set "
                "KATALYST_STORE=database for the app's own, or KATALYST_STORE=sqlite:///jobs.db "
                "(or set it to None, if this is what you want).",
                server,
            )


def start_all() -> None:
    """Start the scheduler of every app that this worker has loaded."""
    for scheduler in list(_prepared):
        scheduler.start_if_serving()


def show_log() -> None:
    """Give a command's process the INFO lines too, unless the project has set logging up."""
    if not LOGGER.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        LOGGER.addHandler(handler)
        LOGGER.setLevel(LOGGER.level or logging.INFO)


def _is_on(setting: str, value: object) -> bool:
    is_on = _SWITCH.get(str(value).strip().lower())
    if is_on is None:
        raise SchedulerConfigurationError(
            f"{setting} must be one of {', '.join(_SWITCH)}; got {show(value)}."
        )
    return is_on
