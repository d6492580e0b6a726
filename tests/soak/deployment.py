"""The processes: PostgreSQL behind a proxy, two gunicorn servers and a worker."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from soak.database import Database
from soak.janitor import Janitor
from support import EXAMPLES, PATIENCE, ROOT
from support.processes import Process, free_port
from support.proxy import Proxy

PROJECT = EXAMPLES / "django_project"


def request(port, method, path, body=None):
    """Tell whether it succeeded."""
    with (
        suppress(OSError, HTTPException),
        closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection,
    ):
        connection.request(method, path, body and json.dumps(body).encode())
        return connection.getresponse().status == 200
    return False


def children(process):
    found = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True)
    return [int(pid) for pid in found.stdout.split()]


class Deployment:
    """`steady` is never killed or replaced, so that its memory shows a leak."""

    def __init__(self, folder, stack):
        self.folder, self._numbers, self._stack = folder, itertools.count(1), stack
        self._janitor = stack.enter_context(closing(Janitor()))
        self.database = stack.enter_context(closing(Database(self._janitor, folder)))
        self.proxy = stack.enter_context(closing(Proxy(self.database, delay=0)))
        migrate = self._spawn("migrate", PROJECT / "manage.py", "migrate", "--run-syncdb")
        migrate.finish(timeout=2 * PATIENCE)
        self.end(migrate)
        self.steady = self.start_web("steady", workers=1)
        self.web, self.worker = self.start_web(), self.start_worker()
        self.await_ready(self.steady, self.web, self.worker)
        [self.steady_pid] = children(self.steady)

    def _spawn(self, name, *arguments):
        paths = [ROOT, PROJECT, Path(__file__).parent]
        env = {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "DJANGO_SETTINGS_MODULE": "soak_app.settings",
            "SOAK_DATABASE": self.proxy.url,
            "HOME": str(self.folder),  # For gunicorn's own files.
            "XDG_RUNTIME_DIR": str(self.folder),
            # Or glibc gives threads up to 8 heaps a core, and their first use looks like a leak.
            "MALLOC_ARENA_MAX": "1",
        }
        log = self.folder / f"{next(self._numbers):03}-{name}.log"
        process = Process([sys.executable, *arguments], log, self.folder, env)
        self._janitor.tell("kill", process.pid)
        self._stack.callback(self.end, process)
        process.port = None
        return process

    def start_web(self, name="web", workers=2):
        port = free_port()
        options = [f"--bind=127.0.0.1:{port}", f"--workers={workers}", "--threads=2"]
        hook = "--config=python:katalyst_threads.gunicorn"
        process = self._spawn(name, "-m", "gunicorn", hook, *options, "config.wsgi")
        process.port, process.workers = port, workers
        return process

    def start_worker(self):
        return self._spawn("worker", PROJECT / "manage.py", "scheduler", "run")

    def end(self, process):
        process.kill()
        self._janitor.tell("spare", process.pid)

    def await_ready(self, *processes):
        for process in processes:
            process.until(lambda process=process: self._is_ready(process))

    def _is_ready(self, process):
        connected = self.connections().keys()
        if not process.port:
            return process.pid in connected
        booted = len(connected & children(process)) == process.workers
        return booted and request(process.port, "GET", "/ping")

    def endings(self):
        with closing(HTTPConnection("127.0.0.1", self.web.port, timeout=10 * PATIENCE)) as web:
            web.request("GET", "/endings")
            return json.load(web.getresponse())

    def connections(self):
        """Count the database's connections from each of the app's processes."""
        return dict(
            self.database.sql(
                "SELECT substr(application_name, 6)::int, count(*) FROM pg_stat_activity"
                " WHERE application_name LIKE 'soak-%' GROUP BY 1"
            )
        )

    def replaceable_pids(self):
        return {*children(self.web), self.worker.pid}

    def pids(self):
        return {*self.replaceable_pids(), self.steady_pid}
