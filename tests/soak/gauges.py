"""What must stay flat, and how much each may rise."""

import os
from pathlib import Path

ALLOWED_RISE = {
    "Threads": 2,
    "Open files": 6,
    "Connections": 3,
    "Memory, MiB": 4,
    "Connections of all processes": 8,
}
BURSTY = {"Open files", "Connections", "Connections of all processes"}
"""Each running body has a connection, and a dozen may start at once. So these rise from their early
upper quartile: their early peak would hide a leak."""
WARM_UP_SECONDS, WARM_UP_RISE = 100, {"Memory, MiB": 12}
"""A new process grows as it imports lazily and each task first runs. A run whose early third ends
before that is over may rise by this much more, so it shows only a gross leak."""


def read(site):
    """All but the last are of the process that is never killed."""
    folder = Path(f"/proc/{site.steady_pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    connections = site.connections()
    return {
        "Threads": int(status["Threads"]),
        "Open files": len(os.listdir(folder / "fd")),
        "Connections": connections.get(site.steady_pid, 0),
        "Memory, MiB": round(int(status["VmRSS"].split()[0]) / 1024, 1),
        "Connections of all processes": sum(connections.values()),
    }
