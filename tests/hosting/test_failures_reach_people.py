"""Logging, mail and each run's context, in real Flask and Django projects."""

import textwrap

import pytest

from support.processes import write

DJANGO = pytest.mark.parametrize("site", ["django"], indirect=True)
FLASK = pytest.mark.parametrize("site", ["flask"], indirect=True)

PRELUDE = {
    "django": """
import django
django.setup()
from katalyst_threads.django import scheduler as app_scheduler
""",
    "flask": """
import flask, wsgi
app_scheduler = wsgi.jobs.scheduler_for(wsgi.app)
""",
}
PLAY = """
import contextlib, logging, logging.config
from katalyst_threads import fixed_rate
from katalyst_threads.testing import VirtualClock

def play(body, runs=1, **options):
    clock = VirtualClock(patience=30)
    copy = app_scheduler.copy(clock=clock, **options)
    for job in copy.status():
        copy.handle(job.name).cancel()
    copy.jobs(fixed_rate("job", 1, body))
    with copy:
        clock.advance(runs - 1)

def fail():
    raise ValueError("a visible failure")
"""
INI = """
[loggers]
keys = root
[handlers]
keys = console
[formatters]
keys =
[logger_root]
handlers = console
[handler_console]
class = StreamHandler
"""
DICT_CONFIG = """logging.config.dictConfig({
    "version": 1, "handlers": {"console": {"class": "logging.StreamHandler"}}, "root": {"handlers": ["console"]}
})"""


def run(site, *parts):
    text = "\n".join(map(textwrap.dedent, [PRELUDE[site.framework], PLAY, *parts]))
    return site.python(write(site.folder / "program.py", text)).finish()


@pytest.mark.parametrize("configure", [DICT_CONFIG, "logging.config.fileConfig('logging.ini')"])
def test_failures_stay_visible_whenever_existing_loggers_are_disabled(site, configure):
    write(site.folder / "logging.ini", INI)
    output = run(
        site,
        f"def configure():\n    {configure}",
        """
        logger = logging.getLogger("katalyst_threads")
        play(lambda: configure() or fail())
        assert logger.disabled
        play(fail)
        """,
    )
    assert output.count('Job "job" failed: ValueError: a visible failure\nTraceback') == 2


@FLASK
@pytest.mark.parametrize(
    ("choice", "shown"),
    [
        ("logger.setLevel('CRITICAL')", 0),
        ("logger.addFilter(lambda record: False)", 0),
        ("logging.disable()", 0),
        ("logger.addHandler(logging.NullHandler()); logger.propagate = False", 0),
        ("logger.addHandler(logging.StreamHandler())", 2),
    ],
)
def test_what_the_user_set_for_the_logger_is_respected(site, choice, shown):
    logger = "logger = logging.getLogger('katalyst_threads')"
    output = run(site, logger, choice, DICT_CONFIG, "play(fail)")
    assert output.count('Job "job" failed') == shown


@DJANGO
def test_djangos_admin_mail_gets_the_exception(site):
    with (site.folder / "settings.py").open("a") as file:
        file.write("""
ADMINS, EMAIL_BACKEND = [("Admin", "admin@example.com")], "django.core.mail.backends.console.EmailBackend"
LOGGING = {
    "version": 1,
    "handlers": {"mail": {"class": "django.utils.log.AdminEmailHandler", "level": "ERROR"}},
    "root": {"handlers": ["mail"]},
}
""")
    output = run(site, "play(fail, runs=2)")
    assert output.count('Subject: [Django] ERROR: Job "job" failed: ValueError: a visible') == 1
    assert "Exception Type: ValueError" in output


@DJANGO
def test_each_run_begins_with_djangos_default_language_and_time_zone(site):
    output = run(
        site,
        """
        from django.utils import timezone, translation

        def body():
            print(translation.get_language(), timezone.get_current_timezone_name())
            translation.activate("de"), timezone.activate("Europe/Berlin")

        translation.activate("fr"), timezone.activate("Europe/Paris")
        play(body, runs=2)
        """,
    )
    assert output.splitlines() == ["en-us Asia/Tokyo"] * 2


@DJANGO
@pytest.mark.parametrize("option", ["listeners=[query]", "monitors=[monitor]"])
def test_listeners_and_monitors_leave_no_connection_open(site, option):
    output = run(
        site,
        f"""
        from django.db import connections
        used = []

        def query(run):
            used.append(connections["default"])
            used[-1].cursor().execute("SELECT 1")

        @contextlib.contextmanager
        def monitor(run):
            yield
            query(run)

        play(lambda: None, {option})
        print([each.connection for each in used])
        """,
    )
    assert output.splitlines() == ["[None]"]


@FLASK
def test_listeners_and_monitors_get_an_app_context_that_is_torn_down(site):
    output = run(
        site,
        """
        wsgi.app.teardown_appcontext(lambda error: print("end of", flask.g.get("owner")))

        def own(name):
            print(name, "in", flask.current_app.name, "after", flask.g.get("owner"))
            flask.g.owner = name

        @contextlib.contextmanager
        def monitor(run):
            yield own("monitor")

        play(lambda: own("body"), monitors=[monitor], listeners=[lambda run: own("listener")])
        """,
    )
    assert output.splitlines() == [
        *("monitor in wsgi after None", "body in wsgi after None", "end of body", "end of monitor"),
        *("listener in wsgi after None", "end of listener"),
    ]
