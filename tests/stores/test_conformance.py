"""One suite for all the stores: first as read, swap and close, then under schedulers."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from katalyst_threads import SchedulerStateError, current_run, fixed_rate, one_time, sleep
from katalyst_threads.stores._store import Booking, Write, backend_of
from support import DATA, PATIENCE, boom, eventually, nothing
from support.servers import APP_KINDS, APP_SERVERS, FEW_APP_KINDS, KINDS, PASSWORD, on, row_locked

NETWORK = on("postgres", "redis", *APP_SERVERS)
ROW_LOCKS = on("postgres", *APP_SERVERS)
SLOW = on(*KINDS, *FEW_APP_KINDS)


class OneKey:
    """A connection, used for one key at a time."""

    def __init__(self, server):
        self.batches = backend_of(server.store()).connect()
        self.close = self.batches.close

    def read(self, key):
        rows, now = self.batches.read([key])
        return *rows.get(key, (None, None)), now

    def swap(self, key, *values):
        return self.batches.swap([Write(key, *values)]) == {key}


@pytest.fixture(params=[*KINDS, *APP_KINDS])
def server(request, servers):
    servers(request.param).empty()
    return servers(request.param)


@pytest.fixture
def connection(server):
    with closing(OneKey(server)) as connection:
        yield connection


@pytest.fixture
def make(server, make):
    return lambda *jobs, **options: make(
        *jobs, **{"clock": None, "store": server.setting(), **options}
    )


def test_a_swap_needs_the_current_version(connection):
    assert connection.read("key")[:2] == (None, None)
    assert connection.swap("key", None, "v1", "first")
    assert not connection.swap("key", None, "v2", "late")
    assert not connection.swap("key", "other", "v2", "stale")
    assert connection.swap("key", "v1", "v2", "second")
    assert connection.read("key")[:2] == ("v2", "second")


def test_a_swap_does_not_bring_back_a_key_that_was_deleted(connection):
    assert not connection.swap("key", "v1", "v2", "stale")
    assert connection.read("key")[:2] == (None, None)


def test_delete_removes_only_its_keys_and_they_can_be_made_again(connection):
    connection.batches.delete(["missing"])
    for key in ("a", "a\tb", "c"):
        connection.swap(key, None, "v1", "text")
    connection.batches.delete([]), connection.batches.delete(["a", "c", "missing"])
    assert list(connection.batches.read(["a", "a\tb", "c"])[0]) == ["a\tb"]
    assert not connection.swap("a", "v1", "v2", "stale") and connection.swap("a", None, "v2", "new")


@pytest.mark.parametrize("prefix", ["a:", "A:", "%:", "_:", ".:"])
def test_keys_takes_its_prefix_literally(connection, prefix):
    assert connection.batches.keys(prefix) == []
    own = [prefix, f"{prefix}job\tprogress", f"{prefix}😀"]
    connection.batches.swap([Write(key, None, "v1", "") for key in {*own, "a", "a;", "b:job"}])
    connection.swap("a:other" if prefix != "a:" else "A:other", None, "v1", "")
    assert sorted(connection.batches.keys(prefix)) == own


def test_tasks_lists_those_of_a_namespace_that_have_calls(connection, make, server):
    assert connection.batches.tasks("default:") == []
    other = make(store=server.store(namespace="other")).task("far")(nothing)
    kept, emptied = (make().task(name)(nothing) for name in ("kept", "emptied"))
    for task in (other, kept, emptied):
        task.schedule(after=600, key="key")
    emptied.unschedule("key")
    assert connection.batches.tasks("default:") == ["default:kept"]
    assert not [key for key in connection.batches.keys("default:") if "\tcall" in key]


NOW = 1_800_000_000_000_001


def book(connection, now, length=10):
    booking = Booking("rate", secrets.token_hex(8), NOW + now, length, NOW + now + 100, NOW + 500)
    is_granted, end = connection.batches.book(booking)
    return is_granted, end - NOW


def test_a_booking_follows_the_last_unless_that_is_too_far_ahead(connection):
    assert [book(connection, 0, 60) for _ in range(3)] == [(True, 60), (True, 120), (False, 120)]
    assert [book(connection, 20), book(connection, 300)] == [(True, 130), (True, 310)]
    assert [book(connection, 300, 1000), book(connection, 0)] == [(True, 1310), (True, 10)]


@SLOW
def test_racing_bookings_never_overlap(server):
    def book_many(_):
        with closing(OneKey(server)) as connection:
            return [book(connection, 0, 1) for _ in range(25)]

    with ThreadPoolExecutor(4) as pool:
        results = [each for many in pool.map(book_many, range(4)) for each in many]
    assert sorted(results) == [(True, end) for end in range(1, 101)]


def test_each_key_of_a_batch_has_its_own_result(connection):
    connection.swap("a", None, "v1", "old"), connection.swap("b", None, "v1", "old")
    olds = {"a": "v1", "b": "other", "c": None, "d": "v1"}
    writes = [Write(key, old, "v2", "new") for key, old in olds.items()]
    assert connection.batches.swap(writes) == {"a", "c"}
    rows, _ = connection.batches.read(list(olds))
    assert rows == {"a": ("v2", "new"), "b": ("v1", "old"), "c": ("v2", "new")}


@pytest.mark.parametrize("others", [[], [Write("other", None, "v1", "text")]])
def test_an_extra_key_is_written_exactly_when_its_key_is(connection, others):
    def swap(old, new, text):
        written = connection.batches.swap([Write("key", old, new, "text", "extra", text), *others])
        return written - {"other"}, connection.read("extra")[1]

    assert swap("v0", "v1", "stale") == (set(), None)
    assert swap(None, "v1", "first") == ({"key"}, "first")
    assert swap(None, "v2", "late") == swap("v0", "v2", "stale") == (set(), "first")
    assert connection.swap("key", "v1", "v2", "alone") and connection.read("extra")[1] == "first"
    assert swap("v2", "v3", "ñ") == ({"key"}, "ñ")
    assert swap("v3", "v4", "") == ({"key"}, "")


@on("postgres", "sqlalchemy-postgres", "django-mysql")
def test_a_locked_extra_key_holds_back_only_its_own_key(server, connection):
    connection.swap("a", None, "v1", "old", "extra", "old")
    writes = [Write("a", "v1", "v2", "new", "extra", "new"), Write("b", None, "v1", "new")]
    with row_locked(server, "katalyst_jobs", "extra"):
        assert connection.batches.swap(writes) == {"b"}
    assert connection.read("a")[1] == connection.read("extra")[1] == "old"


@ROW_LOCKS
def test_a_locked_record_holds_up_only_its_own_job(start, server, logs):
    scheduler = start(*(fixed_rate(name, 0.01, nothing) for name in ("locked", "free")))
    assert scheduler.handle("locked").wait_for_runs(1, PATIENCE)
    with row_locked(server, "katalyst_jobs", "default:locked"):
        locked, free = (job.runs for job in scheduler.status())
        assert scheduler.handle("free").wait_for_runs(free + 20, PATIENCE)
    assert scheduler.handle("locked").wait_for_runs(locked + 3, PATIENCE)
    assert all('"locked" cannot run' in each for each in logs.at("ERROR"))  # After half a second.


@ROW_LOCKS
def test_a_write_skips_a_locked_row_and_does_not_wait_for_it(server, connection, monkeypatch):
    connection.swap("a", None, "v1", "old"), connection.swap("b", None, "v1", "old")
    # A wait would end in an error, which this stops the store from handling.
    monkeypatch.setattr(connection.batches.dialect, "failure", lambda error: None)
    with row_locked(server, "katalyst_jobs", "a"):
        assert not connection.swap("a", "v1", "v2", "new")
        assert connection.batches.swap([Write(key, "v1", "v2", "new") for key in "ab"]) == {"b"}


def test_keys_that_a_collation_would_confuse_are_apart_and_long_records_whole(connection):
    keys = ["e", "E", "e ", "é", "e\u0301", "ss", "ß", "🙂", "🙃"]
    rows = {key: ("v1", key + "🙂" * 30_000) for key in keys}
    assert connection.batches.swap([Write(key, None, *rows[key]) for key in keys]) == set(keys)
    assert connection.swap("e", "v1", "v2", "new")
    connection.batches.delete(["ss", "🙂"])
    del rows["ss"], rows["🙂"]
    assert connection.batches.read(keys)[0] == {**rows, "e": ("v2", "new")}
    assert sorted(connection.batches.keys("e")) == ["e", "e ", "e\u0301"]


@SLOW
def test_a_batch_may_be_larger_than_a_sockets_buffer(connection):
    writes = [Write(f"key-{number}", None, "v1", "ñ" * 5000) for number in range(1000)]
    assert len(connection.batches.swap(writes)) == 1000
    rows, _ = connection.batches.read([each.key for each in writes])
    assert list(rows.values()) == [("v1", "ñ" * 5000)] * 1000


@pytest.mark.parametrize("server", ["redis"], indirect=True)
@pytest.mark.parametrize("words", [("SET", "text"), ("HSET", "version", "v1", "record", b"\xff")])
def test_a_key_of_the_wrong_kind_stops_only_its_own_job(start, server, words):
    server.command(words[0], "katalyst:default:job", *words[1:])
    scheduler = start(fixed_rate("job", 0.01, boom), fixed_rate("other", 0.01, nothing))
    assert scheduler.handle("other").wait_for_runs(3, PATIENCE)
    assert ["damaged" in each for each in scheduler.health().problems] == [True]


def test_keys_and_text_stay_text(connection):
    text = """'"; DROP TABLE katalyst_jobs; -- $1 %s {x} \\ ñ 🕑"""
    assert connection.swap(text, None, "v1", text)
    assert (connection.read(text)[1], connection.read(text.upper())[1]) == (text, None)


@SLOW
def test_racing_swaps_lose_no_update(server):
    def increment(writer):
        with closing(OneKey(server)) as connection:
            done = 0
            while done < 25:
                version, text, _ = connection.read("counter")
                done += connection.swap(
                    "counter", version, f"{writer} {done}", str(int(text or 0) + 1)
                )
            return int(connection.read("counter")[1])

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(increment, range(8))) == 200


@NETWORK
def test_a_read_gives_the_servers_time(connection):
    assert connection.read("key")[2] / 1e6 == pytest.approx(time.time(), abs=PATIENCE)


def test_schedulers_share_ticks_counts_and_history(start):
    runs = []
    job = fixed_rate(
        "job", 0.01, lambda: runs.append((current_run().count, current_run().scheduled_at))
    )
    schedulers = [start(job) for _ in range(4)]
    eventually(lambda: len(runs) >= 50)
    for scheduler in schedulers:
        scheduler.close()
    assert [count for count, _ in runs] == list(range(1, len(runs) + 1))
    assert len({tick for _, tick in runs}) == len(runs)
    assert {each.status()[0].history[-1].count for each in schedulers} == {len(runs)}


def test_namespaces_are_independent(start, server):
    handles = [
        start(store=server.store(namespace=namespace)).jobs(fixed_rate(name, 1000, nothing))
        for namespace, name in [("a", "b:c"), ("a:b", "c"), ("other", "c")]
    ]
    assert all(handle.wait_for_runs(1, PATIENCE) for handle in handles)


@on(*KINDS)
def test_a_lease_is_renewed_while_the_body_runs(start, server):
    job = one_time("job", lambda: sleep(2.5), at=datetime.now(UTC))
    schedulers = [start(job, store=server.store(lease=2)) for _ in range(2)]
    assert all(each.handle("job").join(PATIENCE) for each in schedulers)
    assert [run.outcome for run in schedulers[0].status()[0].history] == ["success"]


def test_a_record_of_format_1_opens_whole(start, connection):
    connection.swap("default:job", None, "v1", (DATA / "record-format-1.json").read_text())
    scheduler = start(fixed_rate("job", timedelta(days=36000), nothing))
    (job,) = eventually(lambda: scheduler.status()[0].runs == 10 and scheduler.status())
    assert (job.successes, job.failures, job.timeouts, job.skipped, job.consecutive_failures) == (
        6,
        2,
        1,
        4,
        1,
    )
    assert [(run.count, run.outcome) for run in job.history] == [
        (8, "success"),
        (9, "failure"),
        (10, "lost"),
    ]
    failure = job.history[1]
    assert (failure.scheduled_at, failure.duration, failure.error) == (
        datetime(2025, 12, 31, 23, 58, tzinfo=UTC),
        timedelta(seconds=1.5),
        "OSError: disk full",
    )
    assert job.next_run_at == datetime(2025, 12, 31, 23, 59, tzinfo=UTC) + timedelta(days=36000)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('{"format": 2}', "Upgrade"),
        ("{half", "damaged"),
        ('{"format": 1}', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_a_newer_or_damaged_record_is_refused_untouched(start, connection, logs, text, remedy):
    connection.swap("default:job", None, "v1", text)
    scheduler = start(fixed_rate("job", 0.01, boom), fixed_rate("other", 0.01, nothing))
    assert scheduler.handle("other").wait_for_runs(3, PATIENCE)
    assert remedy in scheduler.health().problems[0]
    scheduler.close()
    assert [remedy in each for each in logs.at("ERROR")] == [True]
    assert connection.read("default:job")[:2] == ("v1", text)


@on("postgres", "redis", "sqlalchemy-postgres", "django-mysql")
def test_a_thousand_jobs_use_few_connections_and_leave_none(start, server):
    scheduler = start(
        *(fixed_rate(f"job-{number}", 1000, nothing, tags="all") for number in range(1000))
    )
    assert scheduler.handle(tag="all").wait_for_runs(1, 4 * PATIENCE)
    assert eventually(lambda: 1 <= server.connections() <= 4)
    scheduler.close(PATIENCE)
    assert eventually(lambda: server.connections() == 0)


@on(*KINDS, "sqlalchemy-mysql")
@pytest.mark.slow
def test_a_hung_store_times_out_and_delays_no_local_job(start, make, server, logs):
    ticks = []
    scheduler = start(fixed_rate("shared", 0.05, lambda: ticks.append(current_run().scheduled_at)))
    shared = scheduler.handle("shared")
    assert shared.wait_for_runs(2, PATIENCE)
    with server.hung():
        assert scheduler.jobs(fixed_rate("local", 0.01, nothing, per_process=True)).wait_for_runs(
            20, PATIENCE
        )
        eventually(lambda: "is unavailable" in " ".join(scheduler.health().problems))
        before = len(ticks)
        with pytest.raises(SchedulerStateError, match="is unavailable"):
            shared.pause()
        assert scheduler.status()[0].runs >= 2
        newcomer = start(fixed_rate("shared", 0.05, boom))
        assert newcomer.close(0.01) == ()
        newcomer.close(PATIENCE)
        assert len(ticks) == before
    assert shared.wait_for_runs(before + 3, PATIENCE)
    assert len(set(ticks)) == len(ticks)


@NETWORK
def test_a_wrong_password_is_reported_and_never_shown(start, server, logs):
    store = server.setting(server.url.replace(PASSWORD, "wrong-guess"))
    scheduler = start(fixed_rate("job", 1, boom), store=store)
    (message,) = eventually(lambda: logs.at("ERROR"))
    assert "password" in message.lower()
    shown = [[each["message"] for each in logs], scheduler.health(), scheduler]
    assert "wrong-guess" not in str(shown)


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_a_request_that_times_out_leaves_no_connection_waiting(server):
    with closing(OneKey(server)) as connection:
        connection.read("key")
        with server.hung():
            with pytest.raises(OSError, match="timeout"):
                connection.read("key")
            connection.close()
            assert eventually(lambda: server.connections() == 1)
