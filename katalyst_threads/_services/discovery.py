"""Calling the job methods of services, and reporting on them."""

from collections.abc import Sequence

import attrs

from .._base.errors import SchedulerDiscoveryError, SchedulerInvocationError, show, summarize
from .._base.log import Log
from .._base.validation import check_callable
from .._scheduler.scheduler import Scheduler, supervisor_of
from .injection import Injector, Resolve, finish
from .methods import classify_methods
from .service import Service, connect


@attrs.frozen
class Finding:
    """What became of one method. `service` is its class's name."""

    service: str
    method: str
    reason: str


@attrs.frozen
class DiscoveryReport:
    """The methods that were called, those that were never called, and those that raised."""

    registrations: tuple[Finding, ...] = ()
    rejections: tuple[Finding, ...] = ()
    failures: tuple[Finding, ...] = ()


def discover(
    scheduler: Scheduler, *services: Service, resolve: Resolve | None = None
) -> DiscoveryReport:
    """Call each job method of the services, without an `Application`.

    Args:
        scheduler: Where the jobs are registered.
        *services: Instances of `Service`. They and the scheduler also supply the methods'
            parameters, by annotated type.
        resolve: Called with the type of a parameter that those do not supply. It raises
            `LookupError` if it has none, and then the parameter's default is used.

    Returns:
        The methods that were called, and those that were rejected.

    Raises:
        SchedulerDiscoveryError: If an argument is no scheduler or no service.
        SchedulerInvocationError: If any method raised. The others were still called.
    """
    if not isinstance(scheduler, Scheduler):
        raise SchedulerDiscoveryError(f"discover() takes a Scheduler first; got {show(scheduler)}.")
    if resolve is not None:
        check_callable(resolve, "resolve", "kind")
    for service in services:
        if not isinstance(service, Service):
            raise SchedulerDiscoveryError(
                f"{show(service)} is not an instance of Service. Pass an instance, not a class, "
                "and have its class inherit from Service."
            )
    things = list({id(thing): thing for thing in (*services, scheduler)}.values())
    for service in services:
        connect(service, lambda: scheduler)
    report, error = call_job_methods(Injector(things, resolve), supervisor_of(scheduler).log)
    if error:
        raise error
    return report


def call_job_methods(
    injector: Injector, log: Log
) -> tuple[DiscoveryReport, SchedulerInvocationError | None]:
    """Try every job method of the injector's services. Return the report and any error."""
    registrations, rejections, failures, causes = [], [], [], []
    for service in [thing for thing in injector.things if isinstance(thing, Service)]:
        owner = type(service).__name__
        for method, reason in classify_methods(service):
            if reason:
                rejections.append(Finding(owner, method.name, reason))
                log.emit(
                    "WARNING", "{}.{} is rejected, and never called: {}", owner, method.name, reason
                )
                continue
            try:
                finish(injector.call(getattr(service, method.name), method.declared(service)))
            except Exception as error:
                causes.append(error)
                failures.append(Finding(owner, method.name, summarize(error)))
                log.failure(f"{owner}.{method.name} failed", error)
            else:
                registrations.append(Finding(owner, method.name, "called"))
    log.emit(
        "INFO",
        "Scheduler initialization completed: {} registration(s), {} rejection(s), {} failure(s)",
        *map(len, (registrations, rejections, failures)),
    )
    report = DiscoveryReport(tuple(registrations), tuple(rejections), tuple(failures))
    return report, _invocation_error(failures, causes[0]) if failures else None


def _invocation_error(failures: Sequence[Finding], cause: Exception) -> SchedulerInvocationError:
    named = "; ".join(f"{each.service}.{each.method} ({each.reason})" for each in failures)
    error = SchedulerInvocationError(f"{len(failures)} job method(s) failed: {named}")
    error.__cause__ = cause
    return error
