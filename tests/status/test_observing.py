import gc
import logging
import sys
from datetime import timedelta

import attrs
import pytest
from loguru import logger

from katalyst_threads import (
    JobState,
    JobStatus,
    Outcome,
    RunRecord,
    cron,
    fixed_rate,
    one_time,
    sleep,
)
from support import START, Body, boom, eventually, nothing


def seconds(count):
    return timedelta(seconds=count)


class TestStatus:
    def test_before_start(self, make):
        (status,) = make(cron("nightly", "0 0 2 * * ?", nothing, tags="db")).status()
        expected = (
            "nightly",
            "cron 0 0 2 * * ? (UTC)",
            {"db"},
            "pending",
            START + timedelta(hours=2),
        )
        assert status == JobStatus(*expected, None, 0, 0, 0, 0, 0, 0, ())
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            status.runs = 1

    def test_every_state(self, start, clock):
        scheduler = start(
            fixed_rate("waiting", 10, nothing),
            fixed_rate("running", 10, Body(clock, 9)),
            fixed_rate("paused", 10, nothing),
            fixed_rate("cancelled", 10, nothing),
            one_time("completed", nothing),
        )
        scheduler.handle("paused").pause()
        scheduler.handle("cancelled").cancel()
        clock.advance(4)
        statuses = scheduler.status()
        assert all(each.state is JobState(each.name) for each in statuses)
        assert [each.running_for for each in statuses] == [None, seconds(4), None, None, None]
        assert [each.next_run_at for each in statuses] == [START + seconds(10)] * 2 + [None] * 3

    def test_counts_history_and_listeners(self, start, clock):
        heard = []
        body = Body(clock, 1, ValueError("bad\nrow"), 9)
        scheduler = start(
            fixed_rate("job", 10, body, max_execution_time=2), listeners=[heard.append]
        )
        clock.advance(25)
        (job,) = scheduler.status()
        assert (job.runs, job.successes, job.failures, job.timeouts, job.consecutive_failures) == (
            3,
            1,
            1,
            1,
            2,
        )
        due = START + seconds(10)
        assert job.history[1] == RunRecord(
            "job", 2, due, due, seconds(0), Outcome.FAILURE, "ValueError: bad row"
        )
        assert list(job.history) == heard
        clock.advance(275)
        assert [run.count for run in scheduler.status()[0].history] == list(range(12, 32))

    def test_any_error_becomes_bounded_text(self, start, clock):
        class Unprintable(Exception):
            __str__ = None

        body = Body(clock, ValueError("x" * 10**6), Unprintable(), OSError("\ud800"))
        scheduler = start(fixed_rate("job", 1, body))
        clock.advance(2)
        long, unprintable, unencodable = (run.error for run in scheduler.status()[0].history)
        assert (len(long), unprintable[:11], unencodable) == (
            500,
            "Unprintable",
            "OSError: \\ud800",
        )


class TestHealth:
    def test_it_is_ok_only_while_running(self, make):
        scheduler = make()
        assert "not running" in scheduler.health().problems[0]
        assert scheduler.start().health().ok
        scheduler.stop()
        assert not scheduler.health().ok

    def test_three_failures_in_a_row(self, start, clock):
        scheduler = start(fixed_rate("job", 1, Body(clock, *[OSError()] * 3)))
        problems = []
        for step in (1, 1, 1):
            clock.advance(step)
            problems.append(scheduler.health().problems)
        assert problems == [(), ('Job "job" has failed 3 times in a row.',), ()]

    def test_a_minute_overdue(self, start, clock):
        scheduler = start(fixed_rate("job", 10, Body(clock, 1000)))
        clock.advance(69)
        assert scheduler.health().ok
        clock.advance(1)
        assert scheduler.health().problems == (
            'Job "job" is 1 min overdue, behind a run of 1 min 10 s.',
        )
        scheduler.handle("job").pause()
        assert scheduler.health().ok

    def test_a_stuck_callback_counts_against_the_time_limit(self, start, clock):
        scheduler = start(
            fixed_rate("job", 10, nothing, max_execution_time=5, on_success=lambda *_: sleep(99))
        )
        clock.advance(8)
        assert scheduler.health().problems == (
            'Job "job" is still running 3 s past its time limit.',
        )

    def test_a_replacement_does_not_hide_a_stuck_run(self, start, gate):
        scheduler = start(one_time("job", gate, max_execution_time=0.001), clock=None)
        gate.reached()
        scheduler.jobs(one_time("job", nothing), replace=True)
        assert "past its time limit" in eventually(lambda: scheduler.health().problems)[0]

    def test_ended_by_on_error(self, start, clock):
        scheduler = start(fixed_rate("job", 1, boom, on_error=lambda *_: False))
        clock.advance(0)
        assert scheduler.health().problems == ('Job "job" was ended by on_error.',)


class TestLogging:
    def test_a_healthy_job_is_quiet_after_its_first_success(self, start, clock, logs):
        with start(fixed_rate("job", 1, nothing)):
            clock.advance(100)
        assert sorted(record["message"][:17] for record in logs) == [
            'Job "job" succeed',  # It may come before the start-up line.
            "Scheduler started",
            "Scheduler stopped",
        ]
        assert all(set(record["extra"]) == {"job", "run", "duration", "error"} for record in logs)

    def test_start_stop_and_the_first_success_are_info(self, start, clock, logs):
        with start(one_time("job", nothing)):
            clock.advance(0)
        assert [record["level"].name for record in logs] == ["INFO"] * 3

    def test_a_given_loguru_logger_is_used(self, start, clock, logs):
        start(one_time("job", boom), logger=logger.bind(app="shop"))
        clock.advance(0)
        assert [record["extra"].get("app") for record in logs] == ["shop"] * 2

    def test_no_sink_is_added_or_removed(self, script):
        output = script("""
            from loguru import logger

            sinks = repr(logger)
            from katalyst_threads import Scheduler, one_time

            Scheduler([one_time("job", lambda: 1 / 0)]).run()
            assert repr(logger) == sinks and "stderr" in sinks
        """).finish()
        assert output.count('Job "job" failed') == 1

    def test_later_successes_are_there_for_a_sink_that_asks(self, start, clock):
        runs = []
        logger.add(lambda message: runs.append(message.record["extra"]["run"]), level="TRACE")
        start(fixed_rate("job", 1, nothing))
        clock.advance(2)
        assert [run for run in runs if run] == [1, 2, 3]

    def test_a_traceback_is_text_without_locals(self, start, clock, logs):
        def body():
            password = "hunter" + str(2)
            raise ValueError(len(password))

        shown = []
        logger.add(shown.append, diagnose=True)
        start(one_time("job", body))
        clock.advance(0)
        (record,) = [each for each in logs if each["level"].name == "ERROR"]
        assert "Traceback" in record["message"] and record["exception"] is None
        assert record["extra"] == {"job": "job", "run": 1, "duration": 0, "error": "ValueError: 7"}
        assert "hunter2" not in "".join(shown)

    def test_repeats_of_a_failure_are_one_line_warnings(self, start, clock, logs):
        script = [OSError("row 1"), OSError("row 2"), KeyError(), 0, KeyError()]
        start(fixed_rate("job", 1, Body(clock, *script)))
        clock.advance(4)
        assert [each["level"].name for each in logs if each["extra"]["error"]] == [
            "ERROR",
            "WARNING",
            "ERROR",
            "ERROR",
        ]
        assert logs.at("WARNING") == ['Job "job" failed: OSError: row 2 (again)']

    @pytest.mark.parametrize("stdlib", [False, True])
    def test_users_text_stays_text(self, start, clock, logs, caplog, stdlib):
        text = '{0} {job} %s %(x)d <red>"'
        start(
            one_time(text, Body(clock, OSError(text))),
            logger=logging.getLogger("app") if stdlib else None,
        )
        clock.advance(0)
        (message,) = caplog.messages if stdlib else logs.at("ERROR")
        assert message.startswith(f'Job "{text}" failed: OSError: {text}')

    def test_a_stdlib_logger_gets_the_same_fields(self, start, clock, caplog):
        start(one_time("job", boom), logger=logging.getLogger("app"))
        clock.advance(0)
        (record,) = caplog.records
        assert (record.job, record.run, record.error) == ("job", 1, "ValueError: boom")


class TestMemory:
    """A leak of one object for each run or job would show here. The benchmark goes to a million."""

    @staticmethod
    def growth(work, logs):
        sizes = []
        for _ in range(2):
            work()
            logs.clear()
            gc.collect()
            sizes.append(sys.getallocatedblocks())
        return sizes[1] - sizes[0]

    def test_it_is_flat_over_runs(self, start, clock, logs):
        start(fixed_rate("good", 1, nothing, max_execution_time=1), fixed_rate("bad", 5, boom))
        assert self.growth(lambda: clock.advance(5000), logs) < 500

    def test_it_is_flat_over_short_lived_jobs(self, start, logs):
        scheduler, numbers = start(), iter(range(10_000, 99_999))

        def work():
            for _ in range(1500):
                scheduler.jobs(one_time(f"job-{next(numbers)}", nothing)).join()

        assert self.growth(work, logs) < 750
