"""The public cron classes: `CronExpression` and `CronValidator`."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from math import floor
from typing import Self

import attrs

from .._base.errors import SchedulerValidationError, show
from .._base.zones import datetime_at, wall_time_of
from .advice import name_other_format, suggest_fixes
from .apscheduler import join_named_fields
from .dialects import PARSERS, Dialect
from .fields import ParseError
from .pattern import Pattern
from .sentence import describe

MAX_LENGTH = 2000


@attrs.frozen(init=False, repr=False)
class CronExpression:
    """A parsed, immutable cron expression.

    Two expressions are equal if they have the same dialect and their fields parse to the same
    values, so spacing, letter case and leading zeros make no difference.

    Args:
        text: The expression, such as `"0 30 9 * * 1-5"` for 09:30 from Monday to Friday.
        dialect: The syntax of `text`, which is never guessed. `"katalyst"` has six fields (second,
            minute, hour, day of month, month, day of week), and Sunday is 0. `"crontab"` is
            Debian's five-field cron. `"quartz"` is Quartz 2.3, where Sunday is 1.
            `"apscheduler"` is APScheduler 3's five fields, where Monday is 0 and both day fields
            must match. It also reads the text that `from_fields` writes.

    Attributes:
        text: The expression, with single spaces between its fields.
        dialect: The dialect's name, in lower case.

    Raises:
        SchedulerValidationError: The text is invalid or matches no date, or the dialect is unknown.
            The exception's `errors` lists each error.

    Example:
        >>> weekdays = CronExpression("0 30 9 * * 1-5")
        >>> weekdays.next_execution_after(datetime(2027, 1, 1, 12))
        datetime.datetime(2027, 1, 4, 9, 30)
    """

    text: str = attrs.field(eq=False)
    dialect: str
    _pattern: Pattern
    # The page asks for it at every refresh. It is in a list because the class is frozen.
    _cached_sentence: list[str] = attrs.field(factory=lambda: [""], init=False, eq=False)

    def __init__(self, text: str, *, dialect: Dialect = "katalyst") -> None:
        name = str(dialect).strip().lower()
        try:
            pattern = _parse(text, name)
        except ParseError as error:
            message = f"Bad cron expression {show(text)}: {' '.join(error.args)}"
            raise SchedulerValidationError(message, error.args) from None
        self.__attrs_init__(_tidy(text, name), name, pattern)

    @classmethod
    def from_fields(
        cls,
        *,
        year: int | str | None = None,
        month: int | str | None = None,
        day: int | str | None = None,
        week: int | str | None = None,
        day_of_week: int | str | None = None,
        hour: int | str | None = None,
        minute: int | str | None = None,
        second: int | str | None = None,
    ) -> Self:
        """Make an expression from the keywords of APScheduler 3's cron trigger.

        Each field takes a number, or a string with `*`, a range, a step or a list of these. A time
        must match every field. One that is left out is `*` if it comes before the last field given,
        in the order below, and otherwise its lowest value. So `hour=9` is 09:00:00 on every day.
        `week` and `day_of_week` are always `*` if left out.

        Args:
            year: 1970 to 9999.
            month: 1 to 12, or `"jan"` to `"dec"`.
            day: 1 to 31, `"last"`, or a weekday's position from `"1st mon"` to `"5th sun"` or
                `"last fri"`.
            week: The ISO week, 1 to 53.
            day_of_week: 0 to 6 from Monday, or `"mon"` to `"sun"`.
            hour: 0 to 23.
            minute: 0 to 59.
            second: 0 to 59.

        Returns:
            An expression in the `"apscheduler"` dialect, whose text names the fields given.

        Raises:
            SchedulerValidationError: A field is invalid, or the fields match no date.

        Example:
            >>> meeting = CronExpression.from_fields(day="1st mon", hour=9)
            >>> meeting.next_execution_after(datetime(2027, 1, 1))
            datetime.datetime(2027, 1, 4, 9, 0)
            >>> meeting.text
            'day=1st mon hour=9'
        """
        dates = {"year": year, "month": month, "day": day, "week": week, "day_of_week": day_of_week}
        try:
            text = join_named_fields({**dates, "hour": hour, "minute": minute, "second": second})
        except ParseError as error:
            message = f"Bad cron fields: {' '.join(error.args)}"
            raise SchedulerValidationError(message, error.args) from None
        return cls(text, dialect="apscheduler")

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"CronExpression({self.text!r}, dialect={self.dialect!r})"

    def describe(self) -> str:
        """Say in English when the expression matches.

        Returns:
            A sentence without a full stop. It is made from the parsed fields, so it is right in
            every dialect. It gives local times, and leaves out what daylight saving does to them.

        Example:
            >>> CronExpression("0 15 7 1-7 * 2").describe()
            'At 07:15 on days 1 to 7 of the month, and also on every Tuesday'
        """
        if not self._cached_sentence[0]:
            self._cached_sentence[0] = describe(self._pattern)
        return self._cached_sentence[0]

    def next_execution_after(self, dt: datetime) -> datetime | None:
        """Find the first matching time that is strictly later than `dt`.

        A match that daylight saving skips moves to the end of the gap, and one that it repeats
        counts only the first time. The exceptions are a crontab expression whose minute or hour
        begins with `*`, and an APScheduler one that matches every hour: their skipped matches are
        dropped, and their repeated ones count twice.

        Args:
            dt: The time to search from. If it is aware, the fields are matched against local time
                in its zone. If it is naive, no zone or daylight saving applies.

        Returns:
            A datetime in the same zone as `dt`, or a naive one if `dt` is naive. `None` if there
            are no more matches, as after the last year of a Quartz expression.
        """
        try:
            if dt.tzinfo is None:
                wall_time = self._pattern.wall_time_after(wall_time_of(dt))
                return None if wall_time is None else datetime(1970, 1, 1) + timedelta(0, wall_time)
            instant = self._pattern.instant_after(floor(dt.timestamp()), dt.tzinfo)
            return None if instant is None else datetime_at(dt.tzinfo, instant)
        except (OverflowError, ValueError):
            if dt.year < datetime.max.year - 1:
                raise
            return None  # The next match is past the year 9999, the last that datetime supports.

    def upcoming(self, dt: datetime) -> Iterator[datetime]:
        """Iterate over the matching times that are strictly later than `dt`.

        Args:
            dt: The time to search from, as for `next_execution_after`.

        Returns:
            A lazy iterator of the matches, in order. Most expressions go on until the year 9999,
            so limit it with `itertools.islice`.

        Example:
            >>> from itertools import islice
            >>> matches = CronExpression("0 0 */6 * * ?").upcoming(datetime(2027, 1, 1))
            >>> [match.hour for match in islice(matches, 3)]
            [6, 12, 18]
        """
        match = self.next_execution_after(dt)
        while match is not None:
            yield match
            match = self.next_execution_after(match)


def pattern_of(expression: CronExpression) -> Pattern:
    """Return the parsed form of an expression, for use inside this package.

    This is a function so that `Pattern` stays out of the public API of `CronExpression`.
    """
    return expression._pattern  # noqa: SLF001 (this module owns the class)


class CronValidator:
    """A check of cron expressions that does not raise, for example to validate a form field.

    Example:
        >>> CronValidator.is_valid("30 9 * * mon-fri", dialect="crontab")
        True
        >>> CronValidator.validate("0 0 25 * * ?")
        ["hour '25': out of range; use 0 to 23."]
    """

    @staticmethod
    def validate(text: str, *, dialect: Dialect = "katalyst") -> list[str]:
        """List the errors in a cron expression.

        Args:
            text: The expression to check.
            dialect: The syntax of `text`, as for `CronExpression`.

        Returns:
            One message for each error, or an empty list if the expression is valid.
        """
        try:
            CronExpression(text, dialect=dialect)
        except SchedulerValidationError as error:
            return error.errors
        return []

    @staticmethod
    def is_valid(text: str, *, dialect: Dialect = "katalyst") -> bool:
        """Check whether a cron expression is valid.

        Args:
            text: The expression to check.
            dialect: The syntax of `text`, as for `CronExpression`.

        Returns:
            `True` if `CronExpression` accepts the text.
        """
        return not CronValidator.validate(text, dialect=dialect)


def _tidy(text: str, dialect: str) -> str:
    """Leave one space between fields, and none inside a list, a range or a step."""
    text = " ".join(text.split())
    if "=" in text or dialect == "apscheduler":
        return text  # APScheduler has its own rules for spaces.
    # A comma before a lone `*` is a slip, not a list. In Quartz, `/5` is a field of its own.
    return re.sub(r"(?<=[\w*])(?: ?([,-]) ?|(/) )(?=\w|\*/)", r"\1\2", text)


def _parse(text: object, dialect: str) -> Pattern:
    if dialect not in PARSERS:
        raise ParseError(f"unknown dialect {show(dialect)}; use one of {', '.join(PARSERS)}.")
    if not isinstance(text, str):
        raise ParseError("an expression is a string, such as '0 0 2 * * ?'.")
    if len(text) > MAX_LENGTH:
        raise ParseError(f"it has {len(text):,} characters; use at most {MAX_LENGTH:,}.")
    texts = [field.upper() if field.isascii() else field for field in _tidy(text, dialect).split()]
    try:
        pattern = PARSERS[dialect](texts)
    except ParseError as error:
        if explanation := name_other_format(texts, dialect):
            raise ParseError(explanation) from None
        *others, last = error.args
        raise ParseError(*others, " ".join([last, *suggest_fixes(texts, dialect)])) from None
    if not pattern.ever_fires():
        if dialect == "apscheduler":
            raise ParseError(
                "it never fires, as no date matches all of its fields at once; change the day, "
                "month, week or year."
            )
        raise ParseError(
            "it never fires, as none of its months has such a day; change the day or month."
        )
    return pattern
