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
        "git": f"git+{clone.as_uri()}",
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
