"""Following Django's transactions."""

import sys
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from ..._base.errors import SchedulerStateError
from ...stores._app.django import DjangoDatabase
from ...stores._sql.session import Rows, rows_of
from ...stores._store import Backend
from .transaction import AfterCommit, Callback, Transaction


def open_scopes() -> set[Hashable]:
    """Return the `scope` of each transaction that is open on this thread."""
    return {_scope_of(each) for each in _connections()} - {None}


def commit_callbacks() -> list[object]:
    """List the callbacks that wait for a commit on this thread."""
    return [each[1] for connection in _connections() for each in connection.run_on_commit]


def is_in_test_case() -> bool:
    """Tell whether this thread is inside the transaction of one of Django's `TestCase`s."""
    return any(_is_tests(block) for each in _connections() for block in each.atomic_blocks)


def commit_in_test() -> None:
    """Make the writes of the `atomic()` blocks that have ended well inside a `TestCase`."""
    for connection in _connections():
        is_between_blocks = connection.atomic_blocks and not _is_in_atomic(connection)
        for _, callback, _ in connection.run_on_commit.copy() if is_between_blocks else ():
            if isinstance(callback, AfterCommit):
                callback()


def connection_handler() -> Any:
    """Return `django.db.connections`, or `None` if the app does not use it."""
    database = sys.modules.get("django.db")
    return (
        database.connections
        if database and sys.modules["django.conf"].settings.configured
        else None
    )


def _connections() -> list[Any]:
    handler = connection_handler()
    return list(handler.all(initialized_only=True)) if handler else []


def transaction_of(alias: str, store: Backend, what: str) -> Transaction | None:
    """Return the transaction that is open on an alias, if any."""
    connections = sys.modules["django.db"].connections
    if isinstance(store, DjangoDatabase) and store.alias == alias:
        connection = connections[alias]
        execute = partial(_execute_in_django, connection)
        if _commits_by_hand(connection):  # Django reports no such commit: a poll finds the call.
            scope = _scope_of(connection)
            return Transaction(lambda _: None, lambda _: True, connection, scope, execute)
        return _atomic_block(connection, execute) if _is_in_atomic(connection) else None
    for connection in connections.all(initialized_only=True):
        if connection.alias == alias and _is_in_atomic(connection):
            if not connection.settings_dict["AUTOCOMMIT"]:
                raise SchedulerStateError(
                    f"{what} with AUTOCOMMIT off, Django never says when atomic() is committed, "
                    'so the change would be lost. Set KATALYST_STORE = "database", or make it '
                    "after your commit."
                )
            return _atomic_block(connection, None)
    return None


def _atomic_block(connection: Any, execute: Any) -> Transaction:
    def is_pending(callback: Callback) -> bool:
        return any(each[1] is callback for each in connection.run_on_commit)

    return Transaction(connection.on_commit, is_pending, connection, _scope_of(connection), execute)


def _scope_of(connection: Any) -> Hashable | None:
    """An inner block without a savepoint, as in `Model.delete`, cannot be rolled back by itself."""
    savepoints = filter(None, connection.savepoint_ids)
    return (connection.alias, *savepoints) if _is_in_atomic(connection) else None


def _is_in_atomic(connection: Any) -> bool:
    return not all(map(_is_tests, connection.atomic_blocks))


def _is_tests(block: object) -> bool:
    """The blocks that `TestCase` puts around each test never commit, and are not the app's."""
    return bool(getattr(block, "_from_testcase", False))


def _commits_by_hand(connection: Any) -> bool:
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    is_open = connection.connection is not None
    return not (connection.autocommit if is_open else connection.settings_dict["AUTOCOMMIT"])


def _execute_in_django(connection: Any, sql: str, values: Sequence[object]) -> Rows:
    # After a deadlock MySQL has rolled everything back, so the app must not go on and commit.
    marking = sys.modules["django.db.transaction"].mark_for_rollback_on_error(connection.alias)
    # SQLite undoes only the statement, which may be run again once its table is created.
    with nullcontext() if connection.vendor == "sqlite" else marking, connection.cursor() as cursor:
        cursor.execute(sql, values)
        return rows_of(cursor)
