import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import click
import pytest
from django.core.management.commands import check

from katalyst_threads import SchedulerConfigurationError, in_subprocess, one_time
from support import PATIENCE, outcomes


def decorate(fn):
    return functools.wraps(fn)(lambda: fn())


def without_wraps(fn):
    def wrapper():
        return fn()

    return wrapper


class Decorator:
    def __init__(self, fn):
        self.inner = fn

    def __call__(self):
        return self.inner()


def pages():
    yield


async def stream():
    yield


@decorate
async def decorated_coroutine():
    pass


@decorate
def decorated_generator():
    yield


def works_and_returns_a_generator():
    return pages()


def maps():
    with ThreadPoolExecutor() as pool:
        return pool.map(abs, [1])


def run(start, body):
    errors = []
    job = one_time("job", body, on_error=lambda *call: errors.append(str(call[1])))
    scheduler = start(job, clock=None)
    assert scheduler.handle("job").join(PATIENCE)
    return outcomes(scheduler), errors


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (decorate(pages), "pages is a generator function"),
        (without_wraps(pages), "pages is a generator function"),
        (Decorator(pages), "pages is a generator function"),
        (functools.partial(decorate(stream)), "stream is a generator function"),
        (lambda: pages(), "pages is a generator function"),
        (contextlib.contextmanager(pages), "pages is a generator function"),
        (contextlib.asynccontextmanager(stream), "stream is a generator function"),
        (decorated_coroutine, "asyncio.run"),
        (in_subprocess(decorated_coroutine), "asyncio.run"),
        (in_subprocess(decorated_generator), "is a generator function"),
    ],
)
def test_a_body_that_did_not_run_is_a_failure(start, body, cause):
    ends, errors = run(start, body)
    assert ends == ["failure"] and cause in errors[0]


@pytest.mark.parametrize("body", [works_and_returns_a_generator, maps, lambda: list(pages())])
def test_a_body_that_ran_may_return_anything(start, body):
    assert run(start, body) == (["success"], [])


@click.command()
@click.option("--days", default=1)
def purge(days):
    print("purged", days)


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        (purge, "standalone_mode=False"),
        (purge.main, "standalone_mode=False"),
        (click.Group("tools"), "standalone_mode=False"),
        (functools.partial(purge, ["--days", "3"]), "standalone_mode=False"),
        (check.Command, "call_command"),
    ],
)
def test_a_command_is_refused_with_the_form_that_works(body, remedy):
    with pytest.raises(SchedulerConfigurationError, match=remedy):
        one_time("job", body)


def test_the_form_for_a_click_command_works(start, capsys):
    body = functools.partial(purge, ["--days", "3"], standalone_mode=False)
    assert run(start, body) == (["success"], []) and "purged 3" in capsys.readouterr().out
