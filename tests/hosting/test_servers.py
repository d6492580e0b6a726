"""Where jobs run under each real host."""

import json
import re
import signal
from importlib.util import find_spec

import pytest

from support import missing
from support.processes import write

pytestmark = pytest.mark.slow

STORE = {"KATALYST_STORE": "sqlite:///jobs.db"}
FLASK = pytest.mark.parametrize("site", ["flask"], indirect=True)
DJANGO = pytest.mark.parametrize("site", ["django"], indirect=True)


def assert_runs_only_where_it_serves(site, server):
    serving = site.get(server)
    site.tick_more(server)
    server.expect("a visible failure")
    assert site.pids() == {serving} and "No job runs here" not in server.output


def assert_a_run_in_flight_finishes(site, server, number=signal.SIGTERM):
    (site.folder / "be-slow").touch()
    server.until(lambda: site.pids("began"))
    server.send(number)
    server.finish()
    assert site.pids("finished") == site.pids("began")


class TestDevelopmentServers:
    @FLASK
    @pytest.mark.parametrize("reloader", ["--reload", "--no-reload"])
    def test_flask_run(self, site, reloader):
        assert_runs_only_where_it_serves(site, site.command("run", "--port", site.port, reloader))

    @FLASK
    @pytest.mark.parametrize("debug", [[], ["debug"]])
    def test_app_run(self, site, debug):
        assert_runs_only_where_it_serves(site, site.python("wsgi.py", site.port, *debug))

    @DJANGO
    @pytest.mark.parametrize("reloader", [[], ["--noreload"]])
    def test_runserver(self, site, reloader):
        server = site.command("runserver", site.address, *reloader)
        site.tick_more(server)
        assert_runs_only_where_it_serves(site, server)


class TestGunicorn:
    @staticmethod
    def serve(site, *options, hook=False, workers=2, **env):
        find_spec("gunicorn") or missing("gunicorn")
        write(
            site.folder / "gunicorn.conf.py",
            "from katalyst_threads.gunicorn import post_worker_init" * hook,
        )
        return site.python(
            "-m",
            "gunicorn",
            "-b",
            site.address,
            "-w",
            workers,
            *options,
            "wsgi",
            HOME=str(site.folder),
            **env,
        )

    @staticmethod
    def workers(server):
        return [int(pid) for pid in re.findall(r"Booting worker with pid: (\d+)", server.output)]

    @pytest.mark.parametrize("preload", [[], ["--preload"]])
    def test_with_the_hook_jobs_run_in_each_worker_from_boot(self, site, preload):
        server = self.serve(site, *preload, hook=True)
        server.until(lambda: len(site.pids()) == 2)
        assert site.pids() == set(self.workers(server))
        server.until(lambda: server.output.count("KATALYST_STORE=sqlite:///jobs.db") == 2)
        assert server.output.count("KATALYST_STORE=database") == 2

    @pytest.mark.parametrize("options", [[], ["--preload"], ["--preload", "--threads", "2"]])
    def test_without_it_they_run_from_the_first_request_at_the_latest(self, site, options):
        server = self.serve(site, *options, workers=1, KATALYST_STORE="None")
        if site.framework == "django" and not options:
            site.tick_more(server)
        assert_runs_only_where_it_serves(site, server)
        assert "each worker runs every job" not in server.terminate()

    @pytest.mark.parametrize("preload", [[], ["--preload"]])
    def test_four_workers_run_each_tick_once_across_recycling_and_a_reload(self, site, preload):
        server = self.serve(site, "--max-requests", "1", *preload, hook=True, workers=4, **STORE)
        site.tick_more(server)
        for booted in range(5, 9):
            site.get(server)
            site.tick_more(server, 10)
            server.until(lambda booted=booted: len(self.workers(server)) == booted)
        assert set(site.gaps()) == {0.1}
        server.send(signal.SIGHUP)
        server.until(lambda: site.pids() & set(self.workers(server)[8:]))
        site.tick_more(server, 10)
        assert_a_run_in_flight_finishes(site, server)
        # A reload may leave no worker up for a moment, and the ticks of that become one run.
        assert min(site.gaps()) == 0.1 and sum(gap > 0.1 for gap in site.gaps()) <= 1
        assert server.pid not in site.pids()


class TestUwsgi:
    @staticmethod
    def serve(site, *options, **env):
        write(
            site.folder / "earlier.py",
            "import uwsgi\nuwsgi.post_fork_hook = lambda: print('the earlier hook')",
        )
        launch = "import sys, pyuwsgi; pyuwsgi.run(sys.argv[1:])"
        common = [
            "--http-socket",
            site.address,
            "--master",
            "--die-on-term",
            "--need-app",
            "--import",
            "earlier",
        ]
        find_spec("pyuwsgi") or missing("pyuwsgi")
        return site.python("-c", launch, *common, "--module", "wsgi", *options, **env)

    @pytest.mark.parametrize("lazy", [[], ["--lazy-apps"]])
    def test_jobs_run_in_the_workers_from_boot(self, site, lazy):
        server = self.serve(site, "--processes", "2", "--mule", *lazy)
        server.until(lambda: len(site.pids()) == 2)
        site.tick_more(server, 10)
        assert site.pids() == {
            int(pid) for pid in re.findall(r"spawned uWSGI worker \d \(pid: (\d+)", server.output)
        }
        assert "Under uWSGI with no store" in server.output
        assert lazy or "the earlier hook" in server.output

    @pytest.mark.parametrize("lazy", [[], ["--lazy-apps"]])
    def test_with_a_store_each_tick_runs_once_and_a_run_in_flight_finishes(self, site, lazy):
        server = self.serve(site, "--processes", "4", *lazy, **STORE)
        site.tick_more(server, 20)
        assert_a_run_in_flight_finishes(site, server)
        assert set(site.gaps()) == {0.1}

    @FLASK
    def test_no_job_runs_in_an_app_that_is_half_made(self, site):
        with (site.folder / "wsgi.py").open("a") as file:
            file.write("time.sleep(0.5)\nnote('made')\n")
        site.tick_more(self.serve(site, "--lazy-apps"))
        assert (site.folder / "notes").read_text().startswith("made")


class TestSeveralWorkersWithNoStore:
    @staticmethod
    def serve(site, name, workers):
        find_spec(name) or missing(name)
        where = ["--port", site.port, "--interface", "wsgi"]
        options = ["-b", site.address] if name == "hypercorn" else where
        return site.python("-m", name, *options, "--workers", workers, "wsgi:application")

    @DJANGO
    @pytest.mark.parametrize("name", ["hypercorn", "granian"])
    @pytest.mark.parametrize("workers", [1, 2])
    def test_they_warn_and_a_single_worker_does_not(self, site, name, workers):
        server = self.serve(site, name, workers)
        server.until(lambda: len(site.pids()) == workers)
        site.tick_more(server, 2)
        assert (f"Under {name} with no store" in server.output) == (workers > 1)

    @FLASK
    def test_uvicorn_warns_when_the_first_request_starts_the_jobs(self, site):
        server = self.serve(site, "uvicorn", 2)
        site.get(server)
        server.expect("Under uvicorn with no store")


class TestCommands:
    @pytest.mark.parametrize(
        ("site", "command"),
        [
            ("flask", ["routes"]),
            ("flask", ["shell"]),
            ("django", ["migrate"]),
            ("django", ["check"]),
            ("django", ["shell", "-c", "import time, wsgi; time.sleep(0.3)"]),
            ("django", ["test"]),
        ],
        indirect=["site"],
    )
    def test_other_commands_run_nothing_and_leave_the_store_alone(self, site, command):
        write(
            site.folder / "test_site.py",
            """
            import time, wsgi
            from django.test import SimpleTestCase

            class Test(SimpleTestCase):
                def test(self):
                    self.client.get("/")
                    time.sleep(0.3)
        """,
        )
        site.command(*command, **STORE).finish()
        assert not (site.folder / "notes").exists() and not (site.folder / "jobs.db").exists()

    def test_scheduler_run_is_a_process_of_its_own_whatever_enabled_says(self, site):
        process = site.command("scheduler", "run", KATALYST_ENABLED="0", **STORE)
        site.tick_more(process)
        assert_a_run_in_flight_finishes(site, process)
        assert site.pids() == {process.pid}
        assert "shared through sqlite" in process.output and "will not run" not in process.output

    def test_scheduler_list_and_trigger(self, site):
        assert [
            job["name"] for job in json.loads(site.command("scheduler", "list", "--json").finish())
        ] == ["tick", "slow", "broken"]
        assert ("JST" in site.command("scheduler", "list", TZ="UTC").finish()) == (
            site.framework == "django"
        )
        assert "success" in site.command("scheduler", "trigger", "tick").finish()
        assert "a visible failure" in site.command("scheduler", "trigger", "broken").finish(
            status=1
        )
        assert "Did you mean 'tick'" in site.command("scheduler", "trigger", "tock").finish(
            status=2
        )
        assert len(site.notes("tick")) == 1
