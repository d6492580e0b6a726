"""A transaction like `pg_dump`'s. While it lasts, PostgreSQL keeps every row that is deleted."""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

from support import eventually


class Hold(NamedTuple):
    """The first and the last time that the server showed one snapshot."""

    started: float
    ended: float


class Snapshot:
    """Once opened, it is held until it is closed, and taken again after a restart or a failover."""

    def __init__(self, database):
        self.holds, self._database, self._closed = [], database, threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def open(self):
        self._thread.start()
        eventually(lambda: self.holds)

    def close(self):
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _keep(self):
        while not self._closed.is_set():
            with (
                suppress(self._database.driver.OperationalError),
                self._database.connect(autocommit=True) as connection,
            ):
                self._hold(connection.execute)
            self._closed.wait(0.1)

    def _hold(self, execute):
        def snapshot():
            return execute("SELECT txid_current_snapshot()::text").fetchone()

        execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        tables = execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        execute(f"LOCK TABLE {', '.join(name for (name,) in tables)} IN ACCESS SHARE MODE")
        first, started = snapshot(), time.time()
        self.holds.append(Hold(started, started))
        while not self._closed.wait(0.2):
            if snapshot() == first:
                self.holds[-1] = Hold(started, time.time())
