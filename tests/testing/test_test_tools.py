"""Living beside other test tools: freezegun, an old pytest, and pytest's captured output."""

import pytest

from support import needs
from support.processes import write

FROZEN = """
    import signal, sqlite3, sys, threading, time
    from pathlib import Path
    from freezegun import freeze_time

    def deaf():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        Path("deaf").touch()
        time.sleep(60)

    if __name__ == "__main__":
        if sys.argv[1] == "after the import":
            from katalyst_threads import Scheduler
        freeze_time("2020-01-01").start()
        from katalyst_threads import *
        from katalyst_threads.stores._sqlite import store as _sqlite

        scheduler = Scheduler(grace=0.1).start()
        stuck = scheduler.jobs(one_time("stuck", threading.Event().wait))
        assert not stuck.join(0.1) and not stuck.wait_for_runs(1, 0.1)
        assert scheduler.jobs(fixed_rate("often", 0.02, lambda: None)).wait_for_runs(3)
        assert scheduler.jobs(one_time("slow", lambda: sleep(60), max_execution_time=0.05)).join()

        sys.modules["katalyst_threads._engine.in_subprocess"]._TERMINATE_GRACE_SECONDS = 0.1
        child = scheduler.jobs(one_time("child", in_subprocess(deaf)))
        while not Path("deaf").exists():
            time.sleep(0.01)
        child.cancel()
        assert child.join()
        assert scheduler.close() == ("stuck",)

        _sqlite.TIMEOUT = 0.1
        shared = Scheduler(store="sqlite:///jobs.db")
        task = shared.task("task")(lambda: None)
        task.schedule()
        locker = sqlite3.connect("jobs.db")
        locker.execute("BEGIN EXCLUSIVE")
        try:
            task.schedule()
        except SchedulerStateError as error:
            print("gave up:", error)
"""


@pytest.mark.parametrize("when", ["before the import", "after the import"])
def test_under_freezegun_time_outs_and_the_grace_are_in_real_time(script, when):
    needs("freezegun")
    assert "gave up:" in script(FROZEN, when).finish()


@pytest.mark.parametrize("capture", ["fd", "sys"])
def test_a_scheduler_that_outlives_the_tests_is_closed_quietly(spawn, tmp_path, capture):
    write(
        tmp_path / "test_app.py",
        """
        from pathlib import Path
        from katalyst_threads import Scheduler, fixed_rate

        scheduler = Scheduler().start()
        scheduler.jobs(fixed_rate("job", 0.01, int)).invoke_on_completion(lambda _: Path("ended").touch())

        def test_it_runs(): scheduler.handle("job").wait_for_runs(1)
        """,
    )
    output = spawn("-m", "pytest", f"--capture={capture}").finish()
    assert output.rstrip().endswith("=") and "Error" not in output and (tmp_path / "ended").exists()


def test_pytest_leaves_alone_a_scheduler_that_was_running_before_it(script, tmp_path):
    write(tmp_path / "test_app.py", "def test_nothing(): pass")
    program = """
        import pytest, katalyst_threads
        scheduler = katalyst_threads.Scheduler().start()
        pytest.main(["test_app.py"])
        print("running:", scheduler.is_running)
    """
    assert "running: True" in script(program).finish()


def test_calls_that_no_scheduler_ran_are_reported_while_the_stream_is_open(spawn, tmp_path):
    write(
        tmp_path / "test_app.py",
        """
        from katalyst_threads import Scheduler

        def test_untidy():
            Scheduler().task("task")(lambda: None).schedule()
        """,
    )
    output = spawn("-m", "pytest").finish()
    assert output.count("WARNING") == 1 and "closed file" not in output
