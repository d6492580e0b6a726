"""One suite for the table of calls, in memory and on each store."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest

from katalyst_threads._base.time import NEVER
from katalyst_threads._rules.window import NO_END
from katalyst_threads._tasks.call_format import new_id
from katalyst_threads.stores._calls import (
    ARGS_NOT_READ,
    FAILED,
    RUNNING,
    WAITING,
    CallRow,
    Finish,
    LeasedCall,
    Position,
    Survey,
    Take,
)
from katalyst_threads.stores._sqlite.memory import MemoryStore
from katalyst_threads.stores._store import CallLocked, backend_of
from support import PATIENCE
from support.calls import edit_call
from support.servers import APP_KINDS, APP_SERVERS, FEW_APP_KINDS, KINDS, on, row_locked

TASK, LEASE = "default:task", 1000
RACES = on("memory", *KINDS, *FEW_APP_KINDS)


class Table:
    """One task's part of a `CallTable`."""

    def __init__(self, calls, task=TASK):
        self.calls, self.task = calls, task

    def put(self, key, due=10, args="[]", schedule="", end_at=NO_END, replace=True):
        row = CallRow(key, 1, args, schedule, end_at, new_id(0), due)
        self.calls.put(self.task, row, replace)
        return row

    def take(self, now=100):
        (rows,) = self.calls.advance([], [Take(self.task, new_id(0), now, now + LEASE)])[1]
        return rows[0] if rows else None

    def finish(self, row, now=200, **changes):
        finish = Finish(self.task, row.key, row.token, NEVER, now, row.revision)._replace(**changes)
        return self.calls.advance([finish], [])[0][0]

    def renew(self, leases, until):
        return self.calls.renew([LeasedCall(*each) for each in leases], until)

    def set_state(self, row):
        return self.calls.set_states([(self.task, row)])[0]

    def fail(self, key, until=5000, **options):
        self.put(key, 1, **options)
        assert self.finish(self.take(), phase=FAILED, due=until, state="failed")

    def drain(self, now=100):
        return [row.key for row in iter(lambda: self.take(now), None)]

    def keys(self, phase):
        return [row.key for row in self.calls.page(self.task, phase, None, 2000)]

    def survey(self):
        return self.calls.survey([self.task], True)[0]

    def fields(self, key, names):
        return tuple(getattr(self.get(key), name) for name in names.split())

    def __getattr__(self, name):
        return lambda *args: getattr(self.calls, name)(self.task, *args)


@pytest.fixture(params=["memory", *KINDS, *APP_KINDS])
def server(request, servers):
    if request.param != "memory":
        servers(request.param).empty()
        return servers(request.param)
    return None


@pytest.fixture
def connect(server):
    backend = backend_of(server.store() if server else MemoryStore())
    with ExitStack() as stack:
        yield lambda: Table(stack.enter_context(closing(backend.connect())).call_table)


@pytest.fixture
def table(connect):
    return connect()


def patiently(change, *arguments):
    """A user's change is refused while another holds the row, and its caller tries again."""
    while True:
        with suppress(CallLocked):
            return change(*arguments)


def together(*functions):
    barrier = threading.Barrier(len(functions), timeout=PATIENCE)
    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(lambda function: (barrier.wait(), function())[1], functions))


def test_an_empty_table_has_nothing(table):
    assert (table.get("a"), table.remove("a"), table.take(), table.keys(WAITING)) == (
        None,
        None,
        None,
        [],
    )
    assert not table.run_now("a", 1)
    assert table.survey() == Survey((NEVER,) * 3, (0, 0, 0))


@pytest.mark.parametrize("due", [1, 2**53 + 1, 253_402_300_799_999_999])
def test_a_row_comes_back_exactly_and_is_due_to_the_microsecond(table, due):
    row = table.put("a", due, '["é"]', "often", due + 1)
    assert table.get("a") == row._replace(wake=due)
    assert (table.survey().first_wakes[WAITING], table.take(due - 1)) == (due, None)
    taken = table.take(due)
    running = row._replace(phase=RUNNING, wake=due + LEASE, token=taken.token, started=due)
    assert taken == table.get("a") == running


@pytest.mark.parametrize("meanwhile", ["nothing", "replaced", "run"])
def test_a_move_changes_the_state_only_of_the_call_as_it_was_read(table, meanwhile):
    read = table.put("a", schedule="often")
    if meanwhile == "replaced":
        table.put("a", schedule="seldom")
    elif meanwhile == "run":
        table.finish(table.take(), due=300, tick=300)
    table.reschedule(read, 500, '{"moved":1}')
    state = '{"moved":1}' if meanwhile == "nothing" else ""
    assert table.fields("a", "due wake state") == (500, 500, state)


def test_odd_keys_and_the_largest_arguments_are_kept_apart_and_whole(table):
    keys = [
        "a",
        "A",
        "a ",
        " a",
        "a b",
        "a\tcall\tb",
        "\n",
        "'",
        '"',
        "\\",
        "%_*",
        "$1",
        "?",
        "{a}",
    ]
    keys += ["0", "00", "1e3", "null", "~", "é", "e\u0301", "🙂" * 200]
    args = json.dumps(["\0$1'" + "é" * 32_760], ensure_ascii=False)
    for key in keys:
        table.put(key, args=args)
    assert table.keys(WAITING) == keys
    for key in keys:
        row = table.take()
        assert (row.key, row.args, table.get(key)) == (key, args, row)
        assert table.renew([(TASK, key, row.token)], 5000) == [True]
        assert table.finish(row, tick=NEVER)
    assert table.survey().counts == (0, 0, 0)


def test_tasks_do_not_see_each_other(table):
    other = Table(table.calls, TASK + "2")
    other.put("a", 5), other.fail("b", 7)
    before = other.get("a"), other.get("b")
    table.put("a"), table.run_now("b", 1), table.purge(9000)
    assert table.finish(table.take(), tick=NEVER) and table.take() is table.remove("b") is None
    assert (other.get("a"), other.get("b")) == before
    surveys = table.calls.survey([other.task, TASK], False)
    assert surveys == [Survey((5, NEVER, 7), ()), Survey((NEVER,) * 3, ())]


def test_the_call_due_longest_is_taken_and_ties_go_by_order_of_scheduling(table):
    for key, due in [("z", 20), ("y", 20), ("x", 20), ("late", 101), ("w", 9), ("z", 20)]:
        table.put(key, due)
    assert table.drain() == ["w", "y", "x", "z"]
    assert table.survey() == Survey((101, 100 + LEASE, NEVER), (1, 4, 0))


def test_pages_cover_ties_and_go_on_after_a_row_that_is_gone(table):
    for number in range(10):
        table.put(str(9 - number), 10 + number // 4)
    pages = [table.page(WAITING, None, 3)]
    while pages[-1]:
        table.remove(pages[-1][-1].key)
        pages.append(table.page(WAITING, pages[-1][-1], 3))
    assert ["".join(row.key for row in page) for page in pages] == ["987", "654", "321", "0", ""]


def test_put_replaces_a_waiting_or_failed_call_with_all_its_state(table):
    table.fail("failed"), table.put("waiting", schedule="often")
    table.finish(table.take(), due=300, state="retry"), table.run_now("waiting", 200)
    for key in ("failed", "waiting"):
        row = table.put(key, 900, "[2]")
        assert table.get(key) == row._replace(wake=900)
    assert table.survey() == Survey((900, NEVER, NEVER), (2, 0, 0))


def test_without_replace_only_a_failed_or_unscheduled_call_gives_way(table):
    table.fail("failed"), table.put("running"), table.put("unscheduled"), table.drain()
    table.remove("unscheduled"), table.put("waiting")
    keys = ["failed", "unscheduled", "new", "running", "waiting"]
    for key in keys:
        table.put(key, args="[2]", replace=False)
    assert [table.get(key).args for key in keys] == ["[2]", "[2]", "[2]", "[]", "[]"]


def test_a_put_that_is_sent_twice_does_not_undo_the_run_in_between(table):
    row, taken = table.put("a"), table.take()
    table.calls.put(TASK, row, True)
    assert table.get("a") == taken


@pytest.mark.parametrize("running", [False, True])
def test_the_same_schedule_takes_only_new_arguments_and_a_new_end(table, running):
    table.put("a", schedule="often"), table.finish(table.take(), due=50, state="ran")
    before = table.take() if running else table.get("a")
    table.put("a", 900, "[2]", "often", 7000)
    assert table.get("a") == before._replace(args="[2]", end_at=7000)
    table.put("a", 900, "[2]", "seldom")
    assert table.fields("a", "due state") == (900, "")


def test_the_same_schedule_begins_afresh_after_a_failure_or_an_unschedule(table):
    table.fail("failed", schedule="often"), table.put("gone", schedule="often")
    taken, _ = table.take(), table.remove("gone")
    table.put("failed", 900, schedule="often"), table.put("gone", 900, schedule="often")
    assert table.finish(taken, due=300, state="ran")
    assert {table.fields(key, "phase wake state") for key in ("failed", "gone")} == {
        (WAITING, 900, "")
    }


ENDINGS = pytest.mark.parametrize(
    "ending",
    [{"tick": NEVER}, {"tick": 300, "due": 300, "state": "x"}, {"phase": FAILED, "due": 5000}],
    ids=["success", "next", "failure"],
)


@ENDINGS
def test_a_call_that_replaces_a_running_one_waits_for_it_and_stands(table, ending):
    table.put("a")
    taken, new = table.take(), table.put("a", 20, "[2]")
    assert (table.take(), table.fields("a", "started token")) == (None, (0, taken.token))
    assert table.finish(taken, **ending)
    assert table.get("a") == new._replace(wake=20)


@ENDINGS
def test_a_running_call_that_is_unscheduled_keeps_its_lease_and_then_goes(table, ending):
    table.put("a")
    taken = table.take()
    assert table.remove("a") == taken
    assert (table.get("a").args, table.run_now("a", 150)) == ("", False)
    assert table.renew([(TASK, "a", taken.token)], 5000) == [True]
    assert table.finish(taken, **ending)
    assert (table.get("a"), table.survey().counts) == (None, (0, 0, 0))


@ENDINGS
def test_only_the_token_that_holds_the_lease_ends_it_and_only_once(table, ending):
    table.put("a")
    assert table.finish(first := table.take(), revision="none")  # It is given back as it was.
    waiting = table.get("a")
    assert (waiting.wake, table.finish(first, **ending), table.get("a")) == (10, False, waiting)
    second = table.take()
    assert (table.finish(first, **ending), table.get("a")) == (False, second)
    assert [table.finish(second, **ending) for _ in range(2)] == [True, False]


def test_each_lease_is_renewed_by_its_token_and_then_cannot_be_taken_back(table):
    other = Table(table.calls, "other")
    table.put("a"), table.put("b"), other.put("a")
    a, b, c = table.take(), table.take(), other.take()
    leases = [(TASK, "a", a.token), (TASK, "b", a.token), ("other", "a", c.token), (TASK, "c", "x")]
    assert table.renew(leases, 5000) == [True, False, True, False]
    assert table.keys(RUNNING) == ["b", "a"]
    assert [table.finish(row, latest_lease_end=row.wake) for row in (a, b)] == [False, True]


def test_one_request_ends_a_run_and_takes_the_next_even_if_the_lease_was_lost(table):
    for key in "abc":
        table.put(key)
    finish = Finish(TASK, "a", (a := table.take()).token, NEVER, 200, a.revision, NEVER)
    results = [table.calls.advance([finish], [Take(TASK, new_id(0), 200, 900)]) for _ in range(3)]
    assert [(ended, rows[0].key if rows else None) for (ended,), (rows,) in results] == [
        (True, "b"),
        (False, "c"),
        (False, None),
    ]


def test_a_repeating_call_goes_once_its_next_tick_is_after_its_present_end(table):
    table.put("a", schedule="often", end_at=50)
    taken, _ = table.take(), table.put("a", schedule="often", end_at=60)
    assert table.finish(taken, tick=60, due=60) and table.get("a").wake == 60
    assert table.finish(table.take(), tick=61, due=61) and table.get("a") is None


def test_a_row_can_be_put_off_and_keep_its_due_time(table):
    table.put("a", schedule="often"), table.run_now("a", 5)
    table.finish(table.take(), due=10, wake=2**53 + 1)
    assert table.fields("a", "due wake extra_runs") == (10, 2**53 + 1, 1)


def test_run_now_makes_a_call_due_and_keeps_an_overdue_one_in_its_place(table):
    table.fail("failed"), table.fail("expired", 100), table.put("running")
    running = table.take()
    table.put("later", 900), table.put("overdue", 20), table.put("often", 900, schedule="often")
    keys = ["overdue", "failed", "later", "often"]
    assert all(table.run_now(key, 100) for key in [*keys, "running"])
    assert (table.get("running"), table.run_now("expired", 100)) == (running, False)
    assert [table.fields(key, "due extra_runs") for key in keys] == [(100, 0)] * 3 + [(900, 1)]
    assert table.drain() == keys


@pytest.mark.parametrize("tick", [900, 901, NEVER])
def test_an_extra_run_asked_for_during_a_run_follows_it_even_after_the_last(table, tick):
    table.put("a", schedule="often", end_at=900)
    taken, _ = table.take(), table.run_now("a", 150)
    assert table.finish(taken, tick=tick, due=tick)
    assert table.finish(table.take(200), tick=tick, due=tick, extra_runs_served=1)
    assert table.survey().first_wakes[WAITING] == (900 if tick == 900 else NEVER)
    assert (table.get("a") is None) == (tick > 900)


def test_purge_deletes_only_failed_calls_that_are_old_enough(table):
    table.fail("old", 5000), table.fail("new", 5001), table.put("running"), table.take()
    table.put("waiting"), table.purge(5000)
    assert [table.keys(phase) for phase in range(3)] == [["waiting"], ["running"], ["new"]]
    assert (table.get("old"), table.remove("new").state, table.get("new")) == (None, "failed", None)


@RACES
def test_racing_takers_get_each_call_once(connect):
    tables = [connect() for _ in range(4)]
    together(
        *(lambda each=each: each.get("a") for each in tables)
    )  # They race to create the table.
    for number in range(200):
        tables[0].put(f"{number:03}")
    taken = together(*(each.drain for each in tables))
    assert sorted(key for keys in taken for key in keys) == [
        f"{number:03}" for number in range(200)
    ]


@RACES
def test_an_unschedule_that_races_with_the_end_of_a_run_leaves_no_row(connect):
    table, other = connect(), connect()
    for _ in range(150):
        table.put("a")
        taken = table.take()
        finish = partial(table.finish, taken, phase=FAILED, due=5000)
        if (
            together(finish, partial(patiently, other.remove, "a"))[0] is None
        ):  # The row was locked.
            assert finish()
        assert table.get("a") is None


@RACES
def test_an_unschedule_that_races_with_a_schedule_tells_whether_it_won(connect):
    table, other = connect(), connect()
    for key in map(str, range(150)):
        _, removed = together(
            partial(patiently, table.put, key), partial(patiently, other.remove, key)
        )
        assert (removed is None) != (table.get(key) is None)


@on("postgres", *APP_SERVERS)
def test_a_row_that_a_transaction_has_locked_is_skipped(table, server):
    table.put("locked"), table.put("free")
    with row_locked(server, "katalyst_calls", "locked"):
        assert table.drain() == ["free"]
    assert table.drain() == ["locked"]


@on("postgres", *APP_SERVERS)
def test_a_locked_row_holds_up_no_renewal_or_clearing_and_its_run_ends_later(table, server):
    table.fail("failed"), table.put("locked"), table.put("free")
    rows = [table.take(), table.take()]
    with row_locked(server, "katalyst_calls", "locked"):
        assert table.renew([(TASK, row.key, row.token) for row in rows], 900) == [None, True]
        assert table.finish(rows[0], tick=NEVER) is None
        table.purge(9000)
        assert table.clear() and table.survey().counts == (0, 1, 0)
    assert table.finish(rows[0], tick=NEVER)


@on(*KINDS, *FEW_APP_KINDS)
@pytest.mark.parametrize("field", CallRow._fields[1:])
def test_a_damaged_field_affects_no_other_row_and_its_call_can_be_replaced(table, server, field):
    for key in ("before", "damaged", "after"):
        table.put(key)
    is_typed = server.dialect in ("postgresql", "mysql") and CallRow.__annotations__[field] is int
    edit_call(server, "damaged", **{field: -7 if is_typed else "not so"})
    assert {"before", "after"} <= set(table.keys(WAITING))
    assert table.survey().first_wakes[WAITING] <= 10
    taken = list(iter(table.take, None))
    assert [row.key for row in taken if row.key != "damaged"] == ["before", "after"]
    assert all(table.finish(row, phase=FAILED, due=5000) for row in taken)
    table.put("damaged", 900)
    assert (table.drain(899), table.drain(900)) == ([], ["damaged"])


@pytest.mark.parametrize("server", ["redis"], indirect=True)
@pytest.mark.parametrize("damage", ["evicted", "no hash", "wrong key", "stray entry"])
def test_redis_keys_that_disagree_neither_block_a_task_nor_run_a_call_early(table, server, damage):
    table.put("damaged"), table.put("sound")
    name = f"katalyst:{TASK}\tcall\tdamaged"
    commands = {
        "evicted": ("DEL", name),
        "no hash": ("SET", name, "text"),
        "wrong key": ("HSET", name, "key", "sound"),
        "stray entry": ("ZADD", f"katalyst:{TASK}\t0", 0, "0"),
    }
    server.command(*commands[damage])
    table.put("damaged", 900)
    assert (table.drain(), table.drain(900), table.survey().counts) == (
        ["sound"],
        ["damaged"],
        (0, 2, 0),
    )


def test_set_states_writes_only_the_state(table):
    table.put("a")
    row = table.take()
    for state in ("excused", "excused", ""):
        assert table.set_state(row._replace(started=150, state=state, due=1, wake=1))
        assert table.get("a") == row._replace(state=state)


def test_one_request_ends_and_takes_many_calls_of_several_tasks(table):
    other = Table(table.calls, "default:other")
    for key in "abcdefg":
        table.put(key), other.put(key)
    takes = [Take(TASK, "x", 100, 900, limit=5), Take(other.task, "x", 100, 900, limit=2)]
    ours, theirs = (sorted(rows) for rows in table.calls.advance([], takes)[1])
    assert ["".join(row.key for row in rows) for rows in (ours, theirs)] == ["abcde", "ab"]
    table.put("b", 20), table.remove("d")
    finishes = [
        Finish(task, row.key, token, NEVER, 200, row.revision, tick, due=tick, state="ran")
        for task, row, token, tick in [
            (TASK, ours[0], "x", NEVER),
            (TASK, ours[1], "x", NEVER),
            (other.task, theirs[0], "x", 500),
            (TASK, ours[2], "another's", NEVER),
            (TASK, ours[3], "x", 500),
        ]
    ]
    ended, (taken,) = table.calls.advance(finishes, [Take(TASK, "y", 15, 900, limit=9)])
    assert (ended, sorted(row.key for row in taken)) == (
        [True, True, True, False, True],
        ["f", "g"],
    )
    assert (table.keys(WAITING), sorted(table.keys(RUNNING))) == (["b"], ["c", "e", "f", "g"])
    assert other.fields("a", "phase wake state") == (WAITING, 500, "ran")


@on("sqlite", "postgres", *APP_SERVERS)
def test_a_take_begins_at_its_start(table):
    rows = [table.put(key, due) for key, due in zip("abcd", (10, 20, 20, 30), strict=True)]
    take = Take(TASK, "x", 100, 900, limit=9, start=Position(20, rows[2].revision))
    assert sorted(row.key for row in table.calls.advance([], [take])[1][0]) == ["c", "d"]


@pytest.mark.parametrize("change", ["replaced", "unscheduled", "released", "taken", "finished"])
def test_set_states_leaves_a_row_that_is_not_as_it_was_claimed(table, change):
    table.put("a")
    row = table.take()
    if change == "replaced":
        table.put("a")
    elif change == "unscheduled":
        table.remove("a")
    else:
        table.finish(row, tick=NEVER if change == "finished" else 0)
    if change == "taken":
        assert table.take(300)
    before = table.get("a")
    assert not table.set_state(row._replace(started=150, state="queued"))
    assert table.get("a") == before


def test_running_lists_the_claimed_rows_of_each_task(table):
    other = Table(table.calls, "default:other")
    table.fail("failed")
    for key in "abc":
        table.put(key)
    other.put("d")
    ours, theirs = [table.take(100), table.take(101)], [other.take()]
    assert table.calls.running([other.task, "default:none", TASK]) == [
        [row._replace(args=ARGS_NOT_READ) for row in rows] for rows in (theirs, [], ours)
    ]


def test_clear_deletes_the_rows_of_one_task_in_every_phase(table):
    other = Table(table.calls, f"{TASK}-other")
    other.put("a")
    table.fail("failed")
    table.put("a")
    table.put("b")
    table.take()
    assert [table.clear() for _ in range(4)][::3] == [True, False]
    assert table.survey() == Survey((NEVER,) * 3, (0, 0, 0))
    assert [table.get(key) for key in ("a", "b", "failed")] == [None] * 3
    assert other.drain() == ["a"]
