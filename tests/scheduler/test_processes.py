"""What only a real process can show: signals, exit, forks and a shortage of threads."""

import signal
import sys
import time
from textwrap import dedent

import pytest

from support import posix
from support.processes import lines

PRELUDE = """
import os, signal, sys, threading, time
from katalyst_threads import *

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

def final_write():
    try:
        print("working", flush=True)
        sleep(600)
    finally:
        time.sleep(0.2)
        note("final write")

def stuck():
    time.sleep(600)
"""


@pytest.fixture
def program(script):
    return lambda text: script(PRELUDE + dedent(text))


@pytest.fixture
def notes(tmp_path):
    return lambda: lines(tmp_path / "notes")


def test_four_stuck_jobs_cost_close_five_seconds_in_total(program, notes):
    program("""
        scheduler = Scheduler([one_time(name, stuck) for name in "abcd"]).start()
        while any(job.state != "running" for job in scheduler.status()):
            time.sleep(0.01)
        time.sleep(0.2)
        began = time.monotonic()
        note("".join(scheduler.close()))
        note(time.monotonic() - began)
    """).finish()
    names, seconds = notes()
    assert names == "abcd" and 5 <= float(seconds) < 9.5


@pytest.mark.parametrize("ending", ["", "sys.exit(0)"])
def test_a_final_write_survives_interpreter_exit(program, notes, ending):
    output = program(f"""
        began = threading.Event()
        Scheduler([one_time("job", lambda: began.set() or final_write())]).start()
        began.wait()
        {ending}
    """).finish()
    assert notes() == ["final write"] and "Scheduler stopped" in output


def test_schedulers_share_one_grace_at_exit(program, notes):
    program("""
        barrier = threading.Barrier(7)
        for _ in range(6):
            Scheduler([one_time("job", lambda: (barrier.wait(), stuck()))], grace=2).start()
        barrier.wait()
        note(time.time())
    """).finish()
    assert 2 <= time.time() - float(notes()[0]) < 8


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_run_drains_on_a_signal(program, notes, number):
    process = program("""
        Scheduler([fixed_rate("job", 1, final_write)]).run()
        note("returned")
    """)
    process.expect("working")
    process.send(number)
    assert "Traceback" not in process.finish()
    assert notes() == ["final write", "returned"]


@posix
@pytest.mark.slow
def test_stop_in_a_signal_handler_never_deadlocks(program, notes):
    """A signal arrives at each line, in turn, that the main thread runs, once for each caller."""
    program("""
        import itertools
        from loguru import logger

        logger.remove()
        logger.add(lambda message: None)
        Scheduler().status()  # Its imports are no lines to interrupt.

        def interrupt_at(line):
            scheduler, seen, places = Scheduler(), itertools.count(), set()
            signal.signal(signal.SIGUSR1, lambda *_: scheduler.stop())

            def trace(frame, event, argument):
                place = (frame.f_code, frame.f_lineno, frame.f_back.f_code)
                if place not in places:
                    places.add(place)
                    if next(seen) == line:
                        signal.raise_signal(signal.SIGUSR1)
                return trace

            job = fixed_rate("job", 100, lambda: None)
            sys.settrace(trace)
            try:
                scheduler.start()
                handle = scheduler.jobs(job)
                handle.wait_for_runs(1)
                handle.pause()
                scheduler.status()
                handle.cancel_and_join()
            except SchedulerStateError:
                pass
            finally:
                assert scheduler.close(20) == ()
                sys.settrace(None)
            assert threading.active_count() == 1, line
            return next(seen) > line + 1

        line = 0
        while interrupt_at(line):
            line += 1
        note(line)
    """).finish(timeout=150)
    assert int(notes()[0]) > 500


@posix
class TestForks:
    def test_a_child_has_a_scheduler_that_is_not_running(self, program, notes):
        program("""
        scheduler = Scheduler([fixed_rate("job", 600, lambda: note(os.getpid()))]).start()
        scheduler.handle("job").wait_for_runs(1)
        if os.fork() == 0:
            assert not scheduler.is_running and scheduler.close(None) == ()
            try:
                scheduler.jobs(one_time("late", stuck))
            except SchedulerStateError as error:
                note("fork" in str(error))
            assert scheduler.start().handle("job").wait_for_runs(1)
            sys.exit(0)
        assert os.wait()[1] == 0 and scheduler.is_running
        """).finish()
        parent, named_the_fork, child = notes()
        assert named_the_fork == "True" and parent != child

    def test_an_old_handle_works_in_a_child(self, program, notes):
        program("""
        scheduler = Scheduler()
        old = scheduler.jobs(one_time("job", stuck))
        scheduler.jobs(one_time("job", stuck), replace=True)
        if os.fork() == 0:
            old.invoke_on_completion(lambda handle: note("called"))
            note("went on")
            sys.exit(0)
        os.wait()
        """).finish()
        assert notes() == ["called", "went on"]

    def test_a_child_of_an_unstarted_scheduler_can_register(self, program, notes):
        program("""
        scheduler = Scheduler([one_time("early", lambda: note("early"))])
        if os.fork() == 0:
            scheduler.jobs(one_time("late", lambda: note("late")))
            scheduler.run()
            sys.exit(0)
        assert os.wait()[1] == 0
        """).finish()
        assert sorted(notes()) == ["early", "late"]

    def test_a_child_forked_in_a_body_does_not_carry_on(self, program, notes):
        program("""
        def body():
            note(os.getpid())
            if os.fork():
                os.wait()

        job = fixed_delay("job", 0.01, body, on_success=lambda *_: note(os.getpid()))
        with Scheduler([job], store="sqlite:///jobs.db") as scheduler:
            assert scheduler.handle("job").wait_for_runs(3)
        """).finish()
        assert len(notes()) >= 6 and len(set(notes())) == 1

    def test_a_multiprocessing_child_runs_no_job(self, program, notes):
        program("""
        import multiprocessing

        with Scheduler([fixed_rate("job", 0.01, lambda: note(os.getpid()))]) as scheduler:
            scheduler.handle("job").wait_for_runs(1)
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(0.2,))
            child.start()
            child.join()
        assert child.exitcode == 0
        """).finish()
        assert len(set(notes())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_running_out_of_threads(program, notes):
    program("""
        import resource

        threading.stack_size(512 * 2**20)
        scheduler = Scheduler([fixed_rate("survivor", 0.01, lambda: None)]).start()
        resource.setrlimit(resource.RLIMIT_AS, (16 * 2**30, resource.RLIM_INFINITY))
        try:
            scheduler.jobs(*(one_time(f"job-{n}", lambda: note("ran")) for n in range(100)))
        except SchedulerStateError as error:
            note(error)
        assert [job.name for job in scheduler.status()] == ["survivor"]
        assert threading.active_count() == 3
        assert scheduler.jobs(one_time("later", lambda: note("later"))).join()
        assert scheduler.handle("survivor").wait_for_runs(scheduler.status()[0].runs + 3)
    """).finish()
    refusal, later = notes()
    assert "use fewer jobs" in refusal and later == "later"


@posix
def test_nothing_that_only_posix_has_is_needed(script, notes):
    script("""
        import os, signal, sys
        import asyncio, loguru, multiprocessing.spawn, random, subprocess, tempfile

        for name in ("fcntl", "resource", "pwd", "grp", "termios"):
            sys.modules[name] = None
        del os.fork, os.register_at_fork, os.killpg, signal.SIGKILL, signal.SIGHUP

        from katalyst_threads import Scheduler, _cli, dashboard, one_time, stores, testing
        from katalyst_threads._engine import subprocess_child

        Scheduler([one_time("job", lambda: open("notes", "w").write("ran"))]).run()
    """).finish()
    assert notes() == ["ran"]


def test_showing_stacks_while_threads_start_never_deadlocks(script):
    """Each collection gives up the GIL, as a finalizer may, and there is one at every chance."""
    output = script("""
        import gc, threading, time
        from katalyst_threads._base.stacks import stacks_of

        def start_threads():
            while True:
                thread = threading.Thread(target=time.sleep, args=(0.001,), daemon=True)
                thread.start()
                thread.join()

        def yield_on_main(phase, info):
            if threading.current_thread() is threading.main_thread():
                time.sleep(0.002)

        for _ in range(4):
            threading.Thread(target=start_threads, daemon=True).start()
        gc.callbacks.append(yield_on_main)
        gc.set_threshold(1, 10**6, 10**6)
        for _ in range(50):
            stacks_of([])
        gc.callbacks.clear()
        print("collector on:", gc.isenabled())
    """).finish()
    assert "collector on: True" in output
