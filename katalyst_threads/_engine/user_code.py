"""Calling users' code on a job's thread: bodies, callbacks and listeners."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from .._base.errors import JobCancelled
from .._base.tracebacks import traceback_of
from .._base.validation import check_ran
from .attempt import Attempt
from .job_context import JobContext
from .run_context import CURRENT_ATTEMPT
from .settings import Around


def invoke(call: Callable[[], object], attempt: Attempt | None) -> object:
    """Call a user's code, with `current_run()` returning `attempt`."""
    token, pid = CURRENT_ATTEMPT.set(attempt), attempt.job.pid if attempt else os.getpid()
    try:
        result = call()
    except BaseException as error:
        if os.getpid() != pid:
            _end_forked_child(error)
        raise
    finally:
        CURRENT_ATTEMPT.reset(token)
    if os.getpid() != pid:
        _end_forked_child(None)
    if result is not None:
        check_ran(call, result)
    return result


def invoke_callback(
    job: JobContext,
    source: str,
    call: Callable[[], object],
    run: int | None = None,
    attempt: Attempt | None = None,
) -> object:
    """Call a user's callback. If it raises, log that under the name `source`, and return `None`."""
    try:
        result = invoke(call, attempt)
    except JobCancelled:
        return None
    except BaseException as error:
        job.failure_log.failed(source, error, run)
        # on_error may have raised its own argument. Our frames refer to that error, and its
        # traceback now refers to them: a cycle that would keep the body's locals alive.
        # Call the method, because the error's class may refuse an assignment to `__traceback__`.
        BaseException.with_traceback(error, None)
        return None
    job.failure_log.succeeded(source)
    return result


def within(around: Sequence[Around], call: Callable[[], object]) -> Callable[[], object]:
    """Wrap `call` so that it runs inside each of the context managers."""
    return partial(_enter_and_call, around, call) if around else call


def _enter_and_call(around: Sequence[Around], call: Callable[[], object]) -> object:
    # Not an ExitStack, which leaves a reference cycle when a context manager replaces the error.
    if not around:
        return invoke(call, CURRENT_ATTEMPT.get())
    with around[0]():
        return _enter_and_call(around[1:], call)


def _end_forked_child(error: BaseException | None) -> None:
    """End a child that a body forked, before it can commit, release the lease or run the job."""
    status = int(error is not None)
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            status = int(error.code or 0) & 0xFF
        elif error is not None:
            print(traceback_of(error), file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
