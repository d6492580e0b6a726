"""Parsing one field of a cron expression into numbers, and formatting numbers as a field."""

import re
from itertools import groupby

import attrs

from .._base.errors import show
from .pattern import Values

MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
DAY_NAMES = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")

_ITEM = re.compile(r"(?:\*|(?P<start>\w+)(?:-(?P<end>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_QUARTZ_ONLY = re.compile(r"\d*L|L-\d+W?|LW|\d+W|\w+#\d+|[A-Z]{3}L")


class ParseError(Exception):
    """An expression is invalid. Each of `args` describes one error and how to fix it.

    It never reaches users: `CronExpression` converts it to `SchedulerValidationError`.
    """


@attrs.frozen
class Field:
    """The valid range of one field, and the syntax that a dialect allows in it.

    Attributes:
        name: What error messages call the field.
        low: The smallest valid number.
        high: The largest valid number.
        names: The month or weekday names, starting at `low`. They are set even where they are not
            allowed, so that an error can say which number to write.
        allows_names: Whether `JAN` or `MON` may be used in place of a number.
        allows_wrapping: Whether a range may pass the end of the field, as `22-2` does for hours.
        allows_long_steps: Whether a step may exceed the field's size, as `*/90` does for minutes.
    """

    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    allows_names: bool = False
    allows_wrapping: bool = False
    allows_long_steps: bool = False

    def parse(self, text: str) -> Values:
        """Parse an upper-case field. Raises one `ParseError` that lists every invalid item."""
        values: set[int] = set()
        errors = []
        for item in dict.fromkeys(text.split(",")):
            try:
                values.update(self._parse_item(item))
            except ParseError as error:
                errors.append(f"{self.name} {show(item)}: {error}")
        if errors:
            raise ParseError(*errors)
        return tuple(sorted(values))

    def parse_value(self, token: str) -> int:
        """Parse one number, or one month or weekday name."""
        if token.isdigit():
            if self.low <= int(token) <= self.high:
                return int(token)
            raise ParseError(f"out of range; use {self.low} to {self.high}.")
        if token[:3] not in self.names:
            examples = f" or a name such as {self.names[1]}" if self.allows_names else ""
            raise ParseError(f"use a number from {self.low} to {self.high}{examples}.")
        number = self.low + self.names.index(token[:3])
        if not self.allows_names:
            raise ParseError(f"this dialect takes no names; {token[:3]} is {number}.")
        if len(token) > 3:
            raise ParseError(f"a name has three letters; write {token[:3]}.")
        return number

    def _parse_item(self, item: str) -> list[int]:
        """Parse one item of a comma-separated list: `*`, `5` or `1-5`, with an optional step."""
        if not item.isascii():
            raise ParseError("use the ASCII digits 0 to 9 and the plain hyphen.")
        if _QUARTZ_ONLY.fullmatch(item) and item not in self.names:
            raise ParseError("L, W and # work only in the quartz dialect, alone in a day field.")
        if not (parts := _ITEM.fullmatch(item)):
            raise ParseError(
                "write *, a number, a range (1-5), a step (*/5) or a list of these (1,3)."
            )
        start, end = self.low, self.high
        if parts["start"]:
            start = self.parse_value(parts["start"])
            end = (
                self.parse_value(parts["end"]) if parts["end"] else end if parts["step"] else start
            )
        return self._range(start, end, self._step(parts["step"] or "1"))

    def _range(self, start: int, end: int, step: int) -> list[int]:
        if self.names == DAY_NAMES and (self.low, self.high) == (0, 7) and end == 0 < start:
            end = 7  # In crontab, Sunday is both 0 and 7. Use 7, so that SAT-SUN is 6-7.
        if start <= end:
            return list(range(start, end + 1, step))
        last = self.low + len(self.names) - 1 if self.names else self.high
        values = [*range(start, last + 1), *range(self.low, end + 1)][::step]
        if not self.allows_wrapping:
            raise ParseError(
                f"the range runs backwards; write {format_values(tuple(sorted(values)))}."
            )
        return values

    def _step(self, digits: str) -> int:
        step, size = int(digits), self.high - self.low + 1
        if step == 0:
            raise ParseError("a step is 1 or more.")
        if step > (9999 if self.allows_long_steps else size):
            raise ParseError(
                f"the step is longer than the field's {size} values, and a step restarts "
                "whenever the field rolls over; for a steady interval use fixed_rate."
            )
        return step


def format_values(values: Values) -> str:
    """Format sorted values as numbers and ranges: `(1, 2, 3, 5)` becomes `1-3,5`."""
    runs = consecutive_runs(values)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else f"{run[0]}" for run in runs)


def consecutive_runs(values: Values) -> list[list[int]]:
    """Split sorted values at each gap: `(1, 2, 3, 5)` becomes `[[1, 2, 3], [5]]`."""
    # Within a run of consecutive values, each value minus its index is the same.
    runs = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in run] for _, run in runs]


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY_OF_MONTH = Field("day-of-month", 1, 31)
MONTH = Field("month", 1, 12, MONTH_NAMES)
DAY_OF_WEEK = Field("day-of-week", 0, 6, DAY_NAMES)
YEAR = Field("year", 1970, 2199)
