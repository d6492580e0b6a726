import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from support import EXAMPLES, needs
from support.processes import write


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_housekeeping_does_its_work_and_drains(spawn, tmp_path, number):
    process = spawn(
        "-m", "katalyst_threads", "run", EXAMPLES / "housekeeping.py", env={"TMPDIR": str(tmp_path)}
    )
    process.expect("import: 3 sessions from sample.txt")
    if number == signal.SIGINT:
        write(tmp_path / "mine.txt", "user-4").rename(
            next(tmp_path.glob("housekeeping-*")) / "mine.txt"
        )
        for line in ("import: 1 sessions from mine.txt", "report: ", "purge: removed"):
            process.expect(line)
    process.send(number)
    assert "ERROR" not in process.finish() and "Scheduler stopped" in process.output


def test_the_services_last_write_survives_sigterm(spawn, tmp_path):
    process = spawn("-m", "katalyst_threads", "run", EXAMPLES / "services.py")
    process.expect("export began")
    assert process.terminate().endswith("database closed\n")
    with closing(sqlite3.connect(tmp_path / "services.db")) as database:
        assert database.execute(
            "SELECT count(*) FROM events WHERE what LIKE 'export ended%'"
        ).fetchone() == (1,)


def test_the_flask_apps_own_tests_pass(spawn, tmp_path):
    needs("flask_sqlalchemy")
    folder = shutil.copytree(EXAMPLES / "flask_app", tmp_path / "copy")
    assert "2 passed" in spawn("-m", "pytest", cwd=folder).finish(timeout=90)
    assert not list(folder.rglob("*.db"))


def test_the_django_projects_own_tests_pass(spawn, tmp_path):
    needs("django")
    folder = shutil.copytree(EXAMPLES / "django_project", tmp_path / "copy")
    spawn("manage.py", "makemigrations", "--check", cwd=folder).finish()
    assert "Ran 6 tests" in spawn("manage.py", "test", cwd=folder).finish(timeout=90)
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        assert not database.execute("SELECT name FROM sqlite_master").fetchall()
