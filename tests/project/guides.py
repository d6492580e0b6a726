"""What the tests of the Django guide and the Flask guide share."""

import sqlite3
from contextlib import closing

from support import PATIENCE


def hasten(path):
    """Make a guide's nightly job come due within seconds, and take a few."""
    text = path.read_text("utf-8")
    assert "0 0 2 * * ?" in text and "sleep(1)" in text
    path.write_text(text.replace("0 0 2 * * ?", "*/2 * * * * ?").replace("sleep(1)", "sleep(0.2)"))


def kill_the_billing_and_see_it_resume(start, database, table):
    """`start()` returns a server and its URL. Return those of the second server."""
    first, _ = start()
    first.expect("billed account 3\n")
    first.kill()
    assert "billed account 20\n" not in first.output
    second, site = start()
    second.expect("billed account 20\n")
    assert "billed account 3\n" not in second.output.partition("billed account 20\n")[0]
    with closing(sqlite3.connect(database, timeout=PATIENCE)) as connection:
        query = (
            f"SELECT account_id FROM {table} WHERE due = (SELECT min(due) FROM {table}) ORDER BY id"
        )
        assert [account for (account,) in connection.execute(query)] == list(range(1, 21))
    return second, site
