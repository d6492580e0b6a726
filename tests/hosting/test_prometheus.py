import sqlite3

from katalyst_threads import cron, fixed_rate
from support import START, Body, boom, needs, nothing

client = needs("prometheus_client")


def scrape(scheduler):
    from prometheus_client.parser import text_string_to_metric_families

    from katalyst_threads.prometheus import SchedulerCollector

    registry = client.CollectorRegistry()
    registry.register(SchedulerCollector(scheduler))
    families = text_string_to_metric_families(client.generate_latest(registry).decode())
    return {
        (each.name, *each.labels.values()): each.value
        for family in families
        for each in family.samples
    }


def test_metrics_read_back_with_the_clients_own_parser(start, clock):
    name = 'a "b" {c} \\n <d>,e=f'
    scheduler = start(
        fixed_rate(name, 10, Body(clock, 1, OSError(), 9, 9), max_execution_time=5),
        cron("idle", "0 0 2 * * ?", nothing),
    )
    clock.advance(32)
    samples = scrape(scheduler)
    assert {
        key[0].removeprefix("katalyst_job_"): value
        for key, value in samples.items()
        if key[1:] == (name,)
    } == {
        "runs_total": 3,
        "successes_total": 1,
        "failures_total": 1,
        "timeouts_total": 1,
        "failed_attempts_total": 2,
        "skipped_total": 0,
        "consecutive_failures": 2,
        "running_seconds": 2,
        "last_duration_seconds": 5,
        "next_run_timestamp_seconds": START.timestamp() + 40,
        "last_success_timestamp_seconds": START.timestamp() + 1,
        "stale": 0,
    }
    assert [
        key[1:] for key, value in samples.items() if key[0] == "katalyst_job_state" and value
    ] == [(name, "running"), ("idle", "waiting")]
    assert ("katalyst_job_last_duration_seconds", "idle") not in samples
    assert samples["katalyst_scheduler_healthy",] == 1
    scheduler.stop()
    assert scrape(scheduler)["katalyst_scheduler_healthy",] == 0


def test_a_scheduler_that_is_not_running_reports_calls_and_live_processes(make, clock, tmp_path):
    web, *workers = (make(store=f"sqlite:///{tmp_path}/jobs.db") for _ in range(3))
    task, *_ = [each.task("mail")(boom) for each in (web, *workers)]
    for after in (0, 600, 600):
        task.schedule(after=after)
    for each in workers:
        each.start()
    clock.advance(2)
    samples = scrape(web)
    assert samples["katalyst_job_waiting_calls", "mail"] == 2
    assert samples["katalyst_job_failed_calls", "mail"] == 1
    assert samples["katalyst_scheduler_processes",] == 2
    workers[0].close()
    assert scrape(web)["katalyst_scheduler_processes",] == 1


def test_what_could_not_be_read_is_stale_or_absent(make, tmp_path):
    store = f"sqlite:///{tmp_path}/missing/jobs.db"
    samples = scrape(make(fixed_rate("job", 10, nothing), store=store))
    assert samples["katalyst_job_stale", "job"] == 1
    assert ("katalyst_scheduler_processes",) not in samples


def test_scrapes_share_a_connection(make, tmp_path, monkeypatch):
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: opened.append(a) or connect(*a, **k))
    scheduler = make(fixed_rate("job", 10, nothing), store=f"sqlite:///{tmp_path}/jobs.db")
    scrape(scheduler)
    assert opened
    opened.clear()
    scrape(scheduler)
    assert not opened
