"""Every process, started or not, says the same of a shared job."""

import pytest

from katalyst_threads import fixed_rate, one_time, sleep
from katalyst_threads._scheduler.reporting import report_on
from katalyst_threads._scheduler.scheduler import supervisor_of
from support import START, Body, boom, nothing
from support.cluster import kill, link_of, name_of, overwrite
from support.mishaps import deaf_sleep

JOB = fixed_rate("job", 3600, nothing)
NOT_RUN = 'Job "job" is run by no live process.'


def seen_by(scheduler):
    """Give the report that a command would."""
    return report_on(supervisor_of(scheduler), in_command=True)


def test_all_agree_on_counts_history_pause_and_problems(process, clock):
    job = fixed_rate("job", 10, boom)
    everyone = [process(job).start(), process(job).start(), process(job)]
    everyone.append(process(job, only_tags="other").start())
    for paused in (False, True):
        if paused:
            everyone[2].handle("job").pause()
        clock.advance(25)
        first, *others = [(e.jobs[0].status, e.health) for e in map(seen_by, everyone)]
        assert others == [first] * 3
        assert (first[0].failures, first[0].state) == (3, "paused" if paused else "waiting")
        assert first[1].problems == ('Job "job" has failed 3 times in a row.',)


def test_a_job_run_elsewhere_is_pending_only_where_it_may_yet_run(process, clock):
    job = fixed_rate("job", 3600, nothing, tags="heavy")
    process(job).start(), clock.advance(1)
    plain, placed_elsewhere = process(job), process(job, skip_tags="heavy")
    assert [each.status()[0].state for each in (plain, placed_elsewhere)] == ["pending", "waiting"]
    assert seen_by(plain).jobs[0].status.state == "waiting" and seen_by(plain).health.ok
    assert "not started in this process" in plain.health().problems[0]


@pytest.mark.parametrize(("limit", "shown_after"), [(5, 6), (None, 60)])
def test_a_long_run_shows_where_it_is_and_its_stack(process, clock, limit, shown_after):
    def stuck_here():
        deaf_sleep(100)

    job = fixed_rate("job", 3600, stuck_here, max_execution_time=limit)
    worker, web = process(job).start(), process(job)
    clock.advance(shown_after - 2)
    (early,) = seen_by(web).jobs
    clock.advance(2)
    (late,), problems = seen_by(web).jobs, (seen_by(web).health.problems, worker.health().problems)
    clock.advance(100)
    assert (early.status.state, early.status.process, early.stack) == ("running", name_of(1), None)
    assert "stuck_here" in late.stack and late.status.running_for.total_seconds() == shown_after
    assert problems[0] == problems[1] and len(problems[0]) == bool(limit)
    assert seen_by(web).jobs[0].stack is None


def test_a_cancel_stays_local_and_the_view_says_where(process, clock):
    job = fixed_rate("job", 10, body := Body(clock))
    cancelling, other = process(job).start(), process(job).start()
    cancelling.handle("job").cancel(), clock.advance(25)
    assert (len(body.starts), cancelling.status()[0].state) == (3, "cancelled")
    assert other.health().warnings == (f'Job "job" was cancelled in {name_of(1)}.',)
    assert seen_by(other).jobs[0].runs_in == (name_of(2),) and other.health().ok


def test_an_end_by_on_error_stays_local_and_all_name_the_same_problems(process, clock):
    job = fixed_rate("job", 10, body := Body(clock, ValueError()), on_error=lambda *_: False)
    ended, web = process(job).start(), process(job)
    clock.advance(5)
    problem = f'Job "job" was ended by on_error in {name_of(1)}.'
    assert ended.health().problems == seen_by(web).health.problems == (problem, NOT_RUN)
    other = process(job).start()
    clock.advance(20)
    assert ended.health().problems == other.health().problems == (problem,)
    assert len(body.starts) == 3


def test_a_job_that_no_live_process_runs_is_a_problem(process, clock):
    web = process(JOB)
    web.handle("job").pause(), web.handle("job").resume(), web.handle("job").run_now()
    assert seen_by(web).health.problems == (NOT_RUN,)
    worker = process(JOB).start()
    clock.advance(1), kill(worker), clock.advance(28)
    assert seen_by(web).health.ok
    clock.advance(3)
    assert seen_by(web).health.problems == (NOT_RUN,)


def test_a_one_time_job_that_has_run_needs_no_process(process, clock):
    job = one_time("job", nothing, at=START)
    with process(job):
        clock.advance(1)
    report = seen_by(process(job))
    assert report.health.ok and report.jobs[0].status.state == "completed"


def test_a_job_of_a_process_that_does_not_poll_counts_as_run_while_on_time(process, clock):
    worker, web = process(JOB, poll=None).start(), process(JOB)
    clock.advance(4000), worker.close()
    assert seen_by(web).health.ok
    clock.advance(3300)
    assert seen_by(web).health.problems == (NOT_RUN,)


def test_a_process_that_does_not_poll_still_sees_those_that_do(process, clock):
    process(JOB).start(), clock.advance(1)
    report = seen_by(process(JOB, poll=None))
    assert report.health.ok and report.jobs[0].runs_in == (name_of(1),)


def test_what_could_not_be_read_is_stale(process, clock):
    web = process(JOB, fixed_rate("own", 5, nothing, per_process=True))
    web.task("task")(nothing)
    assert [each.stale for each in web.status()] == [False] * 3
    link_of(web).down = True
    assert [each.stale for each in web.status()] == [True, False, True]
    (problem,) = seen_by(web).health.problems
    assert "unavailable" in problem and seen_by(web).processes_stale
    link_of(web).down = False
    clock.advance(1), overwrite(process.server, "default:job", "{")
    assert [each.stale for each in web.status()] == [True, False, False]


def test_status_tries_a_failed_store_only_once(process):
    link = link_of(web := process(JOB, poll=None))
    link.fail(lambda *_: True)
    web.status()
    assert link.requests == ["read"]


def test_the_requests_of_status_do_not_grow_with_jobs_or_running_tasks(process, clock):
    def requests(count):
        process.server.empty()
        jobs = [fixed_rate(f"job-{count}-{n}", 3600, boom) for n in range(count)]
        worker, web = process(*jobs), process(*jobs)
        for n in range(count):
            worker.task(f"task-{count}-{n}")(Body(clock, 100))
            web.task(f"task-{count}-{n}")(nothing).schedule()
        with worker:
            clock.advance(1), link_of(web).requests.clear()
            assert [each.state for each in web.status()].count("running") == count
        return link_of(web).requests

    assert len(requests(2)) == len(requests(12))


def test_every_process_has_the_same_health_although_jobs_are_one_processs(process, clock):
    def worker(body):
        own = fixed_rate("own", 2, body, per_process=True), one_time("once", body)
        return process(*own, fixed_rate("shared", 1, boom)).start()

    workers = [worker(nothing), worker(boom), worker(nothing)]
    clock.advance(5), workers[2].handle("shared").cancel(), clock.advance(2)
    health, *others = [(each.health().problems, each.health().warnings) for each in workers]
    assert others == [health] * 2
    assert [text.partition(" failed")[0] for text in health[0]] == [
        'Job "shared" has',
        f'In {name_of(2)}: Job "own" has',
    ]
    assert f'In {name_of(2)}: Job "once" failed in its last run: ValueError: boom.' in health[1]
    assert f'Job "shared" was cancelled in {name_of(3)}.' in health[1]
    assert workers[2].status("shared").state == "cancelled"


def test_the_death_of_the_only_worker_is_one_problem_and_its_call_waits(process, clock):
    def scheduler():
        made = process(*(fixed_rate(f"job-{n}", 1000, nothing) for n in range(50)))
        return made, [made.task(f"task-{n}")(sleep) for n in range(10)]

    (worker, tasks), (web, _) = scheduler(), scheduler()
    [task.enqueue(1000) for task in tasks * 2], worker.start(), clock.advance(2)
    kill(worker), clock.advance(200)
    (problem,) = report_on(supervisor_of(web), in_command=True).health.problems
    assert 'runs "job-0" and 59 other jobs: no scheduler is running' in problem
    assert web.status("task-0").waiting_calls == 2
