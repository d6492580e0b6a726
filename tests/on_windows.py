"""Runs pytest on Windows' Python. Elsewhere that needs Wine, and micromamba to fetch the Python."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution, distributions
from pathlib import Path

VERSION = "3.11"  # Later ones call a function at start-up that Wine 8 lacks.
ONLY_ON_WINDOWS = ["colorama", "win32-setctime"]
ROOT = Path(__file__).parents[1]
# Two levels down, as Python would follow a pyvenv.cfg in the folder above its own.
HOME = Path(sys.prefix, "windows", "python")


def install():
    """Install Windows' builds of the packages that this environment has."""
    create = f"create -qy --platform win-64 --override-channels -c conda-forge python={VERSION}"
    subprocess.check_call(["micromamba", *create.split(), "--prefix", HOME])
    names = {each.name for each in distributions()} - {"katalyst-threads", "pip", "setuptools"}
    options = f"install -q --platform win_amd64 --python-version {VERSION} --only-binary :all:"
    target = ["--target", HOME / "Lib" / "site-packages"]
    pip = [sys.executable, "-m", "pip", *options.split(), *target]
    subprocess.check_call([*pip, *names, *ONLY_ON_WINDOWS])
    own = distribution("katalyst-threads")
    # With this pytest finds our plugin. The code is the checkout's.
    shutil.copytree(own._path, target[1] / own._path.name)


python, environment = [sys.executable], os.environ
if sys.platform != "win32":
    HOME.exists() or install()
    python = ["wine", HOME / "python.exe"]
    environment = {"WINEPREFIX": str(HOME.parent / "wine"), "WINEDEBUG": "-all", **os.environ}
    environment["PYTHONPATH"] = f"Z:{ROOT}"
sys.exit(subprocess.call([*python, "-m", "pytest", *sys.argv[1:]], cwd=ROOT, env=environment))
