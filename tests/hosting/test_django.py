import pytest

from support.processes import write
from support.servers import PASSWORD, on

pytestmark = pytest.mark.parametrize("site", ["django"], indirect=True)


def add_settings(site, text):
    with (site.folder / "settings.py").open("a") as file:
        file.write(f"\n{text}\n")


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_a_job_recovers_from_a_dropped_connection_and_idle_jobs_hold_none(site, server):
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "postgres",
        "USER": "tester",
        "PASSWORD": PASSWORD,
        "HOST": "127.0.0.1",
        "PORT": server.port,
        "CONN_MAX_AGE": None,
    }
    add_settings(site, f"DATABASES = {{'default': {database}}}")
    write(
        site.folder / "shop/jobs.py",
        """
        from django.db import connection
        from katalyst_threads import current_run
        from katalyst_threads.django import scheduler

        def query(*_):
            connection.cursor().execute("SELECT 1")

        @scheduler.fixed_delay("job", 0.01, on_error=query, on_success=query)
        def job():
            if current_run().count == 2:
                connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
            query()
            if current_run().count == 3:
                scheduler.handle("job").pause()

        @scheduler.fixed_delay("report", 0.01)
        def report():
            print([str(run.outcome) for run in scheduler.status()[0].history])
    """,
    )
    process = site.command("scheduler", "run")
    process.expect("['success', 'failure', 'success']")
    process.until(lambda: server.connections() == 0)
    assert "callback" not in process.terminate()


@on("postgres")
@pytest.mark.parametrize(("max_age", "connections"), [(600, 1), (0, 20)])
def test_a_busy_thread_follows_conn_max_age_and_an_idle_one_holds_no_connection(
    site, server, max_age, connections
):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "tester"}
    database |= {
        "PASSWORD": PASSWORD,
        "HOST": "127.0.0.1",
        "PORT": server.port,
        "CONN_MAX_AGE": max_age,
    }
    add_settings(site, f"DATABASES = {{'default': {database}}}")
    write(
        site.folder / "shop/jobs.py",
        """
        from django.db import connection
        from katalyst_threads.django import scheduler

        backends = []

        @scheduler.task("query")
        def query():
            backends.append(connection.cursor().execute("SELECT pg_backend_pid()").fetchone())
            if len(backends) == 20:
                print(f"used {len(set(backends))}.")

        for _ in range(20):
            query.schedule()
    """,
    )
    process = site.command("scheduler", "run")
    process.expect(f"used {connections}.")
    process.until(lambda: server.connections() == 0)


def test_katalyst_options_reach_the_scheduler(site):
    add_settings(
        site, "KATALYST_OPTIONS = {'time_zone': 'Asia/Kolkata', 'store': 'sqlite:///options.db'}"
    )
    assert "IST" in site.command("scheduler", "list", KATALYST_STORE="sqlite:///env.db").finish()
    assert [path.name for path in site.folder.glob("*.db")] == ["options.db"]


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("KATALYST_OPTIONS = {'GRACE': 1}", "keys among time_zone, grace"),
        ("INSTALLED_APPS = []", "to INSTALLED_APPS"),
    ],
)
def test_mistakes_in_the_settings_are_named(site, setting, remedy):
    add_settings(site, setting)
    assert remedy in site.python("wsgi.py").finish(status=1)


def test_where_it_is_disabled_only_a_late_job_warns(site):
    add_settings(site, "KATALYST_ENABLED = False")
    late = "import wsgi, katalyst_threads.django as k; k.scheduler.one_time('late')(print); assert not k.scheduler.is_running"
    (warning,) = site.python("-c", late).finish().splitlines()
    assert '"late" will not run' in warning


def test_a_forgotten_start_is_warned_of_once(site):
    wsgi = site.folder / "wsgi.py"
    wsgi.write_text(wsgi.read_text().replace("start()", ""))
    server = site.command("runserver", "--noreload", site.address)
    for _ in range(2):
        site.get(server)
    assert server.output.count("call katalyst_threads.django.start()") == 1


def test_a_frozen_exception_passes_through_the_jobs_context_unchanged(site):
    write(
        site.folder / "shop/jobs.py",
        """
        import dataclasses
        from katalyst_threads.django import scheduler

        @dataclasses.dataclass(frozen=True)
        class Declined(Exception):
            code: int

        @scheduler.fixed_delay("job", 600)
        def job():
            raise Declined(7)
    """,
    )
    output = site.command("scheduler", "trigger", "job").finish(status=1)
    assert "Declined: 7" in output and "FrozenInstanceError" not in output


def test_settings_can_be_chosen_after_the_verb(site):
    write(site.folder / "more/other.py", "from settings import *\nTIME_ZONE = 'Asia/Kolkata'")
    options = ["--settings=other", "--pythonpath", "more", "--no-color"]
    assert "IST" in site.command("scheduler", "list", *options).finish()
