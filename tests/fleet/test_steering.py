"""Placement, and controls that reach a job in whichever process runs it."""

import pytest

from katalyst_threads import SchedulerStateError, fixed_rate
from katalyst_threads._scheduler.placement import placement_from_text
from katalyst_threads._scheduler.reporting import report_on
from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads._scheduler.steering import steer
from support import PATIENCE, Body, nothing
from support.cluster import kill, link_of

TAGS = {"plain": (), "a": ("a",), "b": ("b",), "ab": ("a", "b")}


@pytest.fixture
def body(clock):
    return Body(clock)


@pytest.fixture
def job(body):
    return fixed_rate("job", 3600, body, initial_delay=3600, tags="heavy")


@pytest.fixture
def web(process, job):
    return process(job, skip_tags="heavy")


def is_notice(method, keys):
    return any("\tprocess" in key for key in keys)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["plain", "a", "b", "ab"]),
        ({"only_tags": "a"}, ["a", "ab"]),
        ({"only_tags": ["a", "b"]}, ["a", "b", "ab"]),
        ({"skip_tags": "a"}, ["plain", "b"]),
        ({"only_tags": "a", "skip_tags": ["b"]}, ["a"]),
    ],
)
def test_tags_choose_the_jobs_that_run_here(make, clock, logs, options, expected):
    jobs = [fixed_rate(name, 10, nothing, tags=tags) for name, tags in TAGS.items()]
    with make(*jobs, **options).copy() as scheduler:
        clock.advance(0)
        states = {each.name: (each.state, each.runs) for each in scheduler.status()}
        workers = supervisor_of(scheduler).registry.latest
        assert [name for name in TAGS if workers[name].threads] == expected
    assert states == {e: ("waiting", 1) if e in expected else ("pending", 0) for e in TAGS}
    named = [name for name in TAGS if repr(name) in " ".join(logs.at("WARNING"))]
    assert named == [name for name in TAGS if name not in expected]


def test_a_tag_that_no_job_has_gets_a_warning(process, job, logs):
    process(job, only_tags="Heavy").start()
    warning = "No job has the tag 'Heavy', which is in only_tags. Did you mean 'heavy'?"
    assert logs.at("WARNING") == [warning]


def test_a_request_waits_in_the_store_and_is_carried_out_once(process, job, body, web, clock):
    web.handle("job").run_now(), web.handle("job").run_now(), clock.advance(100)
    process(job).start(), process(job).start(), clock.advance(100)
    web.handle("job").run_now(), clock.advance(100)
    assert body.starts == [100, 200]


def test_a_request_follows_the_run_in_flight_even_in_a_pause(process, job, body, web, clock):
    body.script = [50]
    process(job).start(), process(job).start()
    web.handle("job").run_now(), clock.advance(10)
    web.handle("job").pause(), web.handle("job").run_now(), clock.advance(5000)
    assert body.starts == [0, 50]


def test_a_plain_scheduler_that_may_yet_run_the_job_keeps_the_request(process, job, body, clock):
    process(job).start()
    (later := process(job)).handle("job").run_now(), clock.advance(10)
    later.start(), clock.advance(10)
    assert body.starts == [10]


def test_without_a_store_a_request_for_a_job_placed_elsewhere_raises(make, job):
    with pytest.raises(SchedulerStateError, match="without a store"):
        make(job, skip_tags="heavy").handle("job").run_now()


@pytest.mark.parametrize("asked_in", ["worker", "web"])
def test_a_pending_request_survives_a_replacement(process, job, body, web, clock, asked_in):
    worker = process(fixed_rate("job", 3600, nothing))
    {"worker": worker, "web": web}[asked_in].handle("job").run_now()
    worker.jobs(job, replace=True), worker.start(), clock.advance(10)
    assert body.starts == [0]


@pytest.mark.parametrize("by", ["a replacement", "a flag"])
def test_a_pending_request_follows_a_job_that_is_then_placed_elsewhere(
    process, job, body, clock, by
):
    process(job).start()
    asking = process(fixed_rate("job", 3600, nothing, tags="light"), skip_tags="heavy")
    asking.handle("job").run_now()
    if by == "a flag":
        supervisor_of(asking).placement = placement_from_text(None, "light")
    else:
        asking.jobs(job, replace=True)
    asking.start(), clock.advance(10)
    assert body.starts == [0]


def test_a_request_from_a_process_that_does_not_poll_is_heard(process, job, body, clock):
    process(job).start(), clock.advance(5)
    process(job, poll=None, skip_tags="heavy").handle("job").run_now(), clock.advance(1)
    assert len(body.starts) == 1


def test_a_resume_of_more_jobs_than_a_heartbeat_holds_reaches_them_all(process, body, clock):
    jobs = [fixed_rate(f"job-{n}", 10, body, tags="all") for n in range(101)]
    handle = process(*jobs).handle(tag="all")
    handle.pause(), process(*jobs).start(), clock.advance(1)
    handle.resume(), clock.advance(10)
    assert len(body.starts) == 101


def test_a_request_made_while_the_worker_is_cut_off_is_heard(process, job, body, web, clock):
    link = link_of(process(job).start())
    clock.advance(1)
    link.down = True
    web.handle("job").run_now(), clock.advance(5)
    link.down = False
    clock.advance(1)
    assert body.starts == [7]


def test_a_notice_is_kept_until_the_record_has_been_read(
    process, job, body, web, clock, monkeypatch
):
    link = link_of(process(job).start())
    clock.advance(1)
    link.fail(lambda method, keys: "default:job" in keys)
    monkeypatch.setattr(clock, "wake_pollers", nothing)  # As in real time, it polls once a second.
    web.handle("job").run_now(), clock.advance(1)
    link.fail(lambda *_: False)
    clock.advance(1)
    assert body.starts == [3]


def test_a_notice_that_cannot_be_left_is_told_of(process, job, web, clock, logs):
    process(job).start(), clock.advance(1)
    link_of(web).fail(is_notice)
    (answer,) = steer(supervisor_of(web), "run-now", name="job")[-1:]
    assert "could not be told" in answer and logs.at("WARNING") == [answer]


@pytest.mark.parametrize("takes", [0, 50])
def test_a_request_whose_reply_is_lost_is_carried_out_once(process, job, body, web, clock, takes):
    def lose_reply(method, keys):
        if method == "swap":
            link.after = lambda *_: None
            process(job).start(), clock.advance(1)
            raise OSError("reply lost")

    body.script, link = [takes], link_of(web)
    supervisor_of(web).keep_connections(), web.status()
    link.after = lose_reply
    web.handle("job").run_now(), clock.advance(100)
    assert body.starts == [0]


def test_a_request_whose_reply_is_lost_is_carried_out_once_in_real_time(process, job, body):
    def lose_reply(method, keys):
        if method == "swap":
            link.after = lambda *_: None
            with process(job, clock=None) as worker:
                assert worker.handle("job").wait_for_runs(1, PATIENCE)
            raise OSError("reply lost")

    link = link_of(web := process(job, skip_tags="heavy", clock=None))
    supervisor_of(web).keep_connections(), web.status()
    link.after = lose_reply
    web.handle("job").run_now()
    assert len(body.starts) == 1 and not report_on(supervisor_of(web)).jobs[0].run_requested


def test_a_request_that_never_arrived_is_sent_again_after_a_tick(process, web, job, body, clock):
    def lose_request(method, keys):
        if method == "swap":
            link.before = lambda *_: None
            clock.advance(3600)
            raise OSError("request lost")

    process(job).start(), clock.advance(0)
    supervisor_of(web).keep_connections(), web.status()
    link = link_of(web)
    link.before = lose_request
    web.handle("job").run_now(), clock.advance(1)
    assert body.starts == [3600, 3600]


def test_a_request_outlives_a_worker_that_dies_before_hearing(process, job, body, web, clock):
    dying = process(job).start()
    clock.advance(1)
    link_of(dying).down = True
    web.handle("job").run_now(), clock.advance(0), kill(dying)
    process(job).start(), clock.advance(1)
    assert body.starts == [1]
