"""The code of the releases, taken from this repository's history."""

import subprocess

from . import ROOT, missing

RELEASES = ("0248f89", "fda48e7")
"""Their commits, oldest first."""


def unpack_released(folder, commit=RELEASES[0]):
    """Put a release's package in `folder`, and give the environment in which Python imports it."""
    command = ["git", "archive", commit, "katalyst_threads"]
    try:
        archive = subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout
    except (OSError, subprocess.CalledProcessError):
        missing(f"Git's history back to commit {commit}")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}
