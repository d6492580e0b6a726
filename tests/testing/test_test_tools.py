"""Living beside other test tools: freezegun, an old pytest, and pytest's captured output."""

import pytest

from support import needs
from support.processes import write

FROZEN = """
    import freezegun
    {before}
    with freezegun.freeze_time("2020-01-01"):
        import sqlite3, threading
        from katalyst_threads import Scheduler, SchedulerStateError, fixed_rate, one_time

        scheduler = Scheduler(grace=0.1, store="sqlite:///jobs.db").start()
        stuck = scheduler.jobs(one_time("stuck", threading.Event().wait))
        beat = scheduler.jobs(fixed_rate("beat", 0.01, int, per_process=True))
        print(stuck.join(0.1), stuck.wait_for_runs(1, 0.1), beat.wait_for_runs(3, 20))
        print(scheduler.close())
"""


@pytest.mark.parametrize("before", ["", "from katalyst_threads import Scheduler"])
def test_under_freezegun_time_outs_and_the_grace_are_in_real_time(script, before):
    needs("freezegun")
    output = script(FROZEN.format(before=before)).finish()
    assert "False False True\n" in output and "('stuck',)\n" in output


@pytest.mark.parametrize("capture", ["fd", "sys"])
def test_a_scheduler_that_outlives_the_tests_is_closed_quietly(spawn, tmp_path, capture):
    write(
        tmp_path / "test_app.py",
        """
        from pathlib import Path
        from katalyst_threads import Scheduler, fixed_rate

        scheduler = Scheduler().start()
        scheduler.jobs(fixed_rate("job", 0.01, int)).invoke_on_completion(lambda _: Path("ended").touch())

        def test_nothing(): pass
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
