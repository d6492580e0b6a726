"""Ends the soak's processes and removes its database, even if the soak itself gets `kill -9`."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress


class Janitor:
    """A process that is told what to clear away, and does so when its input closes."""

    def __init__(self):
        self._popen = subprocess.Popen(
            [sys.executable, __file__], stdin=subprocess.PIPE, text=True, start_new_session=True
        )

    def tell(self, verb, what):
        print(verb, what, file=self._popen.stdin, flush=True)

    def close(self):
        self._popen.communicate()


def main():
    groups, folders = set(), []
    for line in sys.stdin:
        verb, what = line.rstrip("\n").split(" ", 1)
        if verb == "kill":
            groups.add(int(what))
        elif verb == "spare":  # It has ended, so its id may become another's.
            groups.discard(int(what))
        else:
            folders.append(what)
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
