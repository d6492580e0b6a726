"""What every part of one rendering of the page shares."""

from datetime import datetime
from typing import NamedTuple

from .._scheduler.supervisor import Supervisor


class Context(NamedTuple):
    """The scheduler that is shown, the time of its report, and whether to show controls."""

    supervisor: Supervisor
    now: datetime
    can_control: bool
