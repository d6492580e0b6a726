"""A scheduler whose threads are greenlets says so as it starts."""

from importlib.util import find_spec

import pytest

from support import missing
from support.processes import write


@pytest.mark.parametrize(
    ("site", "preload"), [("django", []), ("flask", ["--preload"])], indirect=["site"]
)
def test_gunicorns_gevent_worker_warns_once_and_runs_the_jobs(site, preload):
    find_spec("gunicorn") or missing("gunicorn")
    find_spec("gevent") or missing("gevent")
    hook = "from katalyst_threads.gunicorn import post_worker_init"
    write(site.folder / "gunicorn.conf.py", hook)
    options = ["-k", "gevent", "-b", site.address, *preload]
    server = site.python(
        "-m", "gunicorn", *options, "wsgi", HOME=str(site.folder), KATALYST_STORE="sqlite:///j.db"
    )
    serving = site.get(server)
    site.tick_more(server, 3)
    assert site.pids() == {serving}
    assert server.terminate().count("gevent has patched threading") == 1


@pytest.mark.parametrize(
    ("library", "patch", "warns"),
    [
        ("gevent", "from gevent import monkey; monkey.patch_all()", True),
        ("gevent", "from gevent import monkey; monkey.patch_all(thread=False)", False),
        ("eventlet", "import eventlet; eventlet.monkey_patch()", True),
        ("eventlet", "import eventlet", False),
    ],
)
def test_patching_by_hand_warns_if_it_covers_threads(script, library, patch, warns):
    find_spec(library) or missing(library)
    program = f"{patch}\nfrom katalyst_threads import Scheduler\nwith Scheduler(): pass"
    assert (f"{library} has patched threading" in script(program).finish()) == warns
