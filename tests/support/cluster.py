"""Schedulers that share a SQLite file and a virtual clock, each standing for a process."""

import itertools
import os
from contextlib import closing

from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads.stores._store import Store, Write, backend_of


class Link(Store):
    """One process's way to a store. `before` and `after` see each request, and may fail it."""

    def __init__(self, store):
        self.inner = backend_of(store)
        self.address, self.has_clock = self.inner.address, self.inner.has_clock
        self.has_hints = False
        self.check, self.redact = self.inner.check, self.inner.redact
        super().__init__(self, store.namespace, store.lease, store.poll)
        self.down, self.requests = False, []
        self.before = self.after = lambda method, keys: None

    def connect(self):
        return _Connection(self, self.inner.connect())

    def fail(self, when):
        def before(method, keys):
            if when(method, keys):
                raise OSError("cut off")

        self.before = before


class _Connection:
    def __init__(self, link, inner):
        self.link, self.inner, self.close = link, inner, inner.close

    def __getattr__(self, method):
        if self.link.down:
            raise OSError("down")
        if method in ("call_table", "run_table"):
            self.link.requests.append(method)
            return getattr(self.inner, method)

        def request(argument):
            keys = [each.key for each in argument] if method == "swap" else argument
            self.link.requests.append(method)
            self.link.before(method, keys)
            result = getattr(self.inner, method)(argument)
            self.link.after(method, keys)
            return result

        return request


class Cluster:
    """Calling it makes a scheduler. They are on `host-1`, `host-2` and so on."""

    def __init__(self, make, server, monkeypatch):
        self.make, self.server, self.monkeypatch = make, server, monkeypatch
        self.numbers = itertools.count(1)

    def __call__(self, *jobs, poll=1, lease=30, **options):
        self.monkeypatch.setattr("socket.gethostname", f"host-{next(self.numbers)}".__str__)
        return self.make(*jobs, store=Link(self.server.store(poll=poll, lease=lease)), **options)


def name_of(number):
    return f"host-{number}:{os.getpid()}"


def link_of(scheduler):
    return supervisor_of(scheduler).settings.store


def kill(scheduler):
    link_of(scheduler).down = True
    scheduler.close()


def keys_in(server, prefix="default:\tprocess\t"):
    with closing(backend_of(server.store()).connect()) as connection:
        return sorted(connection.keys(prefix))


def overwrite(server, key, text):
    with closing(backend_of(server.store()).connect()) as connection:
        row = connection.read([key])[0].get(key)
        assert connection.swap([Write(key, row and row.version, "by-hand", text)])
