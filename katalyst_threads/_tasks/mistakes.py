"""What to say when a task is used as it would be in another library, or does not do as it seems."""

from collections.abc import Collection, Hashable, Mapping
from enum import Enum
from inspect import Parameter

from .._base.errors import did_you_mean, look_up, show
from .._base.log import Log
from .._base.time import Micros, as_datetime
from .call_options import CallOptions, Timing
from .declaration import METHOD_ADVICE, TaskJob, is_method

_MOST_WARNINGS = 100
_AS_KEYWORDS = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_ON_THE_TASK = "It is an option of the task: use {} where you declare it."

# The words of Celery, huey, RQ, Dramatiq, django-q and Django's tasks.
_OPTIONS = {
    "countdown delay schedule_in": "Use after=, in seconds or as a timedelta.",
    "eta run_at run_after schedule_at": "Use at=.",
    "task_id job_id id": "Use key=.",
    "args kwargs": "Pass the function's arguments themselves, as in enqueue(1, name=2).",
    "timezone tz": "Use time_zone=.",
    "at_front": "Use priority=.",
    "expires ttl": _ON_THE_TASK.format("max_lateness="),
    "retry retries max_retries retry_delay": _ON_THE_TASK.format("retry=Retry(...)"),
    "timeout job_timeout time_limit soft_time_limit": _ON_THE_TASK.format("max_execution_time="),
    "queue queue_name": _ON_THE_TASK.format("tags="),
}
_METHODS = {
    "delay send defer delay_on_commit": "Use enqueue(...), which follows an open transaction.",
    "apply_async apply_async_on_commit send_with_options configure enqueue_in enqueue_at": (
        "Use using(after=..., at=..., key=...).enqueue(...)."
    ),
    "apply run call call_local func": "To run it here and now, call the task itself.",
    "s si signature": "There are no chains. Let one task's body enqueue the next.",
    "map starmap chunks": "Call enqueue(...) in a loop, inside `with scheduler.bulk():`.",
    "revoke revoke_by_id": "Use cancel(key), or unschedule(key) to let a run in progress finish.",
    "retry": "Raise an error in the body, and give the task retry=Retry(...).",
    "request": "Use current_run() in the body.",
}


def advice_on_attribute(name: str) -> str:
    """Say what to use in place of an attribute that a task lacks, or return ""."""
    return look_up(_METHODS, name) or ""


def unknown_option(job: TaskJob, method: str, name: str) -> TypeError:
    """Return the error for a keyword that is no option of `schedule` or `using`."""
    options = CallOptions.__annotations__
    for_function = (
        f"For the function's keywords use enqueue({name}=...), after using(...) if need be."
    )
    if name in _keywords_of(job):
        advice = for_function
    else:
        advice = look_up(_OPTIONS, name) or did_you_mean(name, options) or for_function
    return TypeError(f'Task "{job.name}": {method}() has no option {name}. {advice}')


def advice_on_misfit(
    job: TaskJob, kwargs: Mapping[str, object], options: Collection[str], by_position: bool
) -> str:
    """Say how to pass arguments that do not fit. `by_position` is true for `schedule`."""
    keywords = _keywords_of(job)
    for name in kwargs.keys() - keywords:
        if name in CallOptions.__annotations__:
            return f" To set the call's {name}, write using({name}=...).enqueue(...)."
        if advice := look_up(_OPTIONS, name):
            return f" The call's own options go to using(...). {advice}"
    if not by_position:
        return ""
    for name in keywords & {*options}:
        return f" To schedule(), {name}= is an option. Write using(...).enqueue({name}=...)."
    return " schedule() passes them by position. For keywords use enqueue(...)."


class Warnings:
    """The warnings about how one task is used. Each is given once."""

    def __init__(self, job: TaskJob, log: Log) -> None:
        self._job = job
        self._log = log
        self._given: set[Hashable] = set()
        self._like_options = _keywords_of(job) & CallOptions.__annotations__.keys()
        if is_method(job.fn, follow_wrapped=True):
            self.once("method", f"its body looks like a method. {METHOD_ADVICE}")

    def once(self, topic: object, text: str) -> None:
        """Log a warning, unless there was one on this topic."""
        topic = topic if isinstance(topic, Hashable) else id(topic)
        if topic not in self._given and len(self._given) < _MOST_WARNINGS:
            self._given.add(topic)
            self._emit(text)

    def check_options(self, args: tuple[object, ...], options: Mapping[str, object]) -> None:
        """Warn of an option of `schedule` that may have been meant for the function."""
        for name in self._like_options and self._like_options & options.keys():
            assert self._job.signature is not None
            if name not in self._job.signature.bind_partial(*args).arguments:
                self.once(
                    ("option", name),
                    f"schedule() took {name}= as its own option, so the function's parameter "
                    f"{name!r} gets its default. To say which you mean, write "
                    f"enqueue({name}=...) or using({name}=...).enqueue(...).",
                )

    def check_key(self, key: object) -> None:
        """Warn of an enum's member that is stored under its name."""
        if isinstance(key, Enum) and str(key) != str(key.value):
            self.once(
                type(key),
                f"a key of {type(key).__name__} is stored as {show(str(key))}, so "
                f"{show(key.value)} does not find it. Pass its .value, and unschedule the calls "
                "that have the old keys.",
            )

    def time_is_ignored(self, key: str, due: Micros) -> None:
        """Warn that a repeating call has kept its next run."""
        self._emit(
            f"call {show(key)} has the same schedule as before, so it keeps its next run, at "
            f"{as_datetime(due)}, and the new time is ignored. To move it, use "
            "reschedule(key, at=...)."
        )

    def has_no_run_left(self, key: str, timing: Timing) -> None:
        """Warn of a repeating call that is not scheduled."""
        self._emit(
            f"call {show(key)} is not scheduled, as its schedule, {timing.repetition}, has no run "
            "left. Delete it from the code."
        )

    def no_process_runs_it(self) -> None:
        """Warn of calls that are stored, and will wait."""
        self._emit(
            "no live process runs it, so its calls wait. Call katalyst_threads.django.start() in "
            "wsgi.py, or run `manage.py scheduler run`."
        )

    def _emit(self, text: str) -> None:
        self._log.emit("WARNING", 'Task "{job}": {}', text, job=self._job.name)


def _keywords_of(job: TaskJob) -> set[str]:
    parameters = job.signature.parameters.values() if job.signature else ()
    return {each.name for each in parameters if each.kind in _AS_KEYWORDS}
