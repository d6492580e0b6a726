"""One small site, written for Flask and for Django, whose jobs note where and when they run."""

import urllib.request
from datetime import datetime
from itertools import pairwise

import pytest

from support import PATIENCE, needs
from support.processes import free_port, is_listening, lines, write

JOBS = """
import os, tempfile, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from katalyst_threads import current_run

def note(*words):
    with open("notes", "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

@{owner}.fixed_rate("tick", 0.1)
def tick():
    note("tick", os.getpid(), current_run().scheduled_at.isoformat())

def until_cancelled(run):
    note("began", os.getpid())
    while not run.cancelled:
        time.sleep(0.01)

@{owner}.fixed_delay("slow", 0.1)
def slow():
    if Path("be-slow").exists():
        with tempfile.TemporaryDirectory(dir=".") as folder, ThreadPoolExecutor(1) as pool:
            pool.submit(until_cancelled, current_run()).result()
            time.sleep(0.3)
            if pool.submit(os.path.isdir, folder).result():
                note("finished", os.getpid())

@{owner}.fixed_rate("broken", 1000)
def broken():
    raise ValueError("a visible failure")
"""
FLASK = """
from flask import Flask
from katalyst_threads.flask import FlaskScheduler

application = app = Flask(__name__)
jobs = FlaskScheduler(app)
{jobs}
@app.get("/")
def pid():
    return str(os.getpid())

if __name__ == "__main__":
    import sys
    app.run(port=int(sys.argv[1]), debug=len(sys.argv) > 2)
"""
DJANGO = {
    "settings.py": """
        SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF, WSGI_APPLICATION = "test", ["*"], "urls", "wsgi.application"
        INSTALLED_APPS = ["shop", "katalyst_threads.django"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
        TIME_ZONE = "Asia/Tokyo"
    """,
    "urls.py": """
        import os
        from django.http import HttpResponse
        from django.urls import path

        urlpatterns = [path("", lambda request: HttpResponse(str(os.getpid())))]
    """,
    "wsgi.py": """
        from django.core.wsgi import get_wsgi_application
        from katalyst_threads.django import start

        application = get_wsgi_application()
        start()
    """,
    "shop/__init__.py": "",
    "shop/jobs.py": "from katalyst_threads.django import scheduler"
    + JOBS.format(owner="scheduler"),
}


class Site:
    def __init__(self, framework, folder, spawn):
        needs(framework)
        self.framework, self.folder, self.spawn, self.port = framework, folder, spawn, free_port()
        self.address = f"127.0.0.1:{self.port}"
        flask = {"wsgi.py": FLASK.format(jobs=JOBS.format(owner="jobs"))}
        for name, text in (DJANGO if framework == "django" else flask).items():
            write(folder / name, text)

    def python(self, *arguments, **env):
        return self.spawn(*arguments, env={"DJANGO_SETTINGS_MODULE": "settings", **env})

    def command(self, *arguments, **env):
        return self.python("-m", self.framework, *arguments, **env)

    def get(self, server):
        """Make a request, and give the id of the process that served it."""
        server.until(lambda: is_listening(self.port))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.address}/", timeout=PATIENCE) as response:
            return int(response.read())

    def notes(self, kind):
        rows = (line.split() for line in lines(self.folder / "notes"))
        return [row[1:] for row in rows if row[0] == kind]

    def pids(self, kind="tick"):
        return {int(row[0]) for row in self.notes(kind)}

    def tick_more(self, server, count=5):
        wanted = len(self.notes("tick")) + count
        server.until(lambda: len(self.notes("tick")) >= wanted)

    def gaps(self):
        ticks = [datetime.fromisoformat(row[1]) for row in self.notes("tick")]
        return [(later - earlier).total_seconds() for earlier, later in pairwise(ticks)]


@pytest.fixture(params=["flask", "django"])
def site(request, tmp_path, spawn):
    return Site(request.param, tmp_path, spawn)
