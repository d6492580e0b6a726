"""What to say about a keyword that is no option. Only such a mistake imports this module."""

import difflib

from .._base.errors import look_up
from .options import JobOptions, TaskOptions

_OWN = {
    "cron": ("dialect", "max_lateness", "missed", "start_at", "end_at"),
    "fixed_rate": ("overrun", "start_at", "end_at"),
    "fixed_delay": ("start_at", "end_at"),
    "one_time": ("at", "max_lateness"),
    "task": ("threads", "max_lateness", "max_backlog"),
}

# The keywords of APScheduler, `schedule` and Celery, by our name for them.
_OURS = {
    "start_date start_time": "start_at",
    "end_date until": "end_at",
    "run_date eta": "at",
    "countdown": "initial_delay",
    "timezone tz": "time_zone",
    "misfire_grace_time expires": "max_lateness",
    "time_limit soft_time_limit timeout": "max_execution_time",
    "tag": "tags",
    "on_failure link_error": "on_error",
    "link": "on_success",
    "acks_late reject_on_worker_lost": "at_least_once",
}

_ADVICE = {
    "args kwargs": "For arguments use functools.partial.",
    "id job_id": "The job's name, which is the first argument, is its id.",
    "func": "Pass the function as fn.",
    "trigger schedule run_every": "Choose among cron, fixed_rate, fixed_delay and one_time.",
    "weeks days hours minutes seconds interval every": (
        "Give an interval to fixed_rate or fixed_delay, as seconds or a timedelta."
    ),
    "year month day week day_of_week hour minute second day_of_month month_of_year": (
        "Give cron an expression. CronExpression.from_fields makes one from APScheduler's keywords."
    ),
    "coalesce": "Ticks that were missed in downtime become one run at most, so drop it.",
    "max_instances": "A job never overlaps itself, so drop it. To overlap, use a task's threads=.",
    "replace_existing replace": "Use scheduler.jobs(job, replace=True).",
    "next_run_time": "Use start_paused=True for None, and otherwise initial_delay= or start_at=.",
    "enabled paused": "To register it paused, use start_paused=True.",
    "jobstore store": "All jobs use Scheduler(store=...), except those with per_process=True.",
    "executor": "Each job has a thread of its own. For a process, use in_subprocess(fn).",
    "queue routing_key exchange": "Use tags=, and Scheduler(only_tags=...) to say where it runs.",
    "priority": "A task's call has one: using(priority=...). Jobs each have their own thread.",
    "retries max_retries autoretry_for retry_backoff retry_backoff_max retry_jitter retry_kwargs "
    "retry_policy default_retry_delay": "Use retry=Retry(attempts=..., delay=..., on=...).",
    "bind": "Drop it, and call current_run() in the body.",
    "ignore_result result_expires result_ttl": "Results are kept only with keep=, for that long.",
}

_FOR_CALLS = (
    "Each call says when it runs: pass at=, after=, cron=, every= or end_at= to schedule()."
)
_ADVICE_BY_KIND = {
    "cron": {"coalesce overrun": 'Use missed="latest" (the default) or missed="all".'},
    "fixed_rate": {"coalesce missed": 'For the ticks under a slow run, use overrun="coalesce".'},
    "one_time": {"start_at": "Use at=."},
    "task": {
        "max_instances": "Use threads=.",
        "args kwargs": "Pass a call's arguments to enqueue().",
        "priority": "Each call has its own: write using(priority=...).enqueue(...).",
        "at after start_at end_at initial_delay cron every next_run_time": _FOR_CALLS,
    },
}


def advice(option: str, kind: str) -> str:
    """Say what to write in place of `option`, where a job of this kind is declared."""
    known = [*(TaskOptions if kind == "task" else JobOptions).__annotations__, *_OWN[kind]]
    ours = look_up(_OURS, option) or option
    if ours in known:
        return f"Did you mean {ours}?"
    if text := look_up(_ADVICE_BY_KIND.get(kind, {}), ours) or look_up(_ADVICE, ours):
        return text
    if kinds := [each for each, own in _OWN.items() if ours in own]:
        return f"{ours}= is for {', '.join(kinds)}, and {kind} has nothing like it."
    if near := difflib.get_close_matches(option, known, 1, 0.8):
        return f"Did you mean {near[0]}?"
    return f"The options are {', '.join(sorted(known))}. For arguments use functools.partial."
