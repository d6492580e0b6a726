"""Format 1 of the keys beside a job's record, as it is stored today, must always open."""

import json
from contextlib import closing
from datetime import UTC, datetime

from katalyst_threads import cron
from katalyst_threads._records import supplement_format
from katalyst_threads._shared import run_format
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._store import Write, backend_of
from support import DATA, boom

RECORD, PROGRESS, FAILURES = (
    json.loads((DATA / f"{name}-format-1.json").read_text())
    for name in ("record", "progress", "failures")
)


def test_format_1_opens_whole_and_is_what_is_written():
    progress = supplement_format.decode_supplement(json.dumps(PROGRESS), RECORD["anchor"])
    failures = run_format.decode_failures(json.dumps(FAILURES))
    assert progress.unknown == failures.unknown == {}
    assert json.loads(supplement_format.encode_supplement(progress, RECORD["anchor"])) == PROGRESS
    assert json.loads(run_format.encode_failures(failures)) == FAILURES


def test_a_scheduler_goes_on_from_them_and_keeps_unknown_fields(start, clock, tmp_path):
    store, unknown = SQLiteStore(tmp_path / "jobs.db"), {"later": {"field": [1]}}
    stored = {
        "default:job": RECORD,
        "default:job\tprogress": PROGRESS | unknown,
        "default:job\tfailures": FAILURES | unknown,
    }
    with closing(backend_of(store).connect()) as connection:
        connection.swap([Write(key, None, "v1", json.dumps(each)) for key, each in stored.items()])
        scheduler = start(cron("job", "0 * * * * ?", boom, at_least_once=True), store=store)
        clock.advance(1)
        (job,) = scheduler.status()
        rows, _ = connection.read(list(stored))

    timeout, failure, lost, repeat, _ = job.recent_failures
    assert (timeout.count, timeout.process, failure.process) == (3, "web-2:17", "web-1:42")
    assert failure.traceback.endswith("OSError: disk full")
    assert lost.scheduled_at == repeat.scheduled_at == datetime(2025, 12, 31, 23, 59, tzinfo=UTC)
    assert job.failing_since == datetime(2025, 12, 31, 23, 58, tzinfo=UTC)
    assert job.last_success_at == datetime(2025, 12, 31, 23, 57, 0, 252000, tzinfo=UTC)
    _, progress, failures = (json.loads(rows[key][1]) for key in stored)
    assert (progress["unfinished_tick"], failures["total"]) == (None, 6)
    assert progress["later"] == failures["later"] == unknown["later"]
