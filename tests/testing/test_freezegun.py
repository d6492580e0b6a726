"""Timeouts under `freeze_time`. Each runs in a process, which can be killed if it hangs."""

import pytest

from support import needs

PROGRAM = """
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
        from katalyst_threads.stores import _sqlite

        scheduler = Scheduler(grace=0.1).start()
        stuck = scheduler.jobs(one_time("stuck", threading.Event().wait))
        assert not stuck.join(0.1) and not stuck.wait_for_runs(1, 0.1)
        assert scheduler.jobs(fixed_rate("often", 0.02, lambda: None)).wait_for_runs(3)
        assert scheduler.jobs(one_time("slow", lambda: sleep(60), max_execution_time=0.05)).join()

        sys.modules["katalyst_threads._execution.in_subprocess"]._TERMINATE_GRACE_SECONDS = 0.1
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
def test_timeouts_are_in_real_time(script, when):
    needs("freezegun")
    assert "gave up:" in script(PROGRAM, when).finish()
