"""The public face of cron."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from math import floor

import attrs

from .._base.errors import SchedulerValidationError, show
from .._base.zones import wall_time_of
from .advice import suggest_fixes
from .dialects import PARSERS, Dialect
from .fields import ParseError
from .pattern import Pattern

MAX_LENGTH = 2000


@attrs.frozen(init=False, repr=False)
class CronExpression:
    """A parsed cron expression. Two are equal when they mean the same in the same dialect."""

    text: str = attrs.field(eq=False)
    dialect: str
    _pattern: Pattern

    def __init__(self, text: str, *, dialect: Dialect = "katalyst") -> None:
        name = str(dialect).strip().lower()
        try:
            pattern = _parse(text, name)
        except ParseError as error:
            message = f"Bad cron expression {show(text)}: {' '.join(error.args)}"
            raise SchedulerValidationError(message, error.args) from None
        self.__attrs_init__(" ".join(text.split()), name, pattern)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"CronExpression({self.text!r}, dialect={self.dialect!r})"

    def next_execution_after(self, dt: datetime) -> datetime | None:
        """Give the first match strictly after `dt`, in its zone, or `None` if there is no more."""
        try:
            if dt.tzinfo is None:
                wall_time = self._pattern.wall_time_after(wall_time_of(dt))
                return None if wall_time is None else datetime(1970, 1, 1) + timedelta(0, wall_time)
            instant = self._pattern.instant_after(floor(dt.timestamp()), dt.tzinfo)
            return None if instant is None else datetime.fromtimestamp(instant, dt.tzinfo)
        except (OverflowError, ValueError):
            if dt.year < datetime.max.year - 1:
                raise
            return None  # The calendar itself has run out.

    def upcoming(self, dt: datetime) -> Iterator[datetime]:
        """Iterate over the matches strictly after `dt`."""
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
    """Checks expressions without raising, as a form or a settings page needs."""

    @staticmethod
    def validate(text: str, *, dialect: Dialect = "katalyst") -> list[str]:
        """List every fault of `text`. The list is empty when it is valid."""
        try:
            CronExpression(text, dialect=dialect)
        except SchedulerValidationError as error:
            return error.errors
        return []

    @staticmethod
    def is_valid(text: str, *, dialect: Dialect = "katalyst") -> bool:
        """Tell whether `text` is valid."""
        return not CronValidator.validate(text, dialect=dialect)


def _parse(text: object, dialect: str) -> Pattern:
    if dialect not in PARSERS:
        raise ParseError(f"unknown dialect {show(dialect)}; use one of {', '.join(PARSERS)}.")
    if not isinstance(text, str):
        raise ParseError("an expression is a string, such as '0 0 2 * * ?'.")
    if len(text) > MAX_LENGTH:
        raise ParseError(f"it has {len(text):,} characters; use at most {MAX_LENGTH:,}.")
    texts = [field.upper() if field.isascii() else field for field in text.split()]
    try:
        pattern = PARSERS[dialect](texts)
    except ParseError as error:
        *others, last = error.args
        raise ParseError(*others, " ".join([last, *suggest_fixes(texts, dialect)])) from None
    if not pattern.ever_fires():
        raise ParseError(
            "it never fires, as none of its months has such a day; change the day or month."
        )
    return pattern
