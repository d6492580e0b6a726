import functools
from typing import TYPE_CHECKING, Annotated, Protocol

import attrs
import pytest

import katalyst_threads
from katalyst_threads import (
    JobHandle,
    Scheduler,
    SchedulerDiscoveryError,
    SchedulerInvocationError,
    SchedulerServiceNotAvailableError,
    Service,
    discover,
    one_time,
)
from support import boom, nothing

if TYPE_CHECKING:
    from decimal import Decimal


def job(name="job"):
    return one_time(name, nothing)


@pytest.fixture
def classify(make):
    """Run discovery. Return the called methods' names, and each rejected one with its reason."""

    def classify(service, **options):
        scheduler = make()
        report = discover(scheduler, service, **options)
        assert len(scheduler.status()) >= len(report.registrations)
        return [each.method for each in report.registrations], {
            each.method: each.reason for each in report.rejections
        }

    return classify


class Base(Service):
    def jobs(self) -> JobHandle:
        return self.require_scheduler().jobs(job("base"))


def test_inherited_methods_count(classify):
    class Child(Base):
        def more(self) -> JobHandle:
            return self.require_scheduler().jobs(job())

    assert classify(Child()) == (["jobs", "more"], {})


def test_only_the_override_is_called(make):
    class Child(Base):
        def jobs(self) -> JobHandle:
            return self.require_scheduler().jobs(job("child"))

    scheduler = make()
    discover(scheduler, Child())
    assert [each.name for each in scheduler.status()] == ["child"]


def test_an_override_reaches_through_super_or_its_base(classify):
    class Implicit(Base):
        def jobs(self) -> JobHandle:
            return super().jobs()

    class Explicit(Base):
        def jobs(self) -> JobHandle:
            return Base.jobs(self)

    assert classify(Implicit()) == classify(Explicit()) == (["jobs"], {})


def test_the_services_own_jobs_is_not_the_schedulers(classify):
    class RegistersNothing(Service):
        def jobs(self) -> JobHandle:
            boom()

    class Child(RegistersNothing):
        def jobs(self) -> JobHandle:
            return super().jobs()

        def again(self) -> JobHandle:
            return self.jobs()

    called, rejected = classify(Child())
    assert (called, list(rejected)) == ([], ["jobs", "again"])


def test_a_scheduler_under_any_name_is_recognised(make):
    class StoresIt(Service):
        def __init__(self, runner):
            self.runner = runner

        def jobs(self) -> JobHandle:
            return self.runner.jobs(job("kept"))

    class TakesIt(Service):
        def jobs(self, runner: Scheduler) -> JobHandle:
            return runner.jobs(job("asked"))

    scheduler = make()
    assert len(discover(scheduler, StoresIt(scheduler), TakesIt()).registrations) == 2


def test_each_sign_of_a_scheduler_is_enough_alone(make):
    scheduler = make()

    def lookup():
        return scheduler

    class BuildsAJob(Service):
        def jobs(self) -> JobHandle:
            return lookup().jobs(one_time("built", nothing))

    class NamesAVariable(Service):
        def jobs(self) -> JobHandle:
            sched = lookup()
            return sched.jobs(job("named"))

    class NoSign(Service):
        def jobs(self) -> JobHandle:
            return lookup().jobs(job("missed"))

    report = discover(scheduler, BuildsAJob(), NamesAVariable(), NoSign())
    assert [each.service for each in report.registrations] == ["BuildsAJob", "NamesAVariable"]
    assert [each.service for each in report.rejections] == ["NoSign"]


def with_wraps(method):
    @functools.wraps(method)
    def wrapper(*arguments, **options):
        return method(*arguments, **options)

    return wrapper


def without_wraps(method):
    return lambda *arguments, **options: method(*arguments, **options)


@pytest.mark.parametrize(
    "decorator",
    [with_wraps, without_wraps, functools.cache, lambda method: with_wraps(without_wraps(method))],
)
def test_decorated_methods_count(classify, decorator):
    class Decorated(Service):
        @decorator
        def declare(self, scheduler: Scheduler) -> JobHandle:
            return scheduler.jobs(job())

    assert classify(Decorated()) == (["declare"], {})


def test_async_static_and_class_methods_and_nested_functions_count(classify):
    class Varied(Service):
        async def later(self) -> JobHandle:
            return self.require_scheduler().jobs(job("a"))

        @staticmethod
        def static(scheduler: Scheduler) -> JobHandle:
            return scheduler.jobs(job("b"))

        @classmethod
        def of_class(cls, scheduler: Scheduler) -> JobHandle:
            return scheduler.jobs(job("c"))

        def nested(self) -> JobHandle:
            def inner():
                return (lambda: self.require_scheduler().jobs(job("d")))()

            return inner()

    assert classify(Varied()) == (["later", "static", "of_class", "nested"], {})


def test_three_calls_deep_is_accepted_and_four_rejected(classify):
    class Deep(Service):
        def three(self) -> JobHandle:
            return self._a()

        def four(self) -> JobHandle:
            return self._extra()

        def _extra(self):
            return self._a()

        def _a(self) -> JobHandle:
            return self.__b()

        def __b(self):
            return self.c()

        def c(self):
            return self.require_scheduler().jobs(job())

    assert classify(Deep()) == (
        ["three"],
        {"four": "it does not reach .jobs(...) within 3 calls, but after 4"},
    )


def test_rejections_are_logged_never_called_and_do_not_stop_start_up(classify, logs):
    class Mistaken(Base):
        def cycle(self) -> JobHandle:
            return self._round()

        def _round(self):
            return self.cycle()

        def _private(self) -> JobHandle:
            return self.require_scheduler().jobs(boom())

        def unannotated(self):
            return self.require_scheduler().jobs(boom())

        def unrelated(self) -> int:
            return 1

    called, rejected = classify(Mistaken())
    assert called == ["jobs"]
    assert {name: reason.split(";")[0] for name, reason in rejected.items()} == {
        "cycle": "it does not reach .jobs(...)",
        "_private": "it is private",
        "unannotated": "it registers jobs but lacks the annotation",
    }
    assert logs.at("WARNING") == [
        f"Mistaken.{name} is rejected, and never called: {reason}"
        for name, reason in rejected.items()
    ]
    assert logs.at("INFO") == [
        "Scheduler initialization completed: 1 registration(s), 3 rejection(s), 0 failure(s)"
    ]


def test_string_annotations_even_beside_one_that_cannot_be_resolved(classify):
    class Quoted(Service):
        def plain(self, scheduler: "Scheduler", price: "Decimal | None" = None) -> "JobHandle":
            return scheduler.jobs(job("a"))

        def dotted(self) -> "katalyst_threads.JobHandle":
            return self.require_scheduler().jobs(job("b"))

    assert classify(Quoted()) == (["plain", "dotted"], {})


def test_no_source_file_and_no_import_of_jobhandle_is_needed(classify):
    scope = {"Service": Service, "job": job}
    source = "class Typed(Service):\n def jobs(self) -> JobHandle: return self.require_scheduler().jobs(job())"
    exec(f"from __future__ import annotations\n{source}", scope)
    assert classify(scope["Typed"]()) == (["jobs"], {})


def test_no_property_is_evaluated(classify):
    class Lazy(Base):
        @property
        def handle(self) -> JobHandle:
            boom()

        @functools.cached_property
        def cached(self) -> JobHandle:
            boom()

    assert classify(Lazy()) == (["jobs"], {})


def test_a_frozen_service(classify):
    @attrs.frozen
    class Frozen(Base):
        size: int = 1

    assert classify(Frozen()) == (["jobs"], {})


def test_parameters_come_from_services_then_resolve_then_defaults(make):
    class Port(Protocol):
        pass

    class Adapter(Service, Port):
        pass

    class WithParameters(Service):
        def jobs(
            self,
            port: "Port",
            /,
            url: Annotated[str, "dsn"],
            *,
            maybe: Adapter | None = None,
            period: float = 10,
        ) -> JobHandle:
            seen.extend([port, url, maybe, period])
            return self.require_scheduler().jobs(job())

    seen, adapter = [], Adapter()
    discover(
        make(), adapter, WithParameters(), resolve={str: "url", Adapter: "never asked"}.__getitem__
    )
    assert seen == [adapter, "url", adapter, 10]


def test_failures_are_all_tried_and_named_in_one_error(make):
    class Failing(Base):
        def raises(self) -> JobHandle:
            return self.require_scheduler().jobs(boom())

        def wants(self, price: "Decimal") -> JobHandle:
            return self.require_scheduler().jobs(job())

    with pytest.raises(
        SchedulerInvocationError,
        match=r"Failing.raises \(ValueError: boom\); Failing.wants .*'price'",
    ):
        discover(make(), Failing())


@pytest.mark.parametrize("thing", [Base, object(), None])
def test_what_cannot_be_inspected_is_refused(make, thing):
    scheduler = make()
    with pytest.raises(SchedulerDiscoveryError, match="not an instance of Service"):
        discover(scheduler, Base(), thing)
    assert scheduler.status() == ()


def test_a_lone_service_has_no_scheduler():
    with pytest.raises(SchedulerServiceNotAvailableError, match="Register it"):
        Base().require_scheduler()
