"""The promise about stored data, checked with each release's own code on each store."""

import compileall
import functools
import itertools
import json
import textwrap
import time
from collections import Counter
from pathlib import Path

import pytest

import katalyst_threads
from support import eventually
from support.processes import lines, write
from support.released import RELEASES, unpack_released
from support.servers import on, row_locked

pytestmark = pytest.mark.slow

# It uses only the first release's API, unless it finds tasks.
PROGRAM = """
    import json, os, sys, time
    from datetime import UTC, datetime
    import katalyst_threads as k

    version, package, url, action = sys.argv[1:]
    assert os.path.samefile(os.path.dirname(k.__file__), package), k.__file__
    has_tasks = hasattr(k, "Task")

    def note():
        run = k.current_run()
        with open("ticks", "a") as file:
            file.write(f"{run.name} {run.scheduled_at.isoformat()} {version}\\n")

    def fail():
        raise OSError("disque plein, ñ 🕑")

    new = {"at_least_once": True, "concurrency": k.ConcurrencyLimit("one")} if has_tasks else {}
    scheduler = k.Scheduler([
        k.fixed_rate("rate", 0.02, note, **new),
        k.fixed_delay("delay", 0.02, note),
        k.cron("cron", "* * * * * ?", note, **new),
        k.one_time("once", note, at=datetime(2020, 1, 1, tzinfo=UTC)),
        k.fixed_rate("failing", 0.02, fail),
        k.fixed_rate("slow", 0.02, lambda: k.sleep(9), max_execution_time=0.01),
        k.fixed_rate("paused", 0.02, note),
    ], store=url)
    if action == "show":
        counts = "name runs successes failures timeouts skipped consecutive_failures".split()
        fields = "count scheduled_at started_at duration outcome error".split()
        print(json.dumps([
            [*(getattr(job, each) for each in counts), job.state == "paused",
             [[str(getattr(run, each)) for each in fields] for run in job.history]]
            for job in scheduler.status()
        ]))
    else:
        scheduler.handle("paused").pause()
        if has_tasks:
            scheduler.task("task")(note).schedule(key="key", every=0.05)
        scheduler.run()
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    """Give the folder of a version's package, and the environment in which Python imports it."""

    @functools.cache
    def code(commit):
        if commit is None:
            return Path(katalyst_threads.__file__).parent, None
        folder = tmp_path_factory.mktemp(commit) / "code"
        environment = unpack_released(folder, commit)
        compileall.compile_dir(folder, quiet=2)
        return folder / "katalyst_threads", environment

    return code


@pytest.fixture(params=RELEASES)
def run(request, code, server, spawn, tmp_path):
    program = write(tmp_path / "program.py", PROGRAM)

    def run(version, action):
        package, environment = code(request.param if version == "release" else None)
        return spawn(program, version, package, server.url, action, env=environment)

    return run


def test_the_release_and_todays_code_take_turns_and_share_a_store(run, tmp_path):
    def ticks(version=None):
        noted = [line.split() for line in lines(tmp_path / "ticks")]
        return [(name, tick) for name, tick, by in noted if version in (None, by)]

    def wait_for_more(version=None):
        before = Counter(name for name, _ in ticks(version))
        wanted = Counter(rate=25, delay=25, cron=1)
        eventually(lambda: Counter(name for name, _ in ticks(version)) - before >= wanted)

    def shown_alike():
        by_release, today = (
            json.loads(run(each, "show").finish()) for each in ("release", "today")
        )
        assert by_release == today
        return {name: rest for name, *rest in today}

    old = run("release", "run")
    wait_for_more("release")
    output = old.terminate()
    written_by_release = shown_alike()
    runs, successes, failures, *_, history = written_by_release["failing"]
    assert (successes, failures, history[-1][-1]) == (0, runs, "OSError: disque plein, ñ 🕑")
    assert written_by_release["slow"][3] > 0 and written_by_release["paused"][-2] is True

    new = run("today", "run")
    wait_for_more("today")
    old = run("release", "run")
    old.expect("Scheduler started")
    wait_for_more()
    output += new.terminate()
    wait_for_more("release")
    output += old.terminate()

    at_the_end, counts = shown_alike(), Counter(name for name, _ in ticks())
    assert len(set(ticks())) == len(ticks()) and "damaged" not in output
    assert (counts["once"], counts["paused"], counts["task"] > 0) == (1, 0, True)
    assert all(at_the_end[name][1] == counts[name] for name in ("rate", "delay", "cron", "once"))


# What releases since fda48e7 store beside a job's record.

LEASE = 30
SHORT_LEASE = 2
"""For a process that is killed, since the test waits for its leases to end."""
ERROR = "OSError: disque plein, ñ 🕑"
both_ways = pytest.mark.parametrize(
    "order", [("release", "today"), ("today", "release")], ids=["upgrade", "rollback"]
)


def read(path):
    """Give the lines of JSON that have been written whole."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


class Peer:
    """A process of peer.py. Call it with code, to run that there and get its last line's value."""

    def __init__(self, version, process, asked):
        self.version, self.process, self.asked = version, process, asked

    def __call__(self, code):
        answered = self.asked.with_suffix(".answered")
        count = len(read(answered))
        with self.asked.open("a") as file:
            file.write(json.dumps(textwrap.dedent(code)) + "\n")
        return self.process.until(lambda: read(answered)[count:])[0]

    def until(self, code):
        return self.process.until(lambda: self(code))


@pytest.fixture(params=RELEASES[1:])
def peer(request, code, server, spawn, tmp_path):
    started = []

    def peer(version):
        package, environment = code(request.param if version == "release" else None)
        name, program = f"peer-{len(started)}", Path(__file__).with_name("peer.py")
        for each in (f"{name}.asked", f"{name}.answered", "notes"):
            (tmp_path / each).touch()
        process = spawn(program, name, version, package, server.url, env=environment)
        started.append(process)
        return Peer(version, process, tmp_path / f"{name}.asked")

    yield peer
    for process in started:
        assert not any(words in process.output for words in ("damaged", "newer format"))


@pytest.fixture
def starts(tmp_path):
    """Give what the peers have noted at the start of each run of a job, or of the call with a key."""
    return lambda what: [
        note
        for note in read(tmp_path / "notes")
        if (note["what"], note["event"]) == (what, "start")
    ]


def picked(items, *names):
    return [tuple(item[name] for name in names) for item in items]


@both_ways
def test_one_version_reads_and_finishes_all_that_the_other_left_when_it_was_killed(
    peer, order, starts
):
    first, second, reader = (peer(version) for version in (*order, order[0]))
    app = """
        make({}, namespace="shop: ñ", skip_tags={!r})
        job("fixed_rate", "interrupted", DAY, at_least_once=True)
        job("fixed_rate", "failing", DAY)
        job("fixed_rate", "requested", DAY, start_at=LONG_AGO + 36500 * DAY, tags="requested")
        task("task")
        task("retried", retry=k.Retry(attempts=2, delay=DAY))
        task("paused")
    """
    repeating = """
        tasks["task"].schedule(key="every", every=DAY, after=3600, end_at=LONG_AGO + 36500 * DAY)
        tasks["task"].schedule(key="cron", cron=k.CronExpression("0 9 1 1 *", dialect="crontab"), time_zone="Asia/Tokyo")
    """
    args = ["ñ 🕑", 1.5, None, {"list": [True]}]
    first(app.format(SHORT_LEASE, "requested"))
    second(app.format(LEASE, None))
    reader(app.format(LEASE, None))

    first(repeating)
    first(f"""
        held.update(["interrupted", "running"])
        failing.update(["failed", "retry"])
        scheduler.start()
        scheduler.handle("paused").pause()
        scheduler.handle("requested").run_now()
        tasks["paused"].schedule(key="behind a pause")
        tasks["retried"].schedule(key="retry")
        tasks["task"].schedule(key="succeeded", at=LONG_AGO)
        tasks["task"].schedule(key="failed", at=LONG_AGO + DAY)
        tasks["task"].schedule(*{args}, key="waiting", after=DAY)
        tasks["task"].schedule(*{args}, key="running")
    """)
    reader.until('stored()["jobs"]["failing"].successes')
    first("""
        failing.add("failing")
        scheduler.handle("failing").run_now()
    """)
    reader.until("""
        jobs, calls = stored().values()
        jobs["failing"].recent_failures and jobs["task"].recent_failures and jobs["task"].runs == 2 and calls["retry"].last_run
    """)
    eventually(lambda: starts("running") and starts("interrupted"))

    left = second("stored()")
    assert left == reader("stored()")
    first.process.kill()
    jobs, calls = left.values()
    assert {key: call["state"] for key, call in calls.items()} == {
        **dict.fromkeys(["waiting", "every", "cron", "retry", "behind a pause"], "waiting"),
        "running": "running",
        "failed": "failed",
    }
    assert calls["waiting"]["args"] == args and calls["retry"]["last_run"]["error"] == ERROR
    assert picked(jobs["task"]["history"], "key", "error") == [
        ("succeeded", None),
        ("failed", ERROR),
    ]
    assert jobs["paused"]["state"] == "paused"
    for job in (jobs["failing"], jobs["task"]):
        (failure,) = job["recent_failures"]
        assert "in work" in failure["traceback"]
        assert failure["process"].endswith(f":{first.process.pid}")
        assert job["last_success_at"] and job["failing_since"] == failure["started_at"]

    second(repeating.replace("after=3600", "after=7200"))  # The same schedule keeps its next time.
    second("""
        failing.update(["failing", "retry"])
        scheduler.start()
        scheduler.handle("failing").run_now()
        tasks["retried"].run_now("retry")
        tasks["task"].run_now("every")
        tasks["task"].run_now("cron")
        tasks["task"].run_now("failed")
        tasks["task"].run_now("waiting")
    """)
    second.until("""
        jobs = stored()["jobs"]
        [jobs[name].successes for name in ("interrupted", "requested", "task")] == [1, 1, 6] and jobs["retried"].failures and jobs["failing"].runs == 3
    """)
    assert not starts("behind a pause")
    second('scheduler.handle("paused").resume()')
    second.until('stored()["jobs"]["paused"].successes')
    second("scheduler.close()")

    for what in ("interrupted", "running"):
        before, again = starts(what)
        assert (before["by"], again["by"]) == order
        assert picked([before], "tick", "args") == picked([again], "tick", "args")
    assert picked(starts("retry"), "by", "attempt") == [(order[0], 1), (order[1], 2)]
    assert picked(starts("waiting"), "by", "args") == [(order[1], args)]
    at_the_end = reader("stored()")
    second(app.format(LEASE, None))  # A closed scheduler calls its jobs cancelled.
    assert at_the_end == second("stored()")
    assert {key: call["next_run_at"] for key, call in at_the_end["calls"].items()} == {
        "every": calls["every"]["next_run_at"],
        "cron": calls["cron"]["next_run_at"],
        "retry": None,
    }
    for name in ("failing", "task"):
        for field in ("history", "recent_failures"):
            earlier, now = jobs[name][field], at_the_end["jobs"][name][field]
            assert now[: len(earlier)] == earlier
    assert len(at_the_end["jobs"]["failing"]["recent_failures"]) == 2


@on("sqlite")  # The one that can follow a virtual clock.
@both_ways
def test_one_version_catches_up_on_the_ticks_that_passed_since_the_other_stopped(
    peer, order, starts
):
    first, second = map(peer, order)
    app = """
        make({}, hours={})
        job("cron", "all", "0 0 * * * ?", missed="all", max_lateness=None)
        job("cron", "dated", "0 0 * * * ?", missed="all", max_lateness=None, start_at=LONG_AGO, end_at=LONG_AGO + timedelta(hours={}))
        job("cron", "missed", "0 0 3 * * ?")
        job("cron", "queued", "0 0 1 * * ?", concurrency=k.ConcurrencyLimit("one"))
        scheduler.jobs(k.fixed_rate("long", DAY, lambda: k.sleep(DAY), concurrency=k.ConcurrencyLimit("one")))
        task("task")
    """
    first(app.format(LEASE, 0.5, 2))
    first("""
        tasks["task"].schedule(key="every", every=3600, end_at=LONG_AGO + timedelta(hours=6))
        tasks["task"].schedule(key="cron", cron="0 0 10,15 * * ?", time_zone="Asia/Tokyo")
        scheduler.start(), clock.advance(3600), scheduler.close()
    """)
    second(app.format(LEASE, 4.75, 5))
    second("scheduler.start(), clock.advance(3 * 3600), scheduler.close()")

    def ticks(what):
        return " ".join(note["tick"][11:16] for note in starts(what))

    assert ticks("all") == "01:00 02:00 03:00 04:00 05:00 06:00 07:00"
    assert (ticks("queued"), picked(starts("queued"), "by")) == ("01:00", [(order[1],)])
    assert ticks("dated") == "01:00 05:00"
    assert (ticks("every"), ticks("cron")) == ("01:30 04:30 05:30", "01:00 06:00")
    first(app.format(LEASE, 7.75, 5))
    assert not starts("missed")
    assert any('"missed"' in each for each in first("scheduler.health()")["warnings"])


def test_each_version_sees_and_steers_the_others_process(peer, starts):
    old, new = peers = [peer("release"), peer("today")]
    for each in peers:
        each(f"""
            make({LEASE}, only_tags=VERSION)
            def stuck_in_{each.version}(): work()
            for owner in ("release", "today"):
                job("fixed_rate", f"{{owner}} manual", DAY, initial_delay=DAY, tags=owner)
                job("one_time", f"{{owner}} paused", at=LONG_AGO, start_paused=True, tags=owner)
                scheduler.fixed_rate(f"{{owner}} stuck", DAY, initial_delay=DAY, max_execution_time=0.01, tags=owner)(stuck_in_{each.version})
                task(f"{{owner}} task", tags=owner)
            scheduler.start()
        """)
    for each in peers:
        each.until("len(scheduler.processes()) == 2")
    listed = old("scheduler.processes()")
    assert listed == new("scheduler.processes()")
    assert {int(each["name"].rpartition(":")[2]): sorted(each["jobs"]) for each in listed} == {
        each.process.pid: [f"{each.version} {job}" for job in ("manual", "paused", "stuck", "task")]
        for each in peers
    }

    # The owner's jobs sleep for a day, so only a notice can wake them in time.
    for other, owner in (peers, peers[::-1]):
        name = owner.version
        owner(f'held.add("{name} stuck")')
        for job, code in [
            ("task", f'tasks["{name} task"].schedule(key="{name} task")'),
            ("manual", f'scheduler.handle("{name} manual").run_now()'),
            ("paused", f'scheduler.handle("{name} paused").resume()'),
            ("stuck", f'scheduler.handle("{name} stuck").run_now()'),
        ]:
            other(code)
            assert picked(eventually(functools.partial(starts, f"{name} {job}")), "by") == [(name,)]
        other.until(f"""any('"{name} stuck"' in each for each in scheduler.health().problems)""")
        other.until(f'"stuck_in_{name}" in all_pages()')  # The stack, from the owner's heartbeat.
        owner("held.clear()")
        owner(f'scheduler.handle("{name} manual").cancel()')
        other.until(
            f"""any('"{name} manual"' in each and ":{owner.process.pid}" in each for each in scheduler.health().warnings)"""
        )

    old("scheduler.close()")
    assert [each["name"] for each in new("scheduler.processes()")] == [
        each["name"] for each in listed if each["name"].endswith(f":{new.process.pid}")
    ]


def test_the_versions_share_a_tasks_calls_and_never_exceed_a_limit(peer, server, starts, tmp_path):
    old, new = peers = [peer("release"), peer("today")]
    for each in peers:
        each(f"""
            make({LEASE}, only_tags=["both", VERSION], concurrency=k.ConcurrencyLimit("two", 2))
            task("shared", seconds=0.02, threads=2, tags="both")
            for owner in ("release", "today"):
                task(owner, threads=2, tags=owner)
            scheduler.start()
        """)

    for holder, waiter in (peers, peers[::-1]):
        keys, late = [f"{holder.version} {n}" for n in (1, 2)], f"{waiter.version} late"
        holder(f"""
            held.update({keys})
            [tasks[VERSION].schedule(key=key) for key in {keys}]
        """)
        eventually(lambda keys=keys: all(map(starts, keys)))
        waiter(f'tasks[VERSION].schedule(key="{late}")')
        eventually(
            lambda late=late: starts(late) or server.records()["default:\tlimit\ttwo"]["waiting"]
        )
        assert not starts(late)
        holder("held.clear()")
        waiter.until("not stored()['calls']")

    keys = []
    while len(keys) < 40 or len({note["by"] for key in keys for note in starts(key)}) < 2:
        assert len(keys) < 400, "one version takes every call"
        for each in peers:
            keys += each('[tasks["shared"].schedule() for _ in range(20)]')
        for each in peers:
            each.until(f'stored()["jobs"]["shared"].successes >= {len(keys)}')
    assert [len(starts(key)) for key in keys] == [1] * len(keys)
    steps = [1 if note["event"] == "start" else -1 for note in read(tmp_path / "notes")]
    assert max(itertools.accumulate(steps)) == 2
    assert [each('stored()["jobs"]["shared"].runs') for each in (old, new)] == [len(keys)] * 2


@on("postgres")
@both_ways
def test_one_version_respects_the_lease_that_the_other_extended_for_a_locked_call(
    peer, order, server, starts
):
    def extended_until():
        return max(
            server.records().get("default:task\tleases", {}).get("until", {}).values(), default=0
        )

    first, second = map(peer, order)
    second(f'make({LEASE}), task("task")')
    first(f"""
        make({SHORT_LEASE}), task("task"), held.add("key"), scheduler.start()
        tasks["task"].schedule(key="key")
    """)
    eventually(lambda: starts("key"))
    with row_locked(server, "katalyst_calls", "key"):
        ((wake,),) = server.sql("SELECT wake FROM katalyst_calls")
        eventually(lambda: wake < time.time() * 10**6 < extended_until() - 10**6)
        first.process.kill()
        until = extended_until()
    second("scheduler.start()")  # By its row, the call is free now.
    (again,) = eventually(lambda: starts("key")[1:])
    assert again["by"] == order[1] and again["at"] * 10**6 >= until


# What the release does with calls that use keywords, new types, priorities or headers.


def test_the_release_runs_what_it_can_and_leaves_the_rest_to_todays_code(peer, starts):
    web, old = peer("today"), peer("release")
    web(f"""
        make({LEASE}); task("task", max_lateness=1); using = tasks["task"].using
        using(key="headers", headers={{"day": LONG_AGO}}).enqueue(1)
        using(key="repeating", every=DAY, after=0, headers={{"tenant": 1}}).enqueue()
        using(key="keywords").enqueue(word="é")
        using(key="typed", every=DAY, after=0).enqueue(LONG_AGO)
        using(key="high", priority=5, after=3600).enqueue()
        using(key="low", priority=-5, after=3600).enqueue()
    """)
    old(f"""
        make({LEASE}); task("task"); scheduler.start()
        tasks["task"].run_now("low")
    """)
    postponed = (
        "[e.key for e in tasks['task'].calls('waiting') if e.next_run_at > datetime.now(UTC)]"
    )
    old.until(f"len({postponed}) == 4 and scheduler.status()[0].successes == 2")
    before = web("tasks['task'].get('repeating').next_run_at")
    old("tasks['task'].schedule(key='repeating', every=DAY); all_pages(); scheduler.close()")
    assert picked(starts("headers") + starts("repeating"), "by") == [("release",)] * 2
    assert web("sorted(stored()['calls'])") == ["high", "keywords", "low", "repeating", "typed"]
    assert web("tasks['task'].get('repeating').next_run_at") == before

    web("""
        time.sleep(1.1)  # Now they are past max_lateness.
        from katalyst_threads._shared.store_clock import StoreClock
        now, estimate = StoreClock.now, StoreClock.estimate
        StoreClock.now = lambda *args: (found := now(*args))._replace(now=found.now + 61_000_000)
        StoreClock.estimate = lambda clock: estimate(clock) + 61_000_000
        tasks["task"].run_now("repeating"); tasks["task"].run_now("high")
        scheduler.start().handle("task").wait_for_runs(5, 20)
    """)
    assert picked(starts("keywords"), "kwargs") == [({"word": "é"},)]
    assert picked(starts("typed") + starts("high") + starts("low"), "by") == [("today",)] * 3
    assert starts("repeating")[1]["headers"] == {"tenant": 1}


def test_a_lost_call_that_the_release_takes_back_does_not_run_twice(peer, starts):
    first, old, second = peer("today"), peer("release"), peer("today")
    app = f'make({SHORT_LEASE}); task("task", at_least_once=False); call = lambda: tasks["task"].get("a")'
    first(f'{app}; held.add("a"); tasks["task"].using(key="a").enqueue(word=1); scheduler.start()')
    eventually(lambda: starts("a")), first.process.kill()
    old(f"{app}; scheduler.start()")
    old.until("call().state == 'waiting' and call().next_run_at > datetime.now(UTC)")
    old("scheduler.close()")
    second(f'{app}; tasks["task"].run_now("a"); scheduler.start()')
    second.until("call().state == 'failed'")
    assert len(starts("a")) == 1 and "was lost" in second("call().last_run.error")


def test_the_release_runs_beside_kept_calls_and_the_history(peer, starts):
    new, old = peer("today"), peer("release")
    app = """
        make({}, {}); task("task"); get = tasks["task"].get
        job("fixed_rate", "job", 0.05, retry=k.Retry(attempts=2, delay=0.01))
    """
    new(app.format(LEASE, "keep=DAY")), old(app.format(LEASE, ""))
    new("""
        failing.add("job"); scheduler.start()
        [tasks["task"].wait(tasks["task"].schedule(key=key), 20).state for key in "abc"]
    """)
    new.until('len(list(scheduler.history("job", outcome="failure"))) > 2')
    new("scheduler.close()")
    assert old("get('a'), stored()['calls'], all_pages() > ''") == [None, {}, True]
    old("""
        tasks["task"].schedule(key="a", replace=False); tasks["task"].unschedule("b")
        failed = stored()["jobs"]["job"].runs; scheduler.start()
    """)
    old.until("(e := stored()['jobs'])['task'].successes == 4 and e['job'].runs > failed + 2")
    old("scheduler.close()")
    assert [len(starts(key)) for key in "abc"] == [2, 1, 1] and "ERROR" not in old.process.output
    assert new("[e.key for e in tasks['task'].calls('succeeded')]")[-1:] == ["c"]
    assert new("get('a'), [e.key for e in scheduler.history('task')]") == [None, ["c", "b", "a"]]


def test_the_release_runs_beside_checkpoints_rates_progress_and_cancelled_calls(peer, starts):
    new, old = peer("today"), peer("release")
    new(f"""
        make({LEASE}, keep=DAY); run = k.current_run
        body = lambda: (run().save_checkpoint(1), run().report_progress(1, 2), work())
        task_ = scheduler.task("task", rate_limit=k.RateLimit("psp", 50))(body)
        held.add("running"); task_.schedule(key="running"); task_.schedule(key="waiting", after=DAY)
        scheduler.start()
    """)
    eventually(lambda: starts("running"))
    new('[task_.cancel(key).key for key in ("running", "waiting")]')
    old(f'make({LEASE}); task("task"); scheduler.start(); tasks["task"].schedule(key="other")')
    eventually(lambda: starts("other"))
    old.until("not stored()['calls'] and all_pages() and len(scheduler.processes()) == 2")
    new("held.clear()")
    assert new('task_.wait("running", 20).state, task_.get("waiting").state')[1] == "cancelled"
    assert old("scheduler.health().problems, scheduler.close()") == [[], []]
    assert (len(starts("running")), starts("waiting")) == (1, [])
    assert "ERROR" not in old.process.output
