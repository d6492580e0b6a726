"""Databases whose encoding cannot hold every character, such as PostgreSQL's LATIN1."""

import codecs
import json
import re
from contextlib import suppress
from typing import NamedTuple

from ..._base.errors import show


class NarrowEncoding(NamedTuple):
    """A database's encoding, by the server's name for it and by Python's."""

    name: str
    codec: str

    def can_store(self, text: str) -> bool:
        """Tell whether it has every character of a text."""
        return text.encode(self.codec, "replace").decode(self.codec) == text

    def refusal(self, text: str) -> str:
        """Say why a name or a key cannot be stored."""
        return (
            f"the database's encoding, {self.name}, lacks a character of {show(text)}. "
            "Use other characters, or a database in UTF8"
        )


def narrow_encoding(name: str) -> NarrowEncoding | None:
    """Return PostgreSQL's encoding of that name, or `None` if it holds any text."""
    if name in ("UTF8", "SQL_ASCII"):
        return None
    with suppress(LookupError):
        return NarrowEncoding(
            name, codecs.lookup(name.replace("WIN", "CP").replace("KOI8", "KOI8_")).name
        )
    return NarrowEncoding(name, "ascii")


def escape_json(text: str) -> str:
    """Write JSON again with only ASCII characters, which any encoding holds."""
    return re.sub(r"[^\x00-\x7f]+", lambda found: json.dumps(found[0])[1:-1], text)
