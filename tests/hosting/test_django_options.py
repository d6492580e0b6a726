"""Dotted paths in `KATALYST_OPTIONS`."""

import pytest

from support import needs
from support.processes import write

pytestmark = pytest.mark.parametrize("site", ["django"], indirect=True)


def set_options(site, **options):
    with (site.folder / "settings.py").open("a") as file:
        file.write(f"\nKATALYST_OPTIONS = {options}\n")


def test_they_are_imported_even_from_a_module_that_imports_the_scheduler(site):
    needs("sentry_sdk")
    set_options(
        site,
        listeners="shop.jobs.listen",
        monitors=["shop.jobs.Watch", "katalyst_threads.sentry.SentryMonitor"],
        around=["shop.jobs.wrap"],
        concurrency="shop.limits.one",
        logger="shop.log",
    )
    limits = "from katalyst_threads import ConcurrencyLimit\none = ConcurrencyLimit('one', 1)"
    write(site.folder / "shop/limits.py", limits)
    write(
        site.folder / "shop/jobs.py",
        """
        import contextlib, logging
        from katalyst_threads.django import scheduler

        logging.basicConfig(level="INFO")
        scheduler.fixed_rate("job", 60)(lambda: print("body"))

        def listen(record):
            print("heard")

        class Watch(contextlib.nullcontext):
            def __init__(self, run):
                super().__init__(print("watched"))

        @contextlib.contextmanager
        def wrap():
            yield print("wrapped")
        """,
    )
    program = (
        "import django; django.setup(); from katalyst_threads.django import scheduler\n"
        "with scheduler: scheduler.handle('job').wait_for_runs(1)"
    )
    output = site.python("-c", program).finish()
    printed = [line for line in output.splitlines() if not line.startswith("INFO:shop.log:")]
    assert printed == ["watched", "wrapped", "body", "heard"] and "INFO:shop.log:" in output


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("shop.jobs.missing", "listeners names 'shop.jobs.missing', which cannot be imported"),
        ("os.getpid", "is called with (record)"),
        ("https://HUSH@a.invalid/1", "takes objects or dotted paths"),
    ],
)
def test_a_wrong_one_fails_as_the_apps_load(site, path, message):
    set_options(site, listeners=[path])
    output = site.command("check").finish(1)
    assert message in output and "HUSH" not in output
