import pytest

from katalyst_threads import (
    Application,
    JobHandle,
    Scheduler,
    SchedulerConfigurationError,
    SchedulerInvocationError,
    SchedulerServiceNotAvailableError,
    SchedulerStateError,
    Service,
    fixed_rate,
    one_time,
    sleep,
)
from support import boom


class Journal(list):
    def close(self):
        self.append("journal closed")


class Database:
    def __init__(self, journal: Journal):
        self.journal = journal

    def close(self):
        self.journal.append("database closed")


class Writer(Service):
    def __init__(self, database: Database):
        self.journal = database.journal
        self.scheduler = self.require_scheduler()

    def jobs(self, period: float = 10) -> JobHandle:
        return self.scheduler.jobs(fixed_rate("write", period, self.write))

    def write(self):
        try:
            sleep(5)
        finally:
            self.journal.append("last write")

    def close(self):
        self.journal.append("writer closed")


@pytest.fixture
def journal():
    return Journal()


@pytest.fixture
def app(make):
    app = Application()
    scheduler = make()
    assert app.enable_scheduler(scheduler) is app.enable_scheduler() is scheduler
    yield app
    app.close()


def test_close_drains_first_then_closes_in_reverse_once(app, journal, clock):
    app.register(journal, Database, Writer)
    with app:
        app.start()
        clock.advance(1)
    app.close()
    assert journal == ["last write", "writer closed", "database closed", "journal closed"]
    assert [(each.service, each.method) for each in app.report.registrations] == [
        ("Writer", "jobs")
    ]


def test_a_close_that_raises_does_not_stop_the_rest(app, journal, logs):
    class Broken:
        close = staticmethod(boom)

    app.register(journal, Broken)
    app.start().close()
    assert journal == ["journal closed"] and "Broken.close failed" in logs.at("ERROR")[0]


def test_after_failures_no_job_has_run_and_everything_is_closed(app, journal, logs):
    class Failing(Service):
        def first(self) -> JobHandle:
            return self.require_scheduler().jobs(boom())

        def second(self, missing: int) -> JobHandle:
            return self.require_scheduler().jobs()

    app.register(journal, Failing, Database, Writer)
    with pytest.raises(
        SchedulerInvocationError, match="Failing.first.*Failing.second.*'missing'"
    ) as caught:
        app.start()
    assert isinstance(caught.value.__cause__, ValueError)
    assert journal == ["writer closed", "database closed", "journal closed"]
    assert (len(app.report.registrations), len(app.report.failures), len(logs.at("ERROR"))) == (
        1,
        2,
        2,
    )


@pytest.mark.parametrize(
    ("things", "message"),
    [
        ([Writer], "'database' of Writer cannot be supplied: nothing registered is a Database"),
        ([Writer, Database], "'database' of Writer needs Database, which is not built yet"),
        ([Journal(), Database], "'journal' of Database matches Journal and Journal"),
    ],
)
def test_a_constructor_that_cannot_be_supplied_is_named(app, journal, things, message):
    app.register(journal, *things)
    with pytest.raises(SchedulerConfigurationError, match=message):
        app.start()
    assert journal == ["journal closed"]


def test_a_class_that_forgot_to_be_a_service_is_warned_of(app, journal, logs):
    class Forgetful:
        def jobs(self, scheduler: Scheduler) -> JobHandle:
            return scheduler.jobs()

    app.register(journal, Database, Forgetful)
    app.start()
    assert logs.at("WARNING") == [
        "Forgetful declares jobs that will never run: have it inherit from Service"
    ]


def test_what_resolve_gives_is_not_closed(make, journal):
    app = Application(resolve={Journal: journal}.__getitem__)
    app.register(Database)
    app.start().close()
    assert journal == ["database closed"]


def test_without_enable_scheduler(journal):
    app = Application()
    app.register(journal, Database, Writer)
    with pytest.raises(SchedulerServiceNotAvailableError, match="enable_scheduler"):
        app.start()


def test_a_registered_instance_has_the_scheduler(app):
    service = Service()
    app.register(service)
    assert service.require_scheduler() is app.enable_scheduler()


def test_in_a_job_close_only_signals(journal):
    app = Application()
    app.register(journal)
    app.enable_scheduler().jobs(
        fixed_rate("job", 1, lambda: (app.close(), journal.append("still open")))
    )
    app.run()
    assert journal == ["still open", "journal closed"]


def test_too_late(app):
    app.enable_scheduler().jobs(one_time("job", boom, initial_delay=1))
    with app, pytest.raises(SchedulerStateError, match="before start"):
        app.register(Journal)
    with pytest.raises(SchedulerStateError, match="closed"):
        app.start()
