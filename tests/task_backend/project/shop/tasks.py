import os
import signal
import sys
from pathlib import Path

import django
from django.db import connection

from katalyst_threads import Retry, RetryLater, current_run, sleep

from . import package
from .context import tenant

task, seen = package.task, []


class Refused(Exception):
    pass


@task
def echo(*args, **kwargs):
    return args, kwargs


@task(priority=7, takes_context=True)
def describe(context, word=None):
    result = context.task_result
    task = result.task
    times = result.enqueued_at, result.started_at, result.last_attempted_at, result.finished_at
    return [
        context.attempt,
        result.status.value,
        result.kwargs,
        task.priority,
        task.queue_name,
        list(map(bool, times)),
    ]


@task
async def coroutine(number):
    return number + 1


@task
def fail():
    raise Refused("no, ñ")


@task
def leave():
    sys.exit(3)


@task
def return_a_set():
    return {1}


class Reports:
    @task
    def static():
        return "static"


@task(backend="immediate")
def of_another_backend():
    return "other"


@task(queue_name="mail", takes_context=True)
def flaky(context, failures):
    seen.append((context.attempt, len(context.task_result.errors)))
    if len(seen) == 1:
        raise RetryLater(0)
    if context.attempt <= failures:
        raise OSError(context.attempt)


@task
def wait():
    sleep(1000)


@task
def as_a_run():
    run = current_run()
    run.save_checkpoint(5), connection.cursor().execute("SELECT 1")
    return [run.name, run.checkpoint, tenant.get()]


@task
def where():
    return os.getpid()


@task(queue_name="mail")
def die_once():
    if not Path("died").exists():
        Path("died").touch(), signal.raise_signal(signal.SIGKILL)
    return os.getpid()


def plain():
    Path("ran").touch()


if os.environ["TASKS_PACKAGE"] == "django_tasks" or django.VERSION >= (6, 1):

    @task(retry=Retry(attempts=2, delay=0), max_execution_time=0.05)
    def limited():
        sleep(1000)


anonymous = task(lambda: None)
