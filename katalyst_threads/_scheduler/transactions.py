"""Putting off a write until the app's transaction commits, for Django and SQLAlchemy.

Neither is imported here: if the app has not imported one, it has no transaction of that kind.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from .._base.errors import SchedulerConfigurationError, show

OnCommit: TypeAlias = Callable[[Callable[[], None]], None]

_PENDING = "katalyst_threads.pending"


def open_transaction(session: object, what: str) -> OnCommit | None:
    """Give the way to act after the commit of `session` or, without one, of Django's `atomic()`."""
    return _django_transaction() if session is None else _session_transaction(session, what)


def _django_transaction() -> OnCommit | None:
    database = sys.modules.get("django.db")
    if not (database and sys.modules["django.conf"].settings.configured):
        return None
    for connection in database.connections.all(initialized_only=True):
        # The blocks that TestCase puts around each test never commit, and are not the app's.
        blocks = connection.atomic_blocks if connection.alias == "default" else ()
        if not all(getattr(block, "_from_testcase", False) for block in blocks):
            on_commit: OnCommit = connection.on_commit
            return on_commit
    return None


def _session_transaction(given: Any, what: str) -> OnCommit:
    orm = sys.modules.get("sqlalchemy.orm")
    session = given() if orm and isinstance(given, orm.scoped_session) else given
    if not (orm and isinstance(session, orm.Session)):
        raise SchedulerConfigurationError(
            f"{what} session must be a SQLAlchemy Session, such as db.session; got {show(given)}."
        )
    if _PENDING not in session.info:
        session.info[_PENDING] = []
        listen = sys.modules["sqlalchemy.event"].listen
        listen(session, "after_commit", _after_commit)
        listen(session, "after_transaction_end", _after_transaction_end)

    def on_commit(write: Callable[[], None]) -> None:
        transaction = session.get_nested_transaction() or session.get_transaction()
        session.info[_PENDING].append((transaction or session.begin(), write))

    return on_commit


def _after_commit(session: Any) -> None:
    pending = session.info[_PENDING]
    if savepoint := session.get_nested_transaction():  # Its writes now depend on its parent.
        pending[:] = [(own.parent if own is savepoint else own, write) for own, write in pending]
    else:
        while pending:
            pending.pop(0)[1]()


def _after_transaction_end(session: Any, transaction: Any) -> None:
    """Drop the writes that are left, which a rollback has undone."""
    pending = session.info[_PENDING]
    pending[:] = [each for each in pending if each[0] is not transaction]
