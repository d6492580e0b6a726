"""Saving a checkpoint inside the app's transaction."""

from typing import NamedTuple

from .dialects import Dialect
from .session import Query, Run

_IS_OWNED = "substr(version, 1, 16) = $owner"


class OwnedWrite(NamedTuple):
    """A write that is made only if the key's version begins with `owner`, of 16 characters."""

    key: str
    owner: str
    version: str
    text: str
    unless_version: str = ""
    """On a server, a version of the owner's that it must not replace."""
    or_version: str | None = None
    """On SQLite, another version that it may replace. If that is empty, the key may be missing."""


def save_checkpoint(run: Run, dialect: Dialect, write: OwnedWrite) -> bool:
    """Make the write in one statement, and tell whether it was made."""
    change = "version = $version, record = $text"
    if write.or_version is None:
        sql = f"""UPDATE katalyst_jobs SET {change}
            WHERE key = $key AND {_IS_OWNED} AND version <> $unless_version"""
    elif write.or_version:
        sql = f"""UPDATE katalyst_jobs SET {change}
            WHERE key = $key AND ({_IS_OWNED} OR version = $or_version)"""
    else:
        sql = f"""INSERT INTO katalyst_jobs (key, version, record) VALUES ($key, $version, $text)
            ON CONFLICT (key) DO UPDATE SET {change} WHERE {_IS_OWNED}"""
    return bool(run([Query(dialect.quote(sql)).bind(write._asdict())])[0])
