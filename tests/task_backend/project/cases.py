"""What test_backend.py runs in the project, once for each package."""

import asyncio
import logging
import math
import os
import pickle
import re
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from uuid import uuid4

import django
import pytest
from django.core.management import call_command
from django.db import models, transaction
from django.test import override_settings
from django.utils import timezone

django.setup()

from shop import package, tasks  # noqa: E402
from shop.context import tenant  # noqa: E402

from katalyst_threads._scheduler.scheduler import supervisor_of  # noqa: E402
from katalyst_threads._scheduler.task_access import calls_of  # noqa: E402
from katalyst_threads.django import TaskBackend, scheduler  # noqa: E402
from katalyst_threads.testing import eager, recording, run_calls  # noqa: E402

signals = import_module(f"{package.__name__}.signals")
errors = import_module(f"{package.__name__}.exceptions")
InvalidTask = getattr(errors, "InvalidTask", None) or errors.InvalidTaskError
backend = package.default_task_backend


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def finished(result):
    eventually(lambda: result.is_finished or result.refresh())
    return result


def calls(name="tasks.default"):
    return calls_of(supervisor_of(scheduler), name)


@pytest.fixture
def sent():
    """Give the signals as they were when they were sent."""
    found, receivers = [], {}
    for name in ("task_enqueued", "task_started", "task_finished"):

        def note(sender, task_result, name=name, **_):
            assert sender is type(task_result.task.get_backend())
            found.append((name, facts(task_result), sys.exc_info()[0]))

        getattr(signals, name).connect(receivers.setdefault(name, note))
    yield found
    for name, note in receivers.items():
        getattr(signals, name).disconnect(note)


def facts(result):
    times = result.enqueued_at, result.started_at, result.last_attempted_at, result.finished_at
    return repr(
        {
            "task": (result.task.func, result.task.priority, result.task.queue_name),
            "state": (result.status, result.is_finished, result.attempts),
            "arguments": (result.args, result.kwargs),
            "value": result.status == "SUCCESSFUL" and result.return_value,
            "errors": [(e.exception_class, e.traceback.splitlines()[-1]) for e in result.errors],
            "times": [each and timezone.is_aware(each) for each in times],
        }
    )


class TestBeforeItStarts:
    def test_eager_runs_it_at_once_and_raises_its_failure(self, sent):
        with eager(scheduler):
            assert tasks.echo.enqueue(1).return_value == [[1], {}]
            assert [name for name, *_ in sent] == ["task_enqueued", "task_started", "task_finished"]
            tasks.seen[:] = ["not the first"]
            with pytest.raises(OSError, match="1"):
                tasks.flaky.enqueue(1)

    def test_run_calls_goes_by_priority_and_run_after(self):
        soon = timezone.now() + timedelta(hours=1)
        with recording(scheduler):
            results = [tasks.echo.using(priority=each).enqueue() for each in (0, -5.0, 9)]
            later = tasks.echo.using(run_after=soon).enqueue()
            assert run_calls(scheduler) == 3
            by_start = sorted(map(finished, results), key=lambda each: each.started_at)
            assert [each.task.priority for each in by_start] == [9, 0, -5]
            assert backend.get_result(later.id).task == later.task
            assert run_calls(scheduler, until=soon) == 1

    def test_a_queue_that_no_process_runs_is_one_warning(self, caplog):
        for _ in range(2):
            calls().unschedule(tasks.echo.enqueue().id, None)
        assert caplog.text.count("no live process runs it") == 1

    def test_each_queue_is_a_tagged_task_in_the_projects_database(self):
        assert {each.name: set(each.tags) for each in scheduler.status()} == {
            "tasks.default": {"default"},
            "tasks.mail": {"mail"},
            "tasks.any.default": {"default"},
        }
        assert str(supervisor_of(scheduler).settings.store).endswith("site.db")
        assert [
            each for each in dir(backend) if "supports_" in each and not getattr(backend, each)
        ] == []
        call_command("check", fail_level="WARNING")


@pytest.fixture(scope="module")
def running():
    with scheduler:
        yield


class Size(models.TextChoices):
    LARGE = "L"


@pytest.mark.usefixtures("running")
class TestWhileItRuns:
    @pytest.mark.parametrize(
        ("task", "args", "kwargs"),
        [
            (
                tasks.echo,
                (1, (2.5, None), b"bytes", "é\0\ud800"),
                {"key": {"$date": True}, "at": []},
            ),
            (tasks.echo, ({1: math.nan, None: {"$pairs": -math.inf}},), {}),
            (tasks.describe, (), {"word": "a"}),
            (tasks.describe.using(priority=-100, queue_name="mail"), (), {}),
            (tasks.describe, (1, 2, 3), {}),
            (tasks.coroutine, (1,), {}),
            (tasks.fail, (), {}),
            (tasks.leave, (), {}),
            (tasks.return_a_set, (), {}),
            (tasks.Reports.static, (), {}),
            (tasks.of_another_backend, (), {}),
        ],
    )
    def test_it_agrees_with_the_immediate_backend(self, sent, task, args, kwargs):
        expected = task.using(backend="immediate").enqueue(*args, **kwargs)
        expected_signals, sent[:] = sent.copy(), []
        with transaction.atomic():  # Or it might start before the first signal.
            result = task.using(backend="default").enqueue(*args, **kwargs)
        enqueued_at = result.enqueued_at
        assert (facts(finished(result)), sent) == (facts(expected), expected_signals)
        assert type(result) is type(expected) and result.enqueued_at == enqueued_at
        assert facts(result.task.get_result(result.id)) == facts(expected)

    @pytest.mark.parametrize("value", [uuid4(), datetime.now(UTC), {1}, b"\xff"])
    def test_it_refuses_the_same_arguments(self, sent, value):
        with pytest.raises((TypeError, ValueError)) as expected:
            tasks.echo.using(backend="immediate").enqueue(value)
        with pytest.raises(expected.type, match=re.escape(str(expected.value))):
            tasks.echo.enqueue(value)
        assert sent == []

    def test_a_member_of_choices_arrives_as_its_value(self):
        assert finished(tasks.echo.enqueue(Size.LARGE)).return_value == [["L"], {}]

    @pytest.mark.parametrize(("failures", "status"), [(2, "SUCCESSFUL"), (9, "FAILED")])
    def test_each_attempt_is_in_the_result_and_it_finishes_once(self, sent, failures, status):
        tasks.seen.clear()
        with transaction.atomic():
            result = tasks.flaky.enqueue(failures)
        assert (finished(result).status, result.attempts) == (status, 3)
        assert tasks.seen == [(1, 0), (1, 0), (2, 1), (3, 2)]
        numbers = [each.traceback.split()[-1] for each in result.errors]
        assert numbers == ["1", "2", "3"][:failures]
        assert result.started_at < result.last_attempted_at <= result.finished_at
        assert [name for name, *_ in sent].count("task_finished") == 1

    def test_a_failed_one_that_is_run_again_keeps_its_attempts_but_not_every_traceback(self):
        result = finished(tasks.fail.enqueue())
        for attempts in range(2, 14):
            calls().run_now(result.id)
            eventually(lambda n=attempts: len(backend.get_result(result.id).errors) == n)
        result.refresh()
        assert ["Traceback" in each.traceback for each in result.errors] == [False] * 3 + [
            True
        ] * 10
        assert {each.exception_class for each in result.errors} == {tasks.Refused}

    @pytest.mark.skipif(not hasattr(tasks, "limited"), reason="Django 6.0 passes no keywords on")
    def test_a_function_has_its_own_retry_and_time_limit(self):
        result = finished(tasks.limited.using(priority=1).enqueue())
        assert [each.exception_class.__name__ for each in result.errors] == ["JobTimeoutError"] * 2
        with pytest.raises(ValueError, match="retry must be a Retry"):
            package.task(retry=3)(tasks.plain)

    @pytest.mark.parametrize("delay", [0, 3600])
    def test_a_cancelled_one_has_failed(self, delay):
        result = tasks.wait.using(run_after=timezone.now() + timedelta(seconds=delay)).enqueue()
        eventually(lambda: delay or backend.get_result(result.id).status == "RUNNING")
        calls().cancel(result.id)
        names = [each.exception_class.__name__ for each in finished(result).errors]
        assert (result.status, names, result.attempts) == (
            "FAILED",
            ["JobCancelled"],
            int(not delay),
        )

    @pytest.mark.parametrize("blocks", [["atomic"], ["bulk"], ["atomic", "bulk"]])
    def test_a_result_is_there_inside_its_block_and_gone_with_it(self, blocks):
        with pytest.raises(KeyError), ExitStack() as stack:
            for each in blocks:
                stack.enter_context(transaction.atomic() if each == "atomic" else scheduler.bulk())
            result = tasks.describe.enqueue(word=1)
            assert facts(tasks.describe.get_result(result.id)) == facts(result)
            raise KeyError
        with pytest.raises(errors.TaskResultDoesNotExist):
            result.refresh()

    def test_a_result_is_there_before_a_commit_by_hand(self):
        transaction.set_autocommit(False)
        try:
            (result := tasks.echo.enqueue()).refresh(), transaction.commit()
        finally:
            transaction.set_autocommit(True)
        assert finished(result).status == "SUCCESSFUL"

    def test_propagate_checkpoints_and_current_run_apply(self):
        tenant.set("acme")
        assert finished(tasks.as_a_run.enqueue()).return_value == ["tasks.default", 5, "acme"]

    def test_the_async_methods_work(self):
        async def main():
            result = await tasks.coroutine.aenqueue(1)
            while not result.is_finished:
                await result.arefresh()
            return (await tasks.coroutine.aget_result(result.id)).return_value

        assert asyncio.run(main()) == 2

    def test_without_use_tz_times_are_naive(self):
        with override_settings(USE_TZ=False):
            result = finished(tasks.echo.using(run_after=timezone.now()).enqueue())
            assert abs(result.finished_at - result.enqueued_at) < timedelta(minutes=1)

    def test_queues_that_are_not_named_share_the_default_one(self):
        result = finished(tasks.describe.using(backend="any", queue_name="x" * 99).enqueue())
        assert (result.return_value[4], result.backend) == ("x" * 99, "any")
        assert calls("tasks.any.default").reader.get(result.id).state == "succeeded"

    def test_a_result_outlasts_its_queue(self):
        result = finished(tasks.echo.using(queue_name="mail").enqueue())
        narrower = TaskBackend("default", {"QUEUES": ["default"]})
        assert narrower.get_result(result.id).task.queue_name == "mail"
        with pytest.raises(InvalidTask, match=r"Add it to TASKS\['default'\]\['QUEUES'\]"):
            narrower.validate_task(result.task)

    def test_ids_are_random_and_a_wrong_one_finds_nothing(self):
        with scheduler.bulk():
            ids = [tasks.echo.enqueue().id for _ in range(50)]
        assert len({each[:4] for each in ids}) > 45 and max(map(len, ids)) < 64
        for wrong in ("", "x", ids[0][1:], ids[0].swapcase(), ids[0] + "\0", ids[0] + "x", None):
            with pytest.raises(errors.TaskResultDoesNotExist):
                backend.get_result(wrong)
        with pytest.raises(errors.TaskResultMismatch):
            tasks.fail.get_result(ids[0])

    @pytest.mark.parametrize(
        "path",
        [
            "os.system",
            "outside.work",
            "shop.tasks.plain",
            "shop.tasks.os.system",
            "shop.__main__.x",
            "shop.gone.x",
            ".x",
            "",
        ],
    )
    def test_a_stored_path_imports_and_runs_only_a_declared_task(self, path):
        stored = calls().reader.get(finished(tasks.echo.enqueue("touch ran")).id).kwargs
        key = f"{uuid4().hex[:22]}-default"
        calls().enqueue((), stored, {"key": key, "headers": {"$function": path}})
        soon = timezone.now() + timedelta(seconds=50)
        eventually(lambda: (calls().reader.get(key).next_run_at or soon) > soon)
        assert calls().reader.get(key).attempts == 0 and not {"ran", "imported"} & {*os.listdir()}
        with pytest.raises(errors.TaskResultDoesNotExist):
            backend.get_result(key)
        calls().unschedule(key, None)

    def test_enqueue_refuses_what_a_worker_could_not_find(self):
        import outside

        Path("imported").unlink()
        for task, remedy in [
            (tasks.anonymous, "Declare it with def"),
            (outside.work, "add 'outside' to the list \"packages\""),
            (package.task(tasks.plain), "at the top level of shop.tasks"),
        ]:
            with pytest.raises(InvalidTask, match=remedy):
                task.enqueue()

    def test_the_log_the_commands_and_the_page_name_the_function(self, caplog, capsys):
        from django.test import RequestFactory

        from katalyst_threads.django import dashboard_urls

        caplog.set_level(logging.INFO)
        result = finished(tasks.fail.enqueue())
        assert f"Call '{result.id}' (shop.tasks.fail) of job" in caplog.text
        for command in ("calls", "history"):
            eventually(
                lambda e=command: "shop.tasks.fail" in call_command("scheduler", e, "tasks.default")
            )
        view = dashboard_urls(authorize=lambda request: True)[0].callback
        page = view(RequestFactory().get("/"), route="/").content.decode()
        opened = {"open": re.findall(r"open=(job-\w+)", page)}
        assert b"shop.tasks.fail" in view(RequestFactory().get("/", opened), route="/").content

    def test_the_page_and_the_commands_name_the_function_of_a_call_that_has_not_run(self):
        from django.test import RequestFactory

        from katalyst_threads.django import dashboard_urls

        result = tasks.where.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
        view = dashboard_urls(authorize=lambda request: True)[0].callback
        page = view(RequestFactory().get("/"), route="/").content.decode()
        opened = {"open": re.findall(r"open=(job-\w+)", page)}
        assert b"shop.tasks.where" in view(RequestFactory().get("/", opened), route="/").content
        assert "shop.tasks.where" in call_command("scheduler", "calls", "tasks.default")
        calls().unschedule(result.id, None)

    @pytest.mark.skipif(not hasattr(tasks.echo, "_reconstruct"), reason="only 6.1 pickles tasks")
    def test_a_task_can_be_pickled(self):
        assert pickle.loads(pickle.dumps(tasks.limited)) == tasks.limited
