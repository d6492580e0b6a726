"""The billing example, in processes that are killed, against a provider that pushes back."""

import json
import random
import signal
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import EXAMPLES, eventually, nothing
from support.frameworks import engine
from support.processes import write
from support.servers import on

pytestmark = pytest.mark.slow

ACCOUNTS = range(1, 301)

# The night is due at once, leases are short, and a process dies at two of its checkpoints.
PROGRAM = """
    import functools, signal, sys
    from datetime import UTC, datetime
    from pathlib import Path
    from katalyst_threads import Run, one_time, stores

    stores.SQLAlchemyStore = functools.partial(stores.SQLAlchemyStore, lease=2, poll=0.1)
    sys.path.append(sys.argv[1])
    import billing as app

    def save_and_perhaps_die(run, value, save=Run.save_checkpoint, **options):
        save(run, value, **options)
        if value in (100, 250) and not (mark := Path(f"died-at-{value}")).exists():
            mark.touch(), signal.raise_signal(signal.SIGKILL)

    Run.save_checkpoint = save_and_perhaps_die
    options = {"at_least_once": True, "retry": app.patiently, "max_lateness": None}
    night = one_time("billing", app.billing, at=datetime(2020, 1, 1, tzinfo=UTC), **options)
    if sys.argv[2:] == ["work"]:
        app.scheduler.jobs(night, replace=True)
        app.scheduler.run(forever=True)
"""


class Provider(BaseHTTPRequestHandler):
    """It turns away the first request for some keys, and declines every tenth account."""

    def do_POST(self):
        cents = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["cents"]
        times = self.server.requests[self.headers["Idempotency-Key"], cents]
        times.append(time.monotonic())
        status = 200 if len(times) > 1 else {1: 429, 2: 503}.get(cents % 25, 200)
        self.send_response(status), self.send_header("Retry-After", "2"), self.end_headers()
        self.wfile.write(json.dumps({"state": "paid" if cents % 10 else "declined"}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        provider.requests, provider.handle_error = defaultdict(list), lambda *_: None
        threading.Thread(target=provider.serve_forever).start()
        yield provider
        provider.shutdown()


@on("sqlalchemy-postgres", "sqlalchemy-sqlite")
def test_every_account_is_billed_once(server, provider, spawn, make, tmp_path):
    url = engine(server.url).url.render_as_string(hide_password=False)
    environment = {"DATABASE_URL": url, "PROVIDER_URL": f"http://127.0.0.1:{provider.server_port}"}
    program = write(tmp_path / "program.py", PROGRAM)

    def start(action="work"):
        return spawn(program, EXAMPLES, action, env=environment)

    server.sql("DROP TABLE IF EXISTS invoices"), server.sql("DROP TABLE IF EXISTS accounts")
    start("create the tables").finish()
    values = ", ".join(f"({number}, {number})" for number in ACCOUNTS)
    server.sql(f"INSERT INTO accounts (id, cents_a_day) VALUES {values}")
    summary = make(clock=None, store=server.store()).task("summary", keep=60)(nothing)
    workers, rng = [start(), start()], random.Random(0)
    faults = {120: signal.SIGKILL, 180: signal.SIGTERM, 240: signal.SIGKILL}

    def result():
        workers[:] = [each if each.popen.poll() is None else start() for each in workers]
        if faults and len(provider.requests) >= min(faults):
            rng.choice(workers).send(faults.pop(min(faults)))
        return getattr(summary.get("2020-01-01"), "result", None)

    declined = sum(ACCOUNTS[9::10])
    assert eventually(result, 180) == {"paid": sum(ACCOUNTS) - declined, "declined": declined}
    assert (faults, len(list(tmp_path.glob("died-at-*")))) == ({}, 2)
    assert sorted(server.sql("SELECT account_id FROM invoices")) == [(each,) for each in ACCOUNTS]
    assert sorted(cents for _, cents in provider.requests) == list(ACCOUNTS)
    told_to_wait = [times for (_, cents), times in provider.requests.items() if cents % 25 == 1]
    assert sum(times[1] - times[0] < 2 for times in told_to_wait) <= 2  # A kill may lose a wait.
