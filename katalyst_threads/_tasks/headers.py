"""Gathering the context that travels with a call. No message here shows a header's value."""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from .._base.errors import show
from .._engine.monitors import tracers_in
from .._engine.settings import Settings, loaded
from .._shared.values import CannotStore, TooLarge, ValueWriter
from .mistakes import Warnings

MOST_HEADER_BYTES = 8 * 1024

_NO_ROOM = f"a call's headers hold at most {MOST_HEADER_BYTES:,} bytes"
_UNSET = object()


class HeaderWriter:
    """The writer of one task's headers. What cannot be stored is left out, with one warning."""

    def __init__(self, settings: Settings, warnings: Warnings) -> None:
        self._settings = settings
        self._warnings = warnings

    def write(self, given: Mapping[str, object] | None, *, is_one_off: bool) -> str:
        """Return a call's headers as JSON, or "" if it has none. Those that are `given` win."""
        if not (given or self._settings.propagate or self._settings.monitors):
            return ""
        headers = {name: value for each in self._found(is_one_off) for name, value in each.items()}
        items = [
            self._as_item(name, value) for name, value in (headers | {**(given or {})}).items()
        ]
        kept, room = [], MOST_HEADER_BYTES - 1
        for size, name, text in sorted(filter(None, items)):  # Only the largest are left out.
            if (room := room - size - 1) >= 0:
                kept.append(text)
            else:
                self._leave_out(name, _NO_ROOM)
        return f"[{','.join(kept)}]" if kept else ""

    def _found(self, is_one_off: bool) -> Iterator[Mapping[str, Any]]:
        tracers = tracers_in(self._settings) if is_one_off else []
        for source in (*tracers, *loaded(self._settings.propagate)):
            if isinstance(source, ContextVar):
                if (value := source.get(_UNSET)) is not _UNSET:
                    yield {source.name: value}
                continue
            try:
                found = source()
                fault = None if isinstance(found, Mapping | None) else "returned no dict"
            except Exception as error:
                fault = f"raised {type(error).__name__}"
            if fault:
                self._warnings.once(
                    source, f"{show(source)} in propagate {fault}, and adds nothing."
                )
            elif found:
                yield found

    def _as_item(self, name: object, value: object) -> tuple[int, str, str] | None:
        """Return a header's size, its name, and its name and value as JSON."""
        writer, why = ValueWriter(MOST_HEADER_BYTES), "its name is no string"
        try:
            if type(name) is str:
                text = writer.text([name, writer.convert(value)])
                return len(text.encode()), name, text
        except CannotStore as fault:
            why = _NO_ROOM if isinstance(fault, TooLarge) else f"it is or holds {fault}"
        except Exception as error:  # A proxy or a lazy value runs the user's code.
            why = f"reading it raised {type(error).__name__}"
        self._leave_out(name, why)
        return None

    def _leave_out(self, name: object, why: str) -> None:
        self._warnings.once(("header", name), f"the header {show(name)} is left out, as {why}.")
