"""The code of the released version, taken from this repository's history."""

import subprocess

from . import ROOT, missing

COMMIT = "0248f89"


def unpack_released(folder):
    """Put the released package in `folder`, and give the environment in which Python imports it."""
    command = ["git", "archive", COMMIT, "katalyst_threads"]
    try:
        archive = subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout
    except (OSError, subprocess.CalledProcessError):
        missing(f"Git's history back to commit {COMMIT}")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}
