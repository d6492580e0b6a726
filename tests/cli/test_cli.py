import json
import signal

import pytest

from katalyst_threads import __version__
from katalyst_threads._cli import main
from support.processes import lines, write

JOBS = """
from katalyst_threads import *

def note():
    with open("notes", "a") as file:
        print(current_run().name, current_run().count, file=file)

scheduler = Scheduler(
    [
        cron("nightly", "0 0 2 * * ?", note, time_zone="Asia/Tokyo"),
        fixed_rate("beat", 0.01, note),
        cron("broken", "0 0 0 1 1 ?", lambda: 1 / 0),
    ],
    store=STORE,
)
"""
APPLICATION = """
from katalyst_threads import *

class Greeter(Service):
    def jobs(self) -> JobHandle:
        return self.require_scheduler().jobs(fixed_rate("greet", 100, lambda: print("hello")))

    def close(self):
        print("closed")

app = Application()
scheduler = app.enable_scheduler()
app.register(Greeter)
"""


@pytest.fixture
def cli(spawn, tmp_path):
    write(tmp_path / "my_jobs.py", JOBS.replace("STORE", "None"))
    write(tmp_path / "shared.py", JOBS.replace("STORE", "'sqlite:///jobs.db'"))
    write(tmp_path / "application.py", APPLICATION)
    return lambda *arguments: spawn("-m", "katalyst_threads", *arguments)


@pytest.fixture
def notes(tmp_path):
    return lambda: lines(tmp_path / "notes")


@pytest.mark.parametrize("target", ["my_jobs:scheduler", "my_jobs.py", "./my_jobs.py:scheduler"])
def test_run_until_a_signal(cli, notes, target):
    process = cli("run", target)
    process.until(notes)
    process.send(signal.SIGINT)
    assert "Scheduler stopped" in process.finish()


def test_run_an_application_for_a_time(cli):
    output = cli("run", "application.py", "--for", "1").finish()
    assert output.index("hello") < output.index("closed")


def test_list_runs_nothing_even_if_the_target_starts_itself(cli, notes, tmp_path):
    write(tmp_path / "eager.py", JOBS.replace("STORE", "None") + "scheduler.start()")
    header, nightly, *_ = cli("list", "eager.py").finish().splitlines()
    assert header.split()[:2] == ["JOB", "SCHEDULE"] and "02:00:00 JST (in " in nightly
    assert nightly.index("At 02:00 every day") == header.index("IN WORDS")
    jobs = json.loads(cli("list", "eager.py", "--json").finish())
    assert [(job["name"], job["state"], job["history"]) for job in jobs][1] == (
        "beat",
        "pending",
        [],
    )
    assert notes() == []


def test_list_and_trigger_open_and_close_an_application(cli):
    listed = cli("list", "application:app").finish()
    assert "greet" in listed and "closed" in listed and "hello" not in listed
    assert cli("trigger", "application:app", "greet").finish().count("hello") == 1


def test_trigger_runs_one_job_once(cli, notes):
    assert '"beat": success' in cli("trigger", "my_jobs.py", "beat").finish()
    assert notes() == ["beat 1"]
    assert "ZeroDivisionError" in cli("trigger", "my_jobs.py", "broken").finish(status=1)


def test_trigger_is_recorded_in_the_store(cli, notes):
    for _ in range(2):
        cli("trigger", "shared.py", "nightly").finish()
    assert notes() == ["nightly 1", "nightly 2"]
    assert "success, " in cli("list", "shared.py").finish()


def test_trigger_fails_at_once_while_the_store_is_unavailable(cli, notes, tmp_path):
    write(tmp_path / "away.py", JOBS.replace("STORE", "'sqlite:///missing/jobs.db'"))
    assert "is unavailable" in cli("trigger", "away.py", "beat").finish(status=1)
    assert notes() == []


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ([], "required"),
        (["run", "missing.py"], "no file 'missing.py'"),
        (["run", "missing:app"], "no module 'missing'"),
        (["run", "some/folder"], "file.py[:attribute]"),
        (["run", "my_jobs:app"], "Write my_jobs:scheduler"),
        (["run", "my_jobs:note"], "is a function"),
        (["run", "json"], "holds no scheduler"),
        (["run", "my_jobs.py", "--for", "-1"], "zero or more"),
        (["trigger", "my_jobs.py", "nighly"], "Did you mean 'nightly'"),
        (["list", "unguarded.py"], "if __name__"),
        (["cron", "0 2 * * *"], "'0 0 2 * * ?'. --dialect crontab takes"),
        (["cron", "0", "0", "2"], "in quotes"),
        (["cron", "0 0 2 * * ?", "--zone", "Madrid"], "Europe/Madrid"),
        (["cron", "0 0 2 * * ?", "--after", "tomorrow"], "2027-03-26"),
        (["cron", "0 0 2 * * ?", "--count", "0"], "1 to 10,000"),
    ],
)
def test_misuse_gets_one_line_and_exit_2(cli, tmp_path, arguments, remedy):
    write(tmp_path / "unguarded.py", JOBS.replace("STORE", "None") + "scheduler.run()")
    (line,) = cli(*arguments).finish(status=2).splitlines()
    assert remedy in line


@pytest.mark.parametrize(
    ("expression", "dialect", "after", "mark"),
    [
        ("0 30 2 * * ?", "katalyst", "2027-03-26", "03:00:00 CEST  +02:00  2027-03-28 01:00:00  23 h 30 min  moved from 02:30"),
        ("0 */20 2 * * ?", "katalyst", "2027-03-28", "dropped: 02:20, 02:40"),
        ("0 0 * * * ?", "katalyst", "2027-03-28", "03:00; dropped: 02:00"),
        ("*/10 2 * * *", "crontab", "2027-03-28", "forward from 02:00 to 03:00; dropped: 6 runs, 02:00 to 02:50"),
        ("0 */30 * * * ?", "katalyst", "2027-10-31 01:45", "back from 03:00 to 02:00; it does not run in the second pass"),
        ("*/30 * * * *", "crontab", "2027-10-31T01:45+02:00", "it runs in both passes"),
        ("0 9 * * 0", "apscheduler", "2027-01-01", "Madrid)\nAt 09:00 on Mondays\n"),
        ("day=last fri minute=30", "apscheduler", "2027-01-01", "1  Fri 2027-01-29 00:30:00"),
        ("0 0 9 ? * 2 2027", "quartz", "2027-12-15", "no more runs"),
        ("0 0 9 ? * 2", "katalyst", "2027-01-01", "other days there: MON"),
        ("0 0 9 ? * 2", "quartz", "2027-01-01", "other days there: MON"),
    ],
)  # fmt: skip
def test_the_preview_marks_what_the_clocks_do(capsys, expression, dialect, after, mark):
    assert (
        main(
            ["cron", expression, "--dialect", dialect, "--zone", "Europe/Madrid", "--after", after]
        )
        == 0
    )
    assert capsys.readouterr().out.count(mark) == 1


def test_the_preview_shows_as_many_runs_as_count_asks(capsys):
    main(["cron", "0 0 2 * * ?", "--zone", "UTC", "--after", "2027-01-01", "--count", "3"])
    rows = capsys.readouterr().out.splitlines()[4:]
    assert [row.split()[2] for row in rows] == ["2027-01-01", "2027-01-02", "2027-01-03"]


def test_version_prints_the_packages_version(cli):
    assert cli("--version").finish().split() == ["katalyst-threads", __version__]
