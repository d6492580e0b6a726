"""Each real server drains the jobs when it is told to end, or else warns at start."""

import signal
import socket
from importlib.util import find_spec

import pytest

from support import missing
from support.processes import write

STORE = {"KATALYST_STORE": "sqlite:///jobs.db"}
WARNING = "will not be drained"
RECIPE = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))"
FLASK = pytest.mark.parametrize("site", ["flask"], indirect=True)
DJANGO = pytest.mark.parametrize("site", ["django"], indirect=True)


def serve(site, module, *arguments):
    find_spec(module) or missing(module)
    wsgi = (site.folder / "wsgi.py").read_text()
    wrapped = "from uvicorn.middleware.wsgi import WSGIMiddleware\nimport wsgi\napplication = WSGIMiddleware(wsgi.app)"
    asgi = wsgi.replace("wsgi", "asgi") if site.framework == "django" else wrapped
    write(site.folder / "asgi.py", asgi)
    return site.python("-m", module, *arguments, HOME=str(site.folder), **STORE)


def begin_a_run(site, server):
    site.get(server)
    (site.folder / "be-slow").touch()
    server.until(lambda: site.pids("began"))


def assert_drains(site, server, statuses=(0,)):
    begin_a_run(site, server)
    server.send(signal.SIGTERM)
    server.until(lambda: server.popen.poll() is not None)
    assert server.popen.returncode in statuses, server.output
    assert site.pids("finished") == site.pids("began"), server.output
    assert WARNING not in server.output


@pytest.mark.parametrize("options", [[], ["--workers", "2"], ["--reload"]], ids=str)
def test_uvicorn(site, options):
    server = serve(site, "uvicorn", "--port", site.port, *options, "asgi:application")
    workers = 2 if "--workers" in options else 1
    server.until(lambda: server.output.count("Application startup complete") == workers)
    assert_drains(site, server, (0, -signal.SIGTERM))


@DJANGO
def test_uvicorn_drains_before_it_reloads(site):
    server = serve(site, "uvicorn", "--port", site.port, "--reload", "asgi:application")
    begin_a_run(site, server)
    (first,) = site.pids("began")
    server.until(lambda: "Reloading" in server.output or (site.folder / "asgi.py").touch())
    server.until(lambda: first in site.pids("finished"))


@pytest.mark.parametrize(("preload", "hook"), [(False, False), (True, False), (True, True)])
def test_gunicorns_uvicorn_worker(site, preload, hook):
    find_spec("uvicorn_worker") or missing("uvicorn-worker")
    config = "from katalyst_threads.gunicorn import post_worker_init"
    write(site.folder / "gunicorn.conf.py", config * hook)
    options = ["-k", "uvicorn_worker.UvicornWorker", *["--preload"] * preload]
    assert_drains(site, serve(site, "gunicorn", "-b", site.address, *options, "asgi"))


@pytest.mark.parametrize(
    ("site", "interface"),
    [("flask", "wsgi"), ("django", "wsgi"), ("django", "asginl")],
    indirect=["site"],
)
def test_granian(site, interface):
    options = ["--port", site.port, "--interface", interface, f"{interface[:4]}:application"]
    assert_drains(site, serve(site, "granian", *options))


class TestWaitress:
    @staticmethod
    def from_a_script(site, recipe=""):
        find_spec("waitress") or missing("waitress")
        program = f"import signal, sys, waitress, wsgi\n{recipe}\nwaitress.serve(wsgi.application, listen='{site.address}')"
        return site.python("-c", program)

    def test_its_command_drains(self, site):
        assert_drains(site, serve(site, "waitress", "--listen", site.address, "wsgi:application"))

    @FLASK
    def test_sigterm_still_ends_a_process_with_a_thread_that_never_ends(self, site):
        with (site.folder / "wsgi.py").open("a") as file:
            file.write("import threading\nthreading.Thread(target=time.sleep, args=[600]).start()")
        server = serve(site, "waitress", "--listen", site.address, "wsgi:application")
        assert_drains(site, server, [-signal.SIGTERM])

    def test_a_script_gets_one_warning_with_the_recipe(self, site):
        server = self.from_a_script(site)
        site.get(server), site.get(server)
        assert server.output.count(WARNING) == 1 and RECIPE in server.output

    def test_the_recipe_drains(self, site):
        assert_drains(site, self.from_a_script(site, RECIPE))


class TestUwsgi:
    RECIPE = ("--master", "--hook-master-start", "unix_signal:15 gracefully_kill_them_all")

    @staticmethod
    def serve(site, *options):
        find_spec("pyuwsgi") or missing("pyuwsgi")
        launch = "import sys, pyuwsgi; pyuwsgi.run(sys.argv[1:])"
        return site.python("-c", launch, "--http-socket", site.address, "-w", "wsgi", *options)

    @pytest.mark.parametrize("options", [[], ["--master", "--die-on-term"]], ids=str)
    def test_without_the_recipe_it_warns_once(self, site, options):
        server = self.serve(site, *options)
        server.expect(WARNING)
        site.get(server)
        assert server.output.count(WARNING) == 1 and self.RECIPE[-1] in server.output

    def test_the_recipe_drains(self, site):
        assert_drains(site, self.serve(site, *self.RECIPE, "--threads", "2"))

    @FLASK
    def test_the_recipe_drains_a_worker_that_is_serving_a_request(self, site):
        with (site.folder / "wsgi.py").open("a") as file:
            file.write("app.get('/slow')(lambda: note('request') or time.sleep(1) or '')")
        server = self.serve(site, *self.RECIPE)
        begin_a_run(site, server)
        with socket.create_connection(("127.0.0.1", site.port)) as client:
            client.sendall(b"GET /slow HTTP/1.0\r\n\r\n")
            server.until(lambda: site.notes("request"))
            server.terminate()
        assert site.pids("finished") == site.pids("began")
