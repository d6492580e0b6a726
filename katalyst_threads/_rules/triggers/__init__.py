"""The kinds of schedule.

A *trigger* is a pure function from a job's record to its next tick. A new kind of schedule is a new
trigger, and needs no change to the rules or to the job's loop.
"""

from .base import Trigger
from .cron import MAX_LATENESS, Cron, Missed
from .intervals import FixedDelay, FixedRate, Overrun
from .once import Once, OnceAt

__all__ = [
    "MAX_LATENESS",
    "Cron",
    "FixedDelay",
    "FixedRate",
    "Missed",
    "Once",
    "OnceAt",
    "Overrun",
    "Trigger",
]
