"""What holds inside a transaction of either framework.

The fixture `app` has `kind`, `store(**options)`, `sql(statement)`, `joined` (the options that make
a call join) and `transaction()`, which is a savepoint inside another. Each thread has its own
connection.
"""

import queue
import sqlite3
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from random import Random

import pytest

from katalyst_threads import SchedulerStateError, current_run, fixed_rate
from support import PATIENCE, eventually
from support.calls import anything, described, far_future, random_change

LEASE = 1.5
SECRET = "card-4242"


class Undo(Exception):
    pass


@contextmanager
def rolled_back(app):
    with suppress(Undo), app.transaction():
        yield
        raise Undo


def reset(app):
    for table in ("katalyst_jobs", "katalyst_calls", "katalyst_runs", "orders"):
        app.sql(f"DROP TABLE IF EXISTS {table}")
    app.sql("CREATE TABLE orders (id INTEGER PRIMARY KEY)")


def only_on(app, *kinds):
    if app.kind not in kinds:
        pytest.skip(f"it does not apply to {app.kind}")


def keys(task):
    return sorted(call.key for call in task.calls())


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(PATIENCE)


@pytest.fixture
def ran():
    return queue.Queue()


@pytest.fixture
def scheduler(app, make):
    return make(clock=None, store=app.store(poll=None))  # Only the commit can wake the task.


@pytest.fixture
def remind(scheduler, ran):
    @scheduler.task("remind")
    def remind(value=None):
        ran.put(value)

    return remind


def scheduler_on(app, make, folder, is_separate, **options):
    if is_separate and getattr(app, "alias", "default") != "default":
        app.joined = {"session": app.alias}
    store = f"sqlite:///{folder}/jobs.db" if is_separate else app.store()
    return make(clock=None, store=store, **options)


def random_steps(random, app, depth=0):
    """Give a function that changes a task's calls, in blocks that are nested and may be undone."""
    steps = []
    for _ in range(random.randrange(1, 5)):
        if depth < 3 and random.random() < 0.4:
            kind = random.choice(["transaction", "rolled back", "bulk", "bulk"])
            steps.append((kind, random_steps(random, app, depth + 1)))
        else:
            steps.append((None, random_change(random, **app.joined)))

    def take(task, bulk=nullcontext):
        blocks = {"transaction": app.transaction, "rolled back": lambda: rolled_back(app)}
        for kind, step in steps:
            if kind is None:
                step(task)
            else:
                with blocks.get(kind, bulk)():
                    step(task, bulk)

    return take


class OnEveryDatabase:
    @pytest.mark.parametrize("is_separate", [False, True])
    def test_bulk_gives_the_result_of_one_by_one_through_any_savepoints(
        self, app, make, tmp_path, is_separate
    ):
        random, scheduler = Random(3), scheduler_on(app, make, tmp_path, is_separate)
        single, gathered = (scheduler.task(name)(anything) for name in ("single", "gathered"))
        for _ in range(40):
            steps = random_steps(random, app)
            with app.transaction():
                app.sql("DELETE FROM orders")  # Python's sqlite3 begins only at a write.
                steps(single)
            with app.transaction(), scheduler.bulk():
                app.sql("DELETE FROM orders")
                steps(gathered, scheduler.bulk)
            assert described(gathered) == described(single)

    @pytest.mark.parametrize("is_separate", [False, True])
    def test_wait_is_refused_inside_the_transaction_that_holds_the_call(
        self, app, make, tmp_path, is_separate
    ):
        scheduler = scheduler_on(app, make, tmp_path, is_separate, keep=60)
        task = scheduler.task("task")(abs)
        task.schedule(-1, key="other"), scheduler.start()
        assert task.wait("other", PATIENCE).result == 1
        with app.transaction():
            task.schedule(-2, key="held", **app.joined)
            with pytest.raises(SchedulerStateError, match="transaction"):
                task.wait("held", PATIENCE)
            assert task.wait("other", 0).result == 1
        assert task.wait("held", PATIENCE).result == 2

    def test_bulk_joins_the_transaction_and_wakes_the_task(self, app, scheduler, remind, ran):
        scheduler.start()
        with rolled_back(app), scheduler.bulk():
            remind.schedule("undone", **app.joined)
        with app.transaction():
            with scheduler.bulk():
                remind.schedule("é😀 %s ?", **app.joined)
                remind.using(priority=1, **app.joined).enqueue(value=b"first")
                assert remind.unschedule("missing", **app.joined) is None
            assert app.sql("SELECT count(*) FROM katalyst_calls") == [(2,)] and not keys(remind)
        assert [ran.get(timeout=PATIENCE) for _ in range(2)] == [b"first", "é😀 %s ?"]

    def test_a_transaction_that_began_in_bulk_is_written_as_without_it(
        self, app, scheduler, remind
    ):
        remind.schedule(1, key="old")
        with suppress(Undo), scheduler.bulk():
            with app.transaction():
                assert remind.unschedule("old", **app.joined).args == (1,)
                remind.schedule(key="kept", **app.joined)
            raise Undo
        with scheduler.bulk():
            remind.schedule("earlier", key="a"), remind.schedule("earlier", key="b")
            with app.transaction():
                remind.schedule("later", key="a", **app.joined)
            with rolled_back(app):
                remind.schedule("later", key="b", **app.joined)
        found = {each.key: each.args for each in remind.calls()}
        assert found == {"kept": (), "a": ("later",), "b": ("earlier",)}

    @pytest.mark.parametrize("is_separate", [False, True])
    def test_reschedule_joins_the_transaction(self, app, make, tmp_path, is_separate):
        remind = scheduler_on(app, make, tmp_path, is_separate).task("remind")(anything)
        remind.schedule(key="old", at=far_future())
        with rolled_back(app):
            remind.reschedule("old", after=0, **app.joined)
        with app.transaction():
            remind.schedule(key="new", **app.joined)
            remind.reschedule("new", at=far_future(1), **app.joined)
        assert [each.next_run_at for each in remind.calls()] == [far_future(), far_future(1)]

    def test_a_call_is_invisible_until_the_commit_and_then_starts(
        self, app, scheduler, remind, ran
    ):
        scheduler.start()
        remind.schedule("first")
        assert ran.get(timeout=PATIENCE) == "first"
        eventually(lambda: not keys(remind))
        with app.transaction():
            remind.schedule("é😀 %s ?", key="new", **app.joined)
            assert app.sql("SELECT count(*) FROM katalyst_calls") == [(1,)]
            assert remind.get("new") is None and ran.empty()
        assert ran.get(timeout=PATIENCE) == "é😀 %s ?"

    def test_a_rollback_undoes_both_kinds_of_change(self, app, remind):
        remind.schedule(1, key="old", after=3600)
        with rolled_back(app):
            remind.schedule(key="new", **app.joined)
            assert remind.unschedule("old", **app.joined).args == (1,)
            assert remind.unschedule("old", **app.joined) is None
            assert remind.unschedule("missing", **app.joined) is None
            assert keys(remind) == ["old"]
        assert keys(remind) == ["old"]

    def test_a_savepoint_undoes_only_its_own(self, app, remind):
        for key in ("kept", "removed"):
            remind.schedule(key=key, after=3600)
        with app.transaction():
            remind.schedule(key="before", **app.joined)
            with rolled_back(app):
                remind.schedule(key="undone", **app.joined)
                remind.unschedule("kept", **app.joined)
            with app.transaction():
                remind.schedule(key="released", **app.joined)
                remind.unschedule("removed", **app.joined)
                remind.unschedule("missing", **app.joined)
        assert keys(remind) == ["before", "kept", "released"]
        assert app.sql("SELECT count(*) FROM katalyst_calls") == [(3,)]

    def test_the_first_schedule_ever_commits_none_of_the_apps_rows(self, app, remind):
        with rolled_back(app):
            app.sql("SELECT * FROM orders")  # This fixes the snapshot, before the table exists.
            app.sql("INSERT INTO orders VALUES (1)")
            remind.schedule(key="k", **app.joined)
        assert app.sql("SELECT * FROM orders") == [] and keys(remind) == []
        with app.transaction():
            remind.schedule(key="k", **app.joined)
        assert keys(remind) == ["k"]

    def test_the_first_unschedule_ever_works_by_the_second_try(self, app, remind):
        def request():
            with app.transaction():
                app.sql("SELECT * FROM orders")
                app.sql("INSERT INTO orders VALUES (1)")
                assert remind.unschedule("k", **app.joined) is None

        try:
            request()
        except Exception as error:
            assert app.kind == "mysql" and "please retry transaction" in str(error)
            request()
        assert app.sql("SELECT count(*) FROM katalyst_calls") == [(0,)]

    def test_a_dropped_table_costs_one_transaction_at_most(self, app, remind):
        with app.transaction():
            remind.schedule(**app.joined)
        app.sql("DROP TABLE katalyst_calls")
        try:
            with app.transaction():
                remind.schedule(SECRET, key="k", **app.joined)
        except Exception as error:
            assert SECRET not in "".join(traceback.format_exception(error))
            with app.transaction():
                remind.schedule(SECRET, key="k", **app.joined)
        assert keys(remind) == ["k"]

    def test_an_error_does_not_quote_the_arguments(self, app, remind):
        only_on(app, "postgres", "mysql")
        keys(remind)
        app.sql("ALTER TABLE katalyst_calls ADD CONSTRAINT refuses CHECK (due < 0)")
        with pytest.raises(Exception, match="refuses") as caught, app.transaction():
            remind.schedule(SECRET, **app.joined)
        assert SECRET not in "".join(traceback.format_exception(caught.value))

    def test_on_sqlite_it_waits_for_another_writer(self, app, remind):
        only_on(app, "sqlite")
        remind.unschedule(remind.schedule())
        app.sql("SELECT * FROM katalyst_calls")  # Now this connection knows that the table exists.
        path = app.sql("PRAGMA database_list")[0][2]
        with closing(sqlite3.connect(path, check_same_thread=False)) as other:
            other.execute("BEGIN IMMEDIATE")  # As the scheduler's heartbeat does.
            (release := threading.Timer(0.3, other.rollback)).start()
            try:
                with app.transaction():
                    remind.schedule(key="k", **app.joined)
            finally:
                release.join()
        assert keys(remind) == ["k"]


class OnServers:
    def test_an_open_transaction_holds_up_nothing_else(self, app, make, logs):
        only_on(app, "postgres", "mysql")
        runs, ticks, cancelled = [], [], []
        gates = {key: threading.Event() for key in ("m-ends", "m-goes-on", "m-removed", "other")}

        def body():
            runs.append(key := current_run().key)
            if key in gates:
                gates[key].wait(PATIENCE)
                cancelled.append(current_run().cancelled)

        def process():
            job = fixed_rate("job", 0.1, lambda: ticks.append(1))
            scheduler = make(job, clock=None, store=app.store(lease=LEASE, poll=0.1))
            return scheduler, scheduler.task("work", threads=5)(lambda: body())

        def wait_out(leases):
            enough = len(ticks) + 10 * LEASE * leases
            eventually(lambda: len(ticks) > enough)

        (holder, work), (rival, _) = process(), process()
        holder.start()
        try:
            for key in gates:
                work.schedule(key=key)
            eventually(lambda: len(runs) == len(gates))
            rival.start()
            work.schedule(key="m-waiting", after=3600)
            work.schedule(key="m-due", after=LEASE)
            touched = ["m-new", "m-missing", "m-waiting", "m-due", *list(gates)[:3]]
            with app.transaction():
                app.sql("SELECT * FROM orders")
                assert work.unschedule("m-due", **app.joined).state == "waiting"
                work.schedule(key="m-new", **app.joined)
                work.schedule(key="m-waiting", **app.joined)
                assert work.unschedule("m-missing", **app.joined) is None
                assert work.unschedule("m-removed", **app.joined).state == "running"
                work.schedule(key="m-ends", replace=False, **app.joined)
                work.schedule(key="m-goes-on", replace=False, **app.joined)
                # On both sides of each locked row, where MySQL might have locked the gap.
                beside = [near for key in touched for near in (key[:-1], f"{key}!")]
                in_thread(lambda: [work.schedule(key=key) for key in beside])
                gates["m-ends"].set()
                eventually(lambda: set(beside) <= set(runs))
                wait_out(1.5)
                assert sorted(runs) == sorted([*gates, *beside])
            eventually(lambda: {"m-new", "m-waiting"} <= set(runs))
            wait_out(0.5)
        finally:
            for gate in gates.values():
                gate.set()
        eventually(lambda: not keys(work))
        assert sorted(runs) == sorted([*gates, *beside, "m-new", "m-waiting"])
        assert cancelled == [False] * len(gates)
        assert logs.at("ERROR") == []

    def test_an_undone_savepoint_holds_up_no_other_call(self, app, remind):
        only_on(app, "postgres", "mysql")
        if app.kind == "mysql" and "MariaDB" not in app.sql("SELECT VERSION()")[0][0]:
            pytest.skip(
                "under REPEATABLE READ, MySQL 8 keeps a lock on the gap that the row leaves"
            )
        keys(remind)
        with app.transaction():
            app.sql("INSERT INTO orders VALUES (1)")
            with rolled_back(app):
                remind.schedule(key="b", **app.joined)
                remind.unschedule("d", **app.joined)
            in_thread(lambda: [remind.schedule(key=key) for key in "ace"])
        assert keys(remind) == ["a", "c", "e"]

    def test_the_loser_of_a_deadlock_raises_and_keeps_nothing(self, app, remind):
        only_on(app, "postgres", "mysql")
        keys(remind)
        both = threading.Barrier(2, timeout=PATIENCE)

        def request(number, first, second):
            with app.transaction():
                app.sql(f"INSERT INTO orders VALUES ({number})")
                remind.schedule([SECRET, number], key=first, **app.joined)
                both.wait()
                remind.schedule([SECRET, number], key=second, **app.joined)

        with ThreadPoolExecutor(2) as pool:
            requests = [pool.submit(request, 0, "a", "b"), pool.submit(request, 1, "b", "a")]
        errors = [each.exception() for each in requests]
        winner = errors.index(None)
        text = "".join(traceback.format_exception(errors[1 - winner]))
        assert "deadlock" in str(errors[1 - winner]).lower() and SECRET not in text
        assert app.sql("SELECT id FROM orders") == [(winner,)]
        assert [call.args for call in remind.calls()] == [([SECRET, winner],)] * 2

    def test_a_tenants_schema_gets_no_table(self, app, scheduler, remind, ran, logs):
        only_on(app, "postgres")
        app.sql("CREATE SCHEMA IF NOT EXISTS tenant")
        with app.transaction():
            app.sql("SET LOCAL search_path = tenant")
            remind.schedule("kept", **app.joined)
            remind.schedule("removed", key="k", **app.joined)
            remind.unschedule("k", **app.joined)
        scheduler.start()
        assert ran.get(timeout=PATIENCE) == "kept"
        assert app.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'tenant'") == []
        eventually(lambda: any("in schema public" in each for each in logs.at("INFO")))
