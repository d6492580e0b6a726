"""A checkpoint in the app's transaction, on real databases."""

import threading
from contextlib import nullcontext, suppress

import pytest

from katalyst_threads import JobCancelled, Retry, SchedulerStateError, current_run, fixed_rate
from katalyst_threads.stores import SQLiteStore
from support import PATIENCE, eventually, needs, nothing
from support.calls import UnreliableStore
from support.servers import APP_KINDS, APP_SERVERS, on
from support.shop import Shop, empty_steps, steps_in


@pytest.fixture
def shop(server):
    empty_steps(server)
    return Shop(server.framework, server.url)


@pytest.fixture
def run_call(make, shop):
    """Run a body as a call to its end, and give the call. The body is given `mail`, another task."""

    def run_call(body, store=None, **options):
        scheduler = make(clock=None, store=store or shop.store(), around=[shop.connected], keep=60)
        run_call.mail = scheduler.task("mail", start_paused=True)(lambda number: None)
        task = scheduler.task("task", **options)(body)
        with scheduler:
            return task.wait(task.enqueue(), PATIENCE)

    return run_call


def mailed(run_call):
    return sorted(call.args[0] for call in run_call.mail.calls())


stores = pytest.mark.parametrize("is_separate", [False, True], ids=["own", "separate"])


@on(*APP_KINDS)
@stores
def test_only_a_committed_save_counts(server, shop, run_call, is_separate, tmp_path):
    def body():
        run, seen = current_run(), []
        for number in (1, 2, 3):
            with suppress(KeyError), shop.transaction() as session:
                shop.insert(session, number)  # On SQLite it now has the one write lock.
                seen.append(run.checkpoint)
                run.save_checkpoint(number, session=session), seen.append(run.checkpoint)
                if number != 2:
                    raise KeyError
        return [*seen, run.checkpoint]

    call = run_call(body, SQLiteStore(tmp_path / "jobs.db") if is_separate else None)
    assert (call.result, steps_in(server)) == ([None, None, None, None, 2, 2, 2], [2])


@on(*APP_KINDS)
def test_a_save_is_one_statement(shop, run_call):
    def body():
        run, statements = current_run(), []
        if shop.is_django:
            connection = needs("django.db").connections[shop.database]
            connection.ensure_connection()
            connection.execute_wrappers.append(lambda do, *a: statements.append(a[0]) or do(*a))
        else:
            listen = needs("sqlalchemy.event").listen
            listen(shop.database, "before_cursor_execute", lambda *a: statements.append(a[2]))
        pool, own = run.scheduler._supervisor.process().client.pool, []
        use, thread = pool.use, threading.current_thread()
        for number in range(1, 21):
            with shop.transaction() as session:
                run.save_checkpoint(number, session=session)
            assert run.checkpoint == number
            pool.use = lambda *a, **k: own.append(threading.current_thread()) or use(*a, **k)
        return len([each for each in statements if each != "BEGIN"]), own.count(thread)

    assert run_call(body).result == [20, 0]


@on(*APP_KINDS)
@pytest.mark.parametrize(
    "order", ["bulk inside", "bulk outside", "gathered before", "no transaction"]
)
def test_gathered_calls_commit_with_the_checkpoint(shop, run_call, order, monkeypatch):
    def step(run, number):
        bulk, mail = run.scheduler.bulk, run_call.mail
        if order == "no transaction":
            with bulk():
                mail.enqueue(number), run.save_checkpoint(number)
            return
        with nullcontext() if order == "bulk inside" else bulk():
            order == "gathered before" and mail.enqueue(number)
            with shop.transaction() as session, bulk() if order == "bulk inside" else nullcontext():
                order == "gathered before" or mail.using(session=session).enqueue(number)
                run.save_checkpoint(number, session=session)
            if number == 2:
                raise OSError("after the commit, and inside the block")

    def body():
        run = current_run()
        for number in range((run.checkpoint or 0) + 1, 6):
            step(run, number)

    def fail_once_at_four(run, dialect, write):
        saved = save(run, dialect, write)
        if '"value":4' in write.text and failures:
            raise failures.pop()
        return saved

    module, failures = needs("katalyst_threads._checkpoints.run_checkpoint"), [OSError("before it")]
    save = module.save_checkpoint
    monkeypatch.setattr(module, "save_checkpoint", fail_once_at_four)
    assert run_call(body, retry=Retry(delay=0)).state == "succeeded"
    assert (mailed(run_call), failures) == ([1, 2, 3, 4, 5], [])


@on("django-sqlite", "sqlalchemy-postgres")
def test_with_a_separate_store_a_step_whose_call_was_not_written_is_repeated(
    server, shop, run_call, tmp_path
):
    store = UnreliableStore(SQLiteStore(tmp_path / "jobs.db"), poll=0.05)

    def body():
        run = current_run()
        for number in range((run.checkpoint or 0) + 1, 4):
            with shop.transaction() as session:
                store.refused = {"put"} if number == 2 and steps_in(server) == [1] else set()
                shop.insert(session, number), run_call.mail.schedule(number, session=session)
                run.save_checkpoint(number, session=session)

    assert run_call(body, store).state == "succeeded"
    assert (steps_in(server), mailed(run_call)) == ([1, 2, 2, 3], [1, 2, 3])


@on(*APP_SERVERS)
def test_an_open_transaction_holds_up_nothing_but_its_successors_read(server, shop, make):
    holding, go_on, seen = threading.Event(), threading.Event(), []

    def body():
        run = current_run()
        if holding.is_set():
            return seen.append("reads"), seen.append(run.checkpoint)
        with shop.transaction() as session:
            run.save_checkpoint("first", session=session), holding.set(), go_on.wait(PATIENCE)
        eventually(lambda: seen[1:])
        with suppress(JobCancelled), shop.transaction() as session:
            shop.insert(session, 1), run.save_checkpoint("second", session=session)
        return None

    def process():
        scheduler = make(clock=None, store=shop.store(lease=2, poll=0.05), around=[shop.connected])
        return scheduler, scheduler.task("task")(body), scheduler.task("other")(nothing)

    first, task, other = process()
    task.schedule(key="key"), first.start(), holding.wait(PATIENCE), other.enqueue()
    assert first.jobs(fixed_rate("job", 0.1, nothing)).wait_for_runs(25, PATIENCE)
    assert first.handle("other").wait_for_runs(1, PATIENCE) and task.get("key").state == "running"

    first._supervisor.process().tasks().helpers[0]._held.clear()  # Its lease is no longer renewed.
    process()[0].start(), eventually(lambda: seen)
    assert first.handle("job").wait_for_runs(first.status()[2].runs + 3, PATIENCE)
    assert seen == ["reads"]
    go_on.set(), eventually(lambda: task.get("key") is None), first.close(PATIENCE)
    assert (seen, steps_in(server)) == (["reads", "first"], [])


@on("sqlalchemy-postgres")
def test_a_snapshot_that_is_older_than_the_first_read_is_explained(shop, run_call):
    def body():
        with shop.transaction() as session:
            shop.sql(session, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            shop.insert(session, 1), current_run().save_checkpoint(1, session=session)

    assert "Read run.checkpoint before the transaction" in run_call(body).last_run.error


@on(*(kind for kind in APP_SERVERS if kind.startswith("sqlalchemy")))
@pytest.mark.parametrize("outcome", ["commit", "rollback"])
def test_a_step_whose_commit_lands_after_its_error_is_not_repeated(server, shop, run_call, outcome):
    def body():
        run, errors = current_run(), []
        with shop.database.connect() as connection, connection.begin() as in_flight:
            # The session ends and hears of no commit, as when its connection breaks during one.
            with needs("sqlalchemy.orm").Session(connection) as session:
                shop.insert(session, 1), run.save_checkpoint(1, session=session)
            number = (run.checkpoint or 0) + 1
            getattr(in_flight, outcome)()
        while number < 3:
            try:
                with shop.transaction() as session:
                    shop.insert(session, number), run.save_checkpoint(number, session=session)
            except SchedulerStateError as error:
                errors.append(str(error))
            number = run.checkpoint + 1
        return ["Read run.checkpoint again" in each for each in errors]

    call = run_call(body)
    assert (steps_in(server), call.result) == ([1, 2], [True] * (outcome == "commit"))
