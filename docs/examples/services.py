"""Two services on one SQLite connection, which is closed only after their last write.

    katalyst-threads run docs/examples/services.py

Stop it in the middle of an export, and services.db records how far that export got.
"""

import sqlite3
import threading

from katalyst_threads import Application, JobHandle, Service, fixed_delay, fixed_rate, sleep


class Database:
    def __init__(self, path: str = "services.db") -> None:
        self._lock = (
            threading.Lock()
        )  # Each job has its own thread, and they share this connection.
        self._connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        self._connection.execute("CREATE TABLE IF NOT EXISTS events (at TEXT, what TEXT)")

    def record(self, what: str) -> None:
        with self._lock:
            self._connection.execute("INSERT INTO events VALUES (datetime(), ?)", (what,))
        print(what, flush=True)

    def close(self) -> None:
        self._connection.close()
        print("database closed", flush=True)


class Heartbeat(Service):
    def jobs(self, database: Database, period: float = 2) -> JobHandle:
        job = fixed_rate("heartbeat", period, lambda: database.record("alive"))
        return self.require_scheduler().jobs(job)


class Exporter(Service):
    def __init__(self, database: Database) -> None:
        self.database = database

    def jobs(self) -> JobHandle:
        return self.require_scheduler().jobs(fixed_delay("export", 1, self.export))

    def export(self) -> None:
        pages = 0
        try:
            self.database.record("export began")
            while pages < 60:
                sleep(1)  # Stands for a page of work. It raises once the run is cancelled.
                pages += 1
        finally:
            self.database.record(f"export ended after {pages} pages")


app = Application()
app.enable_scheduler()
app.register(Database, Heartbeat, Exporter)

if __name__ == "__main__":
    app.run()
