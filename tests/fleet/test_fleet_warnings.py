"""What only the processes together can notice: an emptied store, and schedules that differ."""

from katalyst_threads import cron, fixed_rate
from katalyst_threads._scheduler.scheduler import supervisor_of
from support import eventually, nothing
from support.cluster import link_of, name_of
from support.servers import on


def test_a_late_removal_of_a_process_that_has_returned_is_no_emptied_store(process, clock, logs):
    frozen, other = process().start(), process(poll=None)
    clock.advance(2)
    link_of(frozen).down = True
    clock.advance(40)
    link_of(frozen).down = False
    clock.advance(2)
    directory = supervisor_of(other).process().directory
    directory.remove([each.id for each in directory.read()])  # As it had decided before the return.
    clock.advance(5)
    assert "emptied" not in str([logs, frozen.health().warnings])


@on("redis", "postgres")
def test_a_store_that_is_emptied_under_a_process_is_an_error_and_a_warning(make, server, logs):
    worker, web = (
        make(fixed_rate("job", 3600, nothing), clock=None, store=server.store(poll=0.02))
        for _ in range(2)
    )
    worker.start(), eventually(web.processes)
    assert web.health().warnings == ()
    server.empty()
    for scheduler in (worker, web):
        eventually(lambda scheduler=scheduler: "was emptied" in str(scheduler.health().warnings))
    assert ["was emptied" in each for each in logs.at("ERROR")] == [True]


def test_it_is_noticed_after_an_outage_too_and_shows_for_an_hour(process, clock, logs):
    worker = process(fixed_rate("job", 3600, nothing)).start()
    clock.advance(1)
    link_of(worker).down = True
    clock.advance(100), process.server.sql("DELETE FROM katalyst_jobs")
    link_of(worker).down = False
    clock.advance(10)
    assert ["was emptied" in each for each in worker.health().warnings] == [True]
    clock.advance(3600)
    assert worker.health().warnings == ()


def test_a_process_that_others_took_for_dead_reports_no_emptying(process, clock, logs):
    cut_off, other = (process(fixed_rate("job", 5, nothing)).start() for _ in range(2))
    clock.advance(1)
    link_of(cut_off).down = True
    clock.advance(200)
    assert len(other.processes()) == 1
    link_of(cut_off).down = False
    clock.advance(10)
    assert len(other.processes()) == 2 and "emptied" not in str([logs, other.health().warnings])


def test_schedules_that_differ_for_longer_than_a_deploy_are_a_warning(process, clock):
    def jobs(minute):
        own = cron("own", f"0 {minute} 3 * * ?", nothing, per_process=True)
        return (
            cron("job", f"0 {minute} 3 * * ?", nothing),
            own,
            cron("same", "0 0 3 * * 1", nothing),
        )

    first, _, last = (process(*jobs(minute)).start() for minute in (7, 7, 41))
    clock.advance(14 * 60)
    assert first.health().warnings == ()
    clock.advance(2 * 60)
    (warning,) = process().health().warnings
    assert warning.startswith('Job "job" has different schedules, ')
    assert (
        "'cron 0 7 3 * * ? (UTC)' in host-" in warning
        and f"'cron 0 41 3 * * ? (UTC)' in {name_of(3)}" in warning
    )
    last.close(), clock.advance(1)
    assert first.health().warnings == ()
