"""Running a body again: after a failure, or because it asked for that."""

import math
import random
import sys
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import TypeAlias

import attrs

from .._base.errors import SchedulerConfigurationError, show
from .._base.time import Duration, Micros, duration, micros
from .._base.validation import refuse

ErrorTypes: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]

_DEFAULT_MAX_DELAY = timedelta(seconds=60)


class _NotGiven(int):
    """A default that can be told from the same number when a user has written it."""


_DEFAULT_FACTOR = _NotGiven(2)


@attrs.frozen(init=False)
class Retry:
    """A policy for trying a failed run again. Pass it as a job's `retry`.

    All the attempts are one run, and `on_error` is called only if the last one fails.

    Args:
        attempts: How many in all, the first included.
        delay: The wait before the second attempt, in seconds or as a `timedelta`.
        factor: Each further wait is this many times the one before.
        max_delay: The longest wait. By default it is 60 seconds, or `delay` if that is longer.
        on: The exception class, or a tuple of them, that is worth another attempt.
        spread: Each wait is shortened by a random part of up to this fraction, from 0 to 1, so
            that calls which fail together do not retry together.

    Raises:
        SchedulerConfigurationError: If an argument is wrong.

    Example:
        >>> fixed_delay("upload", 300, upload, retry=Retry(attempts=5, delay=2, on=OSError))
    """

    attempts: int
    delay: timedelta
    factor: float
    max_delay: timedelta
    on: ErrorTypes
    spread: float
    _has_void_factor: bool = attrs.field(eq=False, repr=False, init=False, default=False)

    def __init__(
        self,
        *,
        attempts: int = 3,
        delay: Duration = 1,
        factor: float = _DEFAULT_FACTOR,
        max_delay: Duration | None = None,
        on: ErrorTypes = Exception,
        spread: float = 0,
    ) -> None:
        has_factor = factor is not _DEFAULT_FACTOR
        if type(attempts) is not int or attempts < 1:
            raise refuse("Retry: attempts", "a whole number, 1 or more", attempts)
        if has_factor and (type(factor) not in (int, float) or not 1 <= factor < math.inf):
            raise refuse("Retry: factor", "a number, 1 or more", factor)
        types = on if isinstance(on, tuple) else (on,)
        if not (types and all(isinstance(t, type) and issubclass(t, BaseException) for t in types)):
            raise refuse("Retry: on", "an exception class or a tuple of them", on)
        if type(spread) not in (int, float) or not 0 <= spread <= 1:
            raise refuse("Retry: spread", "a fraction from 0 to 1, such as 0.5", spread)
        first = duration(delay, "Retry: delay")
        longest = max(first, _DEFAULT_MAX_DELAY) if max_delay is None else max_delay
        longest = duration(longest, "Retry: max_delay")
        self.__attrs_init__(attempts, first, factor if has_factor else 2, longest, on, spread)
        if has_factor and factor > 1 and attempts > 2 and max_delay is None and longest == first:
            object.__setattr__(self, "_has_void_factor", True)


def has_void_factor(retry: Retry) -> bool:
    """Tell whether a factor was given, and the default `max_delay` keeps every wait the same."""
    return retry._has_void_factor  # noqa: SLF001


def retry_delay(retry: Retry, failed_attempts: int) -> Micros:
    """Return the wait that follows this many failed attempts."""
    try:
        growth = float(retry.factor) ** (failed_attempts - 1)
    except OverflowError:
        growth = sys.float_info.max
    wait = min(micros(retry.delay) * growth, micros(retry.max_delay))
    return round(wait * (1 - retry.spread * random_fraction()) if retry.spread else wait)


random_fraction = random.SystemRandom().random
"""Unlike `random.random`, it differs between processes whatever seed the app has set."""


class RetryLater(BaseException):
    """The exception with which a body asks to be run again after some time.

    That uses no attempt, needs no `retry`, has no limit and is no failure. It derives from
    `BaseException`, so `except Exception` does not catch it.

    Args:
        after: Seconds, a `timedelta`, or the text of a `Retry-After` header. A time that has passed
            means now.

    Raises:
        SchedulerConfigurationError: If `after` is none of those.

    Example:
        >>> if response.status_code == 429:
        ...     raise RetryLater(response.headers.get("Retry-After", 30))
    """

    def __init__(self, after: Duration | str) -> None:
        wait = _from_header(after) if isinstance(after, str) else after
        seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
        has_passed = isinstance(seconds, Real) and seconds < 0
        self.after = duration(0 if has_passed else wait, "RetryLater: after")
        super().__init__(self.after)


def _from_header(text: str) -> Duration:
    from email.utils import parsedate_to_datetime

    try:
        if text.strip().replace(".", "", 1).isdecimal():
            return float(text)
        date = parsedate_to_datetime(text)
    except ValueError:
        raise SchedulerConfigurationError(
            f"RetryLater: after must be seconds, such as '120', or an HTTP date; got {show(text)}."
        ) from None
    return date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)
