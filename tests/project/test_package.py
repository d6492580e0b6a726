"""The project as users install it. Run with: python -m pytest -m package"""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

from support import EXAMPLES, ROOT

pytestmark = pytest.mark.package


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def environment(folder, *requirements):
    """Install in a new virtual environment, and give its Python."""
    venv.create(folder / "env")
    python = folder / "env" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", *requirements, cwd=folder)
    return python


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    clone = tmp_path_factory.mktemp("source") / "clone"
    shutil.copytree(
        ROOT,
        clone,
        ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"),
    )
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-m",
        "test",
        cwd=clone,
    )
    run(sys.executable, "-m", "build", cwd=clone)
    return {
        "wheel": next(clone.glob("dist/*.whl")),
        "sdist": next(clone.glob("dist/*.tar.gz")),
        "git": f"git+file://localhost{clone}",
    }


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_runs_outside_the_checkout_with_only_its_three_dependencies(sources, source, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / "bin"
    run(programs / "pip", "install", sources[source], cwd=tmp_path)
    installed = {
        each["name"]
        for each in json.loads(run(programs / "pip", "list", "--format=json", cwd=tmp_path))
    }
    assert installed - {"pip", "setuptools"} == {"katalyst-threads", "attrs", "loguru", "pytz"}

    shutil.copy(EXAMPLES / "housekeeping.py", tmp_path)
    assert "import: 3 sessions" in run(
        programs / "katalyst-threads", "run", "housekeeping.py", "--for", "3", cwd=tmp_path
    )
    run(
        programs / "python",
        "-c",
        "import katalyst_threads.dashboard, katalyst_threads.gunicorn, katalyst_threads.stores",
        cwd=tmp_path,
    )
    (package,) = tmp_path.glob("env/lib/*/site-packages/katalyst_threads")
    for name in (
        "py.typed",
        "dashboard/page.css",
        "dashboard/page.js",
        "dashboard/patch.js",
        "django/management/commands/scheduler.py",
    ):
        assert (package / name).is_file()


USES = {
    "django": """
from django.conf import settings
settings.configure(
    INSTALLED_APPS=["katalyst_threads.django"], KATALYST_STORE="database",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "app.db"}},
)
import django; django.setup()
from katalyst_threads.django import scheduler
""",
    "flask": """
import flask
from katalyst_threads.flask import FlaskScheduler
app = flask.Flask("app")
scheduler = FlaskScheduler(app).scheduler_for(app)
""",
    "postgres": "stores.PostgresStore('postgresql://127.0.0.1:1/unused')",
    "prometheus": """
from katalyst_threads.prometheus import SchedulerCollector
assert list(SchedulerCollector(scheduler).collect())
""",
    "redis": "stores.RedisStore('redis://127.0.0.1:1')",
    "sentry": """
from katalyst_threads.sentry import SentryMonitor
scheduler = Scheduler(monitors=[SentryMonitor()])
""",
    "sqlalchemy": """
import sqlalchemy
scheduler = Scheduler(store=stores.SQLAlchemyStore(sqlalchemy.create_engine("sqlite:///app.db")))
""",
    "testing": """
import pathlib, pytest
pathlib.Path("test_it.py").write_text("def test_it(virtual_clock): virtual_clock.advance(1)")
assert pytest.main(["test_it.py"]) == 0
""",
}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("extra", USES)
def test_each_extra_works_alone(sources, source, extra, tmp_path):
    location = sources["wheel"].as_uri() if source == "wheel" else sources["git"]
    python = environment(tmp_path, f"katalyst-threads[{extra}] @ {location}")
    program = f"""from katalyst_threads import Scheduler, stores
scheduler = Scheduler()
{USES[extra]}
scheduler.task("task")(lambda text: print(text) or scheduler.stop()).schedule("it ran")
scheduler.run()"""
    assert "it ran" in run(python, "-c", program, cwd=tmp_path)


@pytest.mark.parametrize("old", ["pytest==7.0.0", "pytest==6.2.5"])
def test_the_plugin_works_in_an_old_pytest(sources, old, tmp_path):
    python = environment(tmp_path, sources["wheel"], old, "pluggy==1.0.0", "time-machine")
    (tmp_path / "test_it.py").write_text(
        "def test_plain(): pass\n"
        "@__import__('pytest').mark.xfail(strict=True)\n"
        "def test_a_failing_job(virtual_scheduler): virtual_scheduler.one_time('job')(lambda: 1 / 0)\n"
    )
    assert "1 passed, 1 xfailed" in run(python, "-m", "pytest", cwd=tmp_path)
