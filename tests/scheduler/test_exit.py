"""A process that ends without `close()` drains its jobs first, while all that they use works."""

import signal
import sys
from textwrap import dedent

import pytest

from support import posix
from support.processes import lines

PRELUDE = """
import atexit, concurrent.futures as futures, multiprocessing, os, signal, sys, tempfile, threading, time
from katalyst_threads import *

began = threading.Event()

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

def until_cancelled(run):
    began.set()
    while not run.cancelled:
        time.sleep(0.01)

def start(body, **options):
    scheduler = Scheduler([one_time("job", body)], **options).start()
    began.wait()
    return scheduler

def uses_a_pool_and_a_folder():
    with tempfile.TemporaryDirectory() as folder, futures.ThreadPoolExecutor(1) as pool:
        pool.submit(until_cancelled, current_run()).result()
        time.sleep(0.1)
        note(pool.submit(os.path.isdir, folder).result())
"""
LATE_THREADS = pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="no thread starts after the main one ends"
)


@pytest.fixture
def program(script):
    return lambda text: script(PRELUDE + dedent(text))


@pytest.fixture
def notes(tmp_path):
    return lambda: lines(tmp_path / "notes")


def assert_clean(output):
    assert "Traceback" not in output and "Exception ignored" not in output


def test_a_body_that_waits_on_its_own_pool_is_cancelled_and_keeps_its_folder(program, notes):
    assert_clean(program("start(uses_a_pool_and_a_folder)").finish())
    assert notes() == ["True"]


def test_pools_that_the_main_thread_made_work_during_the_drain(program, notes):
    process = program("""
        def body():
            list(threads.map(until_cancelled, [current_run()] * 2))
            note(processes.submit(abs, -1).result())

        if __name__ == "__main__":
            processes, threads = futures.ProcessPoolExecutor(1), futures.ThreadPoolExecutor(2)
            idle = futures.ThreadPoolExecutor(1)
            processes.submit(int).result(), idle.submit(int).result()
            list(threads.map(time.sleep, [0.05, 0.05]))
            start(body)
    """)
    assert_clean(process.finish())
    assert notes() == ["1"]


@pytest.mark.parametrize(
    "launch",
    ["threading.Thread(target=serve).start()", "futures.ThreadPoolExecutor(1).submit(serve)"],
)
def test_jobs_and_their_pools_go_on_while_another_thread_serves(program, notes, launch):
    process = program(f"""
        pool = futures.ThreadPoolExecutor(1)
        pool.submit(int).result()
        scheduler = start(uses_a_pool_and_a_folder)
        handle = scheduler.jobs(fixed_delay("beat", 0.01, lambda: pool.submit(int).result()))

        def serve():
            threading.main_thread().join()
            beat = scheduler.status()[1]
            note(handle.wait_for_runs(beat.runs + 20) and scheduler.status()[1].failures)

        {launch}
    """)
    assert_clean(process.finish())
    assert notes() == ["0", "True"]


@pytest.mark.parametrize(
    "helper",
    [
        "while threading.main_thread().is_alive(): time.sleep(0.01)",
        "told_to_end.wait()",  # As in a library that ends its thread from a hook of its own.
    ],
)
def test_a_thread_that_waits_for_the_exit_does_not_prevent_the_drain(program, notes, helper):
    process = program(f"""
        told_to_end = threading.Event()
        threading._register_atexit(told_to_end.set)

        def helper():
            {helper}

        threading.Thread(target=helper).start()
        start(uses_a_pool_and_a_folder)
    """)
    assert_clean(process.finish())
    assert notes() == ["True"]


@LATE_THREADS
def test_a_scheduler_that_starts_after_the_main_thread_ended_is_drained(program, notes):
    process = program("""
        def body():
            with tempfile.TemporaryDirectory() as folder:
                until_cancelled(current_run())
                note(os.path.isdir(folder))

        threading.Thread(target=lambda: (threading.main_thread().join(), start(body))).start()
    """)
    assert_clean(process.finish())
    assert notes() == ["True"]


def test_ctrl_c_ends_the_wait_for_other_threads_and_drains(program, notes):
    process = program("""
        def serve():
            threading.main_thread().join()
            print("serving")
            time.sleep(600)

        if __name__ == "__main__":
            signal.signal(signal.SIGINT, signal.default_int_handler)
            processes = futures.ProcessPoolExecutor(1)
            processes.submit(int).result()
            start(uses_a_pool_and_a_folder)
            threading.Thread(target=serve).start()
    """)
    process.expect("serving")
    process.send(signal.SIGINT)
    process.finish()
    assert notes() == ["True"]


def test_ctrl_c_ends_the_drain(program):
    process = program("""
        def deaf():
            until_cancelled(current_run())
            print("draining")
            time.sleep(600)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        start(deaf, grace=None), began.clear(), start(deaf, grace=None)
    """)
    process.until(lambda: process.output.count("draining") == 2)
    process.send(signal.SIGINT)
    process.finish()


def test_a_users_exit_hooks_find_it_closed_and_do_not_wait_again(program, notes):
    program("""
        from katalyst_threads._base.clock import Deadline

        scheduler = start(lambda: began.set() or time.sleep(600), grace=0.3)
        beat = scheduler.jobs(fixed_rate("beat", 600, lambda: None))

        @atexit.register
        def hook():
            note(beat.wait_for_runs(5))
            Deadline.join = lambda self, thread: self.left() and note("waited again")
            note(scheduler.close())
    """).finish()
    assert notes() == ["False", "('job',)"]


@pytest.mark.parametrize("method", [pytest.param("fork", marks=posix), "spawn"])
def test_a_multiprocessing_child_drains_while_its_queue_works(program, notes, method):
    process = program(f"""
        def child(queue):
            def body():
                queue.put("began")
                uses_a_pool_and_a_folder()
                queue.put("ended")

            start(body)

        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            queue = context.Queue()
            with Scheduler():
                context.Process(target=child, args=(queue,)).start()
                note([queue.get(timeout=20), queue.get(timeout=20)])
    """)
    assert_clean(process.finish())
    assert notes() == ["True", "['began', 'ended']"]


@posix
def test_a_fork_drains_its_own_jobs_and_not_its_parents(program, notes):
    program("""
        scheduler = start(lambda: until_cancelled(current_run()) or note("parent"))
        if os.fork() == 0:
            began = threading.Event()
            start(lambda: until_cancelled(current_run()) or note("child"))
        else:
            os.wait()
    """).finish()
    assert notes() == ["child", "parent"]


def test_start_installs_no_signal_handler(program):
    program("""
        Scheduler().start()
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    """).finish()


@pytest.mark.parametrize("runner", ["scheduler", "app"])
def test_a_signal_at_any_line_between_runs_handlers_and_its_start_ends_it(program, notes, runner):
    program(f"""
        import itertools
        from loguru import logger

        logger.remove()

        def signal_at(line):
            app, seen, sent = Application(), itertools.count(), []
            scheduler = app.enable_scheduler(Scheduler(store="sqlite:///jobs.db"))

            def trace(frame, event, argument):
                if "katalyst_threads" not in frame.f_code.co_filename:
                    return None
                handled = signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
                if handled and not (sent or scheduler.is_running) and next(seen) == line:
                    sent.append(scheduler._supervisor.started)
                    signal.raise_signal(signal.SIGTERM)
                return trace

            sys.settrace(trace)
            {runner}.run()
            sys.settrace(None)
            assert scheduler._supervisor.closed
            return sent == [False]

        note(len(list(itertools.takewhile(signal_at, itertools.count()))))
    """).finish(timeout=120)  # It runs a scheduler for each line, which is slow under Wine.
    assert int(notes()[0]) > 20
