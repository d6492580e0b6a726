import compileall
import functools
import itertools
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from loguru import logger

import katalyst_threads
from katalyst_threads import Scheduler
from katalyst_threads.testing import VirtualClock
from support import PATIENCE, START, Gate
from support.processes import Process, write
from support.servers import FEW_APP_KINDS, KINDS, SERVERS, Through
from support.wire import wire  # noqa: F401


def pytest_sessionstart(session):
    """Hundreds of tests start a process. With PYTHONDONTWRITEBYTECODE, each would compile it all."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(Path(katalyst_threads.__file__).parent, quiet=2)


class Logs(list):
    def at(self, level):
        return [record["message"] for record in self if record["level"].name == level]


@pytest.fixture(autouse=True)
def logs():
    records = Logs()
    logger.remove()
    logger.add(lambda message: records.append(message.record), level="DEBUG")
    yield records
    logger.remove()
    assert not [each for each in records.at("ERROR") if "ended on a fault" in each]


@pytest.fixture
def clock():
    return VirtualClock(START, patience=PATIENCE)


@pytest.fixture
def make(clock):
    """Make unstarted schedulers, on the virtual clock unless `clock=None`, and close them."""
    made, before = [], set(threading.enumerate())

    def make(*jobs, **options):
        made.append(Scheduler(jobs, **{"clock": clock, "time_zone": "UTC", **options}))
        return made[-1]

    yield make
    assert [name for each in made for name in each.close(PATIENCE)] == []
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith("katalyst"):
            thread.join(PATIENCE)
            assert not thread.is_alive()


@pytest.fixture
def start(make):
    return lambda *jobs, **options: make(*jobs, **options).start()


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    """No store, then a SQLite file: the two that can follow a virtual clock."""
    return f"sqlite:///{tmp_path}/jobs.db" if request.param == "sqlite" else None


@pytest.fixture
def gate(make):
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def spawn(tmp_path):
    """Start `python` with these arguments, in the test's folder."""
    started, numbers = [], itertools.count()

    def spawn(*arguments, cwd=tmp_path, env=None):
        log = tmp_path / f"process-{next(numbers)}.log"
        started.append(Process([sys.executable, *arguments], log, cwd, env))
        return started[-1]

    yield spawn
    for process in started:
        process.kill()


@pytest.fixture
def script(spawn, tmp_path):
    """Start a program, given as text."""
    return lambda text, *arguments: spawn(write(tmp_path / "program.py", text), *arguments)


@pytest.fixture(scope="session")
def servers():
    """Give the server of a kind of store, started on first use."""
    with ExitStack() as stack:

        @functools.cache
        def server_of(kind):
            framework, _, database = kind.rpartition("-")
            if framework:
                return Through(framework, server_of(database))
            return stack.enter_context(closing(SERVERS[kind]()))

        yield server_of


@pytest.fixture(params=KINDS)
def server(request, servers):
    """Each kind of store in turn, empty."""
    server = servers(request.param)
    server.empty()
    return server


@pytest.fixture(params=["memory", *KINDS, *FEW_APP_KINDS])
def anywhere(request, servers, make):
    """Make schedulers on the real clock, with no store and then with each kind in turn."""
    server = None if request.param == "memory" else servers(request.param)
    if server:
        server.empty()

    def anywhere(**options):
        return make(clock=None, store=server and server.store(poll=0.05), **options)

    anywhere.server = server
    return anywhere
