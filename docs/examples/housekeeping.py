"""All four kinds of job, looking after a SQLite table and an inbox folder.

    katalyst-threads run docs/examples/housekeeping.py

Each line of a .txt file in the inbox becomes a session, which expires five seconds later.
"""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from katalyst_threads import Scheduler, current_run

workspace = tempfile.TemporaryDirectory(prefix="housekeeping-")
inbox = Path(workspace.name)
scheduler = Scheduler()


def execute(statement, *values):
    with closing(sqlite3.connect(inbox / "sessions.db")) as database, database:
        return database.execute(statement, values).fetchall()


execute("CREATE TABLE sessions (user TEXT, expires REAL)")


@scheduler.one_time("seed")
def seed():
    (inbox / "sample.part").write_text("user-1\nuser-2\nuser-3\n")
    (inbox / "sample.part").rename(inbox / "sample.txt")
    print(f"seed: left three users in {inbox}; add a .txt file of your own", flush=True)


@scheduler.fixed_delay("import", 0.25)
def import_files():
    for path in sorted(inbox.glob("*.txt")):
        current_run().raise_if_cancelled()  # On Ctrl-C, stop between files and not inside one.
        users = path.read_text().split()
        for user in users:
            execute("INSERT INTO sessions VALUES (?, ?)", user, time.time() + 5)
        path.unlink()
        print(f"import: {len(users)} sessions from {path.name}", flush=True)


@scheduler.fixed_rate("purge", 1, max_execution_time=5)
def purge():
    if expired := execute("DELETE FROM sessions WHERE expires <= ? RETURNING user", time.time()):
        print(f"purge: removed {len(expired)} expired sessions", flush=True)


@scheduler.cron("report", "*/5 * * * * ?")
def report():
    [(count,)] = execute("SELECT count(*) FROM sessions")
    print(f"report: {count} live sessions", flush=True)


if __name__ == "__main__":
    scheduler.run()
