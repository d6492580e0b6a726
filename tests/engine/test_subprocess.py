import multiprocessing.spawn
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from katalyst_threads import SchedulerConfigurationError, in_subprocess, one_time
from support import PATIENCE, boom, eventually, outcomes, posix
from support.processes import is_alive, lines, write

DEAF = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
open({path!r}, "w").write(f"{{os.getpid()}}\\n{{helper.pid}}")
time.sleep(600)
"""


def deaf(path):
    return in_subprocess(partial(exec, DEAF.format(path=str(path))))


def gone(pids):
    return eventually(lambda: not any(map(is_alive, pids)))


def run_once(start, body, **options):
    errors = []
    scheduler = start(
        one_time("job", body, on_error=lambda *call: errors.append(call[1]), **options), clock=None
    )
    assert scheduler.handle("job").join(PATIENCE)
    return scheduler, errors


def test_the_body_runs_in_another_process(start, tmp_path):
    code = f"import os; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    scheduler, _ = run_once(start, in_subprocess(partial(exec, code)))
    assert outcomes(scheduler) == ["success"] and int(lines(tmp_path / "pid")[0]) != os.getpid()


def test_the_childs_error_arrives_with_its_traceback(start, logs):
    _, (error,) = run_once(start, in_subprocess(boom))
    assert repr(error) == "ValueError('boom')" and "in boom" in logs.at("ERROR")[0]


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (partial(os._exit, 7), "status 7"),
        (partial(sys.exit, 3), "3"),
        (partial(exec, "raise OSError(lambda: 'no pickle')"), "OSError: <function"),
        (partial(subprocess.check_call, [sys.executable, "-c", "exit(1)"]), "exit status 1"),
    ],
)
def test_any_bad_end_is_a_failure(start, body, text):
    _, (error,) = run_once(start, in_subprocess(body))
    assert text in str(error)


@posix
def test_a_cancel_ends_a_body_that_ignores_sigterm(start, tmp_path):
    scheduler = start(one_time("job", deaf(tmp_path / "pids")), clock=None)
    pids = eventually(lambda: lines(tmp_path / "pids"))
    assert scheduler.handle("job").cancel_and_join(PATIENCE)
    assert gone(pids) and outcomes(scheduler) == ["cancelled"]


@posix
def test_so_does_the_time_limit(start, tmp_path):
    scheduler, _ = run_once(start, deaf(tmp_path / "pids"), max_execution_time=1)
    assert gone(lines(tmp_path / "pids")) and outcomes(scheduler) == ["timeout"]


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
@posix
def test_no_process_outlives_its_parent(script, tmp_path, name):
    parent = script(f"""
        from functools import partial
        from katalyst_threads import Scheduler, in_subprocess, one_time

        Scheduler([one_time("job", in_subprocess(partial(exec, {DEAF.format(path="pids")!r})))]).run()
    """)
    pids = parent.until(lambda: lines(tmp_path / "pids"))
    parent.send(signal.Signals[name])
    assert gone(pids)


@posix
def test_nor_when_a_fork_of_the_parent_lives_on(script, tmp_path):
    parent = script(f"""
        import os, time
        from functools import partial
        from katalyst_threads import Scheduler, in_subprocess, one_time

        Scheduler([one_time("job", in_subprocess(partial(exec, {DEAF.format(path="pids")!r})))]).start()
        while not os.path.exists("pids"):
            time.sleep(0.01)
        if os.fork():
            print("forked")
        time.sleep(600)
    """)
    parent.expect("forked")
    pids = parent.until(lambda: lines(tmp_path / "pids"))
    os.kill(parent.pid, signal.SIGKILL)
    assert gone(pids)


def test_a_body_and_an_error_may_come_from_the_main_script(script):
    output = script("""
        from katalyst_threads import Scheduler, in_subprocess, one_time

        class Refused(Exception):
            pass

        def body():
            raise Refused("no")

        def on_error(name, error, count):
            print("caught", type(error) is Refused)

        if __name__ == "__main__":
            Scheduler([one_time("job", in_subprocess(body), on_error=on_error)]).run()
    """).finish()
    assert "caught True" in output


def test_around_does_not_reach_into_the_child(script):
    output = script("""
        from contextlib import contextmanager
        from katalyst_threads import Scheduler, in_subprocess, one_time

        entered = []

        @contextmanager
        def around():
            entered.append("around")
            yield

        def body():
            print("child", entered, flush=True)

        if __name__ == "__main__":
            Scheduler([one_time("job", in_subprocess(body))], around=[around]).run()
            print("parent", entered)
    """).finish()
    assert "child []" in output and "parent ['around']" in output


def test_a_script_without_a_main_guard_is_told_so(script):
    output = script("""
        from katalyst_threads import Scheduler, in_subprocess, one_time

        def body():
            pass

        Scheduler([one_time("job", in_subprocess(body))]).run()
    """).finish()
    assert "if __name__ == '__main__'" in output and output.count("Scheduler started") == 1


def test_an_unpicklable_body_is_refused_where_it_is_declared():
    with pytest.raises(SchedulerConfigurationError, match="cannot be pickled.*top level"):
        in_subprocess(lambda: None)


SHOP = {
    "config.py": """
        INSTALLED_APPS = ["django.contrib.contenttypes"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "live.db"}}
    """,
    "shop.py": """
        from django.contrib.contenttypes.models import ContentType

        def count():
            print("rows", ContentType.objects.count(), flush=True)
    """,
}
ONCE = "Scheduler([one_time('job', in_subprocess({}))]).run()"


def test_the_child_has_djangos_settings_apps_and_test_database(script, tmp_path):
    for name, text in SHOP.items():
        write(tmp_path / name, text)
    output = script(f"""
        import os, django
        from django.conf import settings
        from django.core.management import call_command
        from django.test import override_settings
        from katalyst_threads import Scheduler, in_subprocess, one_time

        os.environ["DJANGO_SETTINGS_MODULE"] = "config"
        settings.DATABASES["default"]["NAME"] = "test.db"
        del os.environ["DJANGO_SETTINGS_MODULE"]
        django.setup()
        call_command("migrate")
        import shop
        with override_settings(DEBUG=True):
            {ONCE.format("shop.count")}
    """).finish()
    assert "rows 1" in output and not (tmp_path / "live.db").exists()


def test_a_body_that_needs_no_django_runs_though_the_child_cannot_set_it_up(script, tmp_path):
    write(tmp_path / "config.py", "import os; os.mkdir('only-once')")
    output = script(f"""
        import functools, os, django
        from katalyst_threads import Scheduler, in_subprocess, one_time

        os.environ["DJANGO_SETTINGS_MODULE"] = "config"
        django.setup()
        {ONCE.format("functools.partial(print, 6 * 7, 'ran')")}
    """).finish()
    assert "42 ran" in output


def test_the_bodys_module_does_not_start_its_scheduler_again(script, tmp_path):
    app = """
        from katalyst_threads import Scheduler, in_subprocess, one_time

        def body():
            print("running in the child:", scheduler.is_running, flush=True)

        scheduler = Scheduler().start()
    """
    write(tmp_path / "app.py", app)
    output = script(f"from app import *; {ONCE.format('body')}").finish()
    assert "running in the child: False" in output


@pytest.mark.parametrize(
    ("arguments", "place"), [(["-c", "{}"], "a notebook"), (["-m", "tool"], "a __main__.py")]
)
def test_a_function_that_no_child_can_import_is_refused(spawn, tmp_path, arguments, place):
    code = (
        "import functools, katalyst_threads\n"
        "def cell(): ...\n"
        "katalyst_threads.in_subprocess(print); print('imported', 'is fine')\n"
        "katalyst_threads.in_subprocess(functools.partial(cell))"
    )
    (tmp_path / "tool").mkdir()
    write(tmp_path / "tool" / "__main__.py", code)
    output = spawn(*(each.format(code) for each in arguments)).finish(1)
    assert "imported is fine" in output and f"defined in {place}" in output


def test_a_function_under_the_main_guard_is_told_where_to_go(script):
    output = script(f"""
        from katalyst_threads import Scheduler, in_subprocess, one_time

        if __name__ == "__main__":
            def body(): ...
            {ONCE.format("body")}
    """).finish()
    assert "must be able to import body from __main__" in output


def test_a_spawned_worker_may_use_a_function_of_the_main_script(script):
    output = script(f"""
        import multiprocessing
        from katalyst_threads import Scheduler, in_subprocess, one_time

        def body():
            print(6 * 7, "ran")

        def worker():
            {ONCE.format("body")}

        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=worker).start()
    """).finish()
    assert "42 ran" in output


def test_a_frozen_program_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(SchedulerConfigurationError, match="PyInstaller"):
        in_subprocess(boom)


@posix
def test_under_uwsgi_the_child_is_the_environments_python(start, monkeypatch, tmp_path):
    monkeypatch.setattr(multiprocessing.spawn, "get_executable", lambda: tmp_path / "uwsgi-core")
    _, (error,) = run_once(start, in_subprocess(boom))
    assert repr(error) == "ValueError('boom')"
    monkeypatch.setattr(sys, "exec_prefix", str(tmp_path))
    with pytest.raises(SchedulerConfigurationError, match="set_executable"):
        in_subprocess(boom)
