"""What a scheduler needs to know of the web app or the test that it lives in."""

from collections.abc import Callable
from typing import NamedTuple


class Host(NamedTuple):
    """The defaults are those of a plain `Scheduler`, which only its owner starts."""

    is_web_app: bool = False
    """If so, and it is not running here, it is taken to run in other processes."""
    is_switched_off: bool = False
    is_loading: Callable[[], bool] = lambda: False
    """Whether the app is still being imported, when a command has yet to apply its flags."""
    is_under_test: Callable[[], bool] = lambda: False
    """Until it is started, a scheduler under test leaves its store alone."""
    why_it_will_not_start: Callable[[], str | None] = lambda: None
    """Says why the host will not start the scheduler in this process, if that is certain."""
    is_master: Callable[[], bool] = lambda: False
    """Whether this process forks the workers, which inherit the calls that it has in memory."""
