from katalyst_threads import cron, fixed_rate
from support import START, Body, needs, nothing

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
        "skipped_total": 0,
        "consecutive_failures": 2,
        "running_seconds": 2,
        "last_duration_seconds": 5,
        "next_run_timestamp_seconds": START.timestamp() + 40,
        "last_success_timestamp_seconds": START.timestamp() + 1,
    }
    assert [
        key[1:] for key, value in samples.items() if key[0] == "katalyst_job_state" and value
    ] == [(name, "running"), ("idle", "waiting")]
    assert ("katalyst_job_last_duration_seconds", "idle") not in samples
    assert samples["katalyst_scheduler_healthy",] == 1
    scheduler.stop()
    assert scrape(scheduler)["katalyst_scheduler_healthy",] == 0
