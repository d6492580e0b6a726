"""Format 1 of a concurrency limit, as it is stored today, must always open."""

import json
from contextlib import closing

import pytest

from katalyst_threads import ConcurrencyLimit, one_time
from katalyst_threads._limits import shared_places
from katalyst_threads._shared.json_format import dump, load_unless_damaged
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.stores._store import Write, backend_of
from support import DATA, Body

LIMIT = json.loads((DATA / "limit-format-1.json").read_text())
KEY = "default:\tlimit\theavy"


@pytest.fixture
def run_on(start, clock, tmp_path):
    def run_on(text, size=1):
        """Give when a job starts under that stored limit, and what is stored afterwards."""
        store, body = SQLiteStore(tmp_path / "jobs.db"), Body(clock)
        with closing(backend_of(store).connect()) as connection:
            connection.swap([Write(KEY, None, "v1", text)])
            start(one_time("job", body), store=store, concurrency=ConcurrencyLimit("heavy", size))
            clock.advance(12)
            return body.starts, connection.read([KEY])[0][KEY].text

    return run_on


def test_format_1_opens_whole_and_is_what_is_written():
    places = load_unless_damaged(json.dumps(LIMIT), shared_places._places_from)
    assert places.unknown == {}
    assert json.loads(dump(shared_places._fields_of_places(places))) == LIMIT


@pytest.mark.parametrize(("size", "free_at"), [(1, 10), (2, 3), (3, 0)])
def test_a_scheduler_goes_on_from_it_and_keeps_unknown_fields(run_on, size, free_at):
    (began,), text = run_on(json.dumps(LIMIT | {"later": [1]}), size)
    assert free_at <= began <= free_at + 0.5
    assert json.loads(text)["later"] == [1]


def test_a_damaged_limit_begins_again(run_on):
    starts, text = run_on('{"format": 1, "held": 3}')
    assert starts == [0] and json.loads(text)["held"] == {}


def test_a_newer_format_is_left_untouched_and_reported_once(run_on, logs):
    newer = json.dumps(LIMIT | {"format": 2})
    assert run_on(newer) == ([], newer)
    assert sum("newer format" in each for each in logs.at("ERROR")) == 1
