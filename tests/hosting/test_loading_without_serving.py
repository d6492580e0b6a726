"""A process that loads the app but does not serve it runs no jobs."""

from importlib.util import find_spec

import pytest

from support import missing
from support.processes import write

pytestmark = pytest.mark.parametrize("site", ["django"], indirect=True)


@pytest.fixture
def site(site):
    """Stay in each process that loads the app until a due job would have run."""
    with (site.folder / "wsgi.py").open("a") as file:
        file.write("import time\ntime.sleep(0.2)\n")
    return site


def assert_runs_only_where_it_serves_from_boot(site, server):
    site.tick_more(server)
    serving = site.get(server)
    site.tick_more(server, 3)
    assert site.pids() == {serving}


def test_runserver_plus(site):
    find_spec("django_extensions") or missing("django-extensions")
    with (site.folder / "settings.py").open("a") as file:
        file.write("INSTALLED_APPS += ['django_extensions']\n")
    server = site.command("runserver_plus", site.address)
    assert_runs_only_where_it_serves_from_boot(site, server)


@pytest.mark.parametrize("options", [["--reload"], ["--workers", "0"]], ids=str)
def test_hypercorn(site, options):
    find_spec("hypercorn") or missing("hypercorn")
    server = site.python("-m", "hypercorn", "-b", site.address, *options, "wsgi:application")
    assert_runs_only_where_it_serves_from_boot(site, server)


def test_a_uvicorn_whose_parent_loads_the_app(site):
    """Some releases do that, so this makes the installed one do it too."""
    find_spec("uvicorn") or missing("uvicorn")
    program = f"""
        import uvicorn
        bind = uvicorn.Config.bind_socket
        uvicorn.Config.bind_socket = lambda config: __import__("wsgi") and bind(config)
        if __name__ == "__main__":
            uvicorn.run("wsgi:application", port={site.port}, interface="wsgi", reload=True)
    """
    server = site.python(write(site.folder / "serve.py", program))
    assert_runs_only_where_it_serves_from_boot(site, server)


def test_the_manuals_advice_for_werkzeugs_reloader_in_a_script(site):
    find_spec("werkzeug") or missing("werkzeug")
    program = f"""
        from django.core.wsgi import get_wsgi_application
        from werkzeug.serving import is_running_from_reloader, run_simple
        from katalyst_threads.django import start

        application = get_wsgi_application()
        if is_running_from_reloader():
            start()
        run_simple("127.0.0.1", {site.port}, application, use_reloader=True)
    """
    server = site.python(write(site.folder / "serve.py", program))
    assert_runs_only_where_it_serves_from_boot(site, server)


@pytest.mark.parametrize("option", ["--check-config", "--print-config"])
def test_gunicorn_checking_its_config(site, option):
    find_spec("gunicorn") or missing("gunicorn")
    site.python("-m", "gunicorn", option, "wsgi", KATALYST_STORE="sqlite:///jobs.db").finish()
    assert not (site.folder / "notes").exists() and not (site.folder / "jobs.db").exists()


def test_a_gunicorn_config_file_that_imports_the_app(site):
    find_spec("gunicorn") or missing("gunicorn")
    config = "import wsgi\nfrom katalyst_threads.gunicorn import post_worker_init"
    write(site.folder / "gunicorn.conf.py", config)
    server = site.python("-m", "gunicorn", "-b", site.address, "wsgi", HOME=str(site.folder))
    assert_runs_only_where_it_serves_from_boot(site, server)
