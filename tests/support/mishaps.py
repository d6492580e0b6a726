"""What can befall a scheduler or a body, on a virtual clock."""

from contextlib import contextmanager

import pytest

from katalyst_threads import current_run
from katalyst_threads._scheduler.scheduler import supervisor_of
from katalyst_threads._shared.connection_pool import StoreUnavailable

STORED = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
IN_MEMORY = pytest.mark.parametrize("store", ["memory"], indirect=True)


def _refuse(operation, **options):
    raise StoreUnavailable("cut off")


def _pool(scheduler):
    return supervisor_of(scheduler).process().client.pool


@contextmanager
def cut_off(scheduler):
    """Keep one scheduler from its store, while the others still reach it."""
    _pool(scheduler).use = _refuse
    yield
    del _pool(scheduler).use


def kill(scheduler, clock):
    """End a scheduler without a word to its store."""
    _pool(scheduler).use = _refuse
    scheduler.stop()
    clock.advance(0)


def deaf_sleep(seconds):
    """Let virtual time pass in a body that does not see its cancellation."""
    job = current_run().job
    until = job.clock.monotonic_us() + int(seconds * 1e6)
    while job.clock.monotonic_us() < until:
        job.waiter.wait(until)
