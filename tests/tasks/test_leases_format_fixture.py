"""Format 1 of a task's extended leases, as it is stored today, must always open."""

import json
from contextlib import closing

import pytest

from katalyst_threads._tasks import lease_extensions
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._calls import CallRow, Take
from katalyst_threads.stores._store import Write, backend_of
from support import DATA, START, Body

LEASES = json.loads((DATA / "leases-format-1.json").read_text())
EXTENDED, EXPIRED = LEASES["until"]


def test_format_1_opens_whole_and_is_written_with_its_unknown_fields():
    document = lease_extensions.LeaseExtensions(None, "task")._document
    assert document.decode(json.dumps(LEASES), None).unknown == {}
    later = LEASES | {"later": [1]}
    text, _ = document.encode(document.decode(json.dumps(later), None))
    assert json.loads(text) == later


@pytest.mark.parametrize(
    ("token", "text", "free_at"),
    [(EXTENDED, json.dumps(LEASES), 10), (EXPIRED, json.dumps(LEASES), 0), (EXTENDED, "{", 0)],
    ids=["extended", "expired", "damaged"],
)
def test_a_call_is_taken_back_only_after_its_extension(make, clock, tmp_path, token, text, free_at):
    store, body = SQLiteStore(tmp_path / "jobs.db"), Body(clock)
    then = int(START.timestamp() - 60) * 10**6
    with closing(backend_of(store).connect()) as connection:
        connection.swap([Write("default:work\tleases", None, "v1", text)])
        connection.call_table.put(
            "default:work", CallRow("k", 1, "[]", "", 2**62 - 1, "r", then), True
        )
        connection.call_table.advance([], [Take("default:work", token, then, then + 30 * 10**6)])
    scheduler = make(store=store)
    scheduler.task("work")(body)
    scheduler.start()
    clock.advance(12)
    (began,) = body.starts
    assert free_at <= began <= free_at + 1
