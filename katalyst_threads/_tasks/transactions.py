"""The app's open transaction, in Django or SQLAlchemy: writing inside it, or after its commit.

Neither is imported here: if the app has not imported one, it has no transaction of that kind.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

from .._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from ..stores._app.django import DjangoDatabase
from ..stores._app.sqlalchemy import SQLAlchemyDatabase
from ..stores._sql.session import Rows, decoded, rows_of
from ..stores._store import Backend

_PENDING = "katalyst_threads.pending"
_LISTENS_FOR_COMMITS = "katalyst_threads.listens_for_commits"


class Transaction(NamedTuple):
    """A transaction of the app's that is open on this thread."""

    on_commit: Callable[[Callable[[], None]], None]
    execute: Callable[[str, Sequence[object]], Rows] | None = None
    """Runs a statement inside it, if it is on the store's own database."""
    placeholder: str = "%s"


def open_transaction(session: object, store: Backend, what: str) -> Transaction | None:
    """Return the open transaction of a SQLAlchemy session, of a Django alias, or else Django's."""
    if session is not None and not isinstance(session, str):
        return _session_transaction(session, store, what)
    database = sys.modules.get("django.db")
    has_django = database and sys.modules["django.conf"].settings.configured
    if session is not None:
        aliases = list(database.connections.settings) if database and has_django else []
        if (alias := session.strip()) not in aliases:
            among = f", among {show(aliases)}" if aliases else ""
            raise SchedulerConfigurationError(
                f"{what} session must be a SQLAlchemy Session, such as db.session, or a key of "
                f"Django's DATABASES{among}; got {show(session)}."
            )
        return _django_transaction(alias, store, what)
    if not has_django:
        return None
    if isinstance(store, DjangoDatabase) and (own := _django_transaction(store.alias, store, what)):
        return own
    return _django_transaction("default", store, what)


def _django_transaction(alias: str, store: Backend, what: str) -> Transaction | None:
    connections = sys.modules["django.db"].connections
    if isinstance(store, DjangoDatabase) and store.alias == alias:
        connection = connections[alias]
        execute = partial(_execute_in_django, connection)
        if _commits_by_hand(connection):  # Django reports no such commit: a poll finds the call.
            return Transaction(lambda _: None, execute)
        return Transaction(connection.on_commit, execute) if _is_in_atomic(connection) else None
    for connection in connections.all(initialized_only=True):
        if connection.alias == alias and _is_in_atomic(connection):
            if not connection.settings_dict["AUTOCOMMIT"]:
                raise SchedulerStateError(
                    f"{what} with AUTOCOMMIT off, Django never says when atomic() is committed, "
                    'so the change would be lost. Set KATALYST_STORE = "database", or make it '
                    "after your commit."
                )
            return Transaction(connection.on_commit)
    return None


def _is_in_atomic(connection: Any) -> bool:
    # The blocks that TestCase puts around each test never commit, and are not the app's.
    return not all(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)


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


def _session_transaction(given: Any, store: Backend, what: str) -> Transaction | None:
    orm = sys.modules.get("sqlalchemy.orm")
    session = given() if orm and isinstance(given, orm.scoped_session) else given
    if not (orm and isinstance(session, orm.Session)):
        raise SchedulerConfigurationError(
            f"{what} session must be a SQLAlchemy Session, such as db.session; got {show(given)}."
        )
    current = session.get_nested_transaction() or session.get_transaction()
    # In an event listener, the session's transaction may be over already. No public API says how.
    state = current._state.name if current else "ACTIVE"  # noqa: SLF001
    if state == "DEACTIVE":
        raise SchedulerStateError(
            f"{what} the session's transaction has been rolled back, so the change would be lost. "
            "Leave out session= to make it anyway."
        )
    if state == "COMMITTED" and not (current := current.parent):
        return None
    if _PENDING not in session.info:
        session.info[_PENDING] = []
        sys.modules["sqlalchemy.event"].listen(
            session, "after_transaction_end", _after_transaction_end
        )
    if state != "COMMITTED":  # A listener cannot be added while its event is being dispatched.
        _listen_for_commits(session)

    def on_commit(write: Callable[[], None]) -> None:
        transaction = current or session.get_transaction() or session.begin()
        session.info[_PENDING].append((transaction, write))

    if isinstance(store, SQLAlchemyDatabase) and state != "COMMITTED":
        for bind in _binds_of(session):
            if _is_same_database(bind.engine, store.engine):
                execute = partial(_execute_in_session, session, bind)
                return Transaction(on_commit, execute, store.placeholder)
    return Transaction(on_commit)


def _is_same_database(one: Any, other: Any) -> bool:
    # An engine that connects through a `creator` has a URL that names nothing.
    return one.pool is other.pool or bool(one.url.database and one.url == other.url)


def _binds_of(session: Any) -> list[Any]:
    """List the engines and connections that a session works with, its default first."""
    by_model = getattr(session, "binds", None) or getattr(session, "_Session__binds", {})
    in_flask = getattr(getattr(session, "_db", None), "engines", {})
    default = []
    with suppress(sys.modules["sqlalchemy.exc"].UnboundExecutionError):
        default = [session.get_bind()]
    return [*default, *by_model.values(), *in_flask.values()]


def _execute_in_session(session: Any, bind: Any, sql: str, values: Sequence[object]) -> Rows:
    connection = session.connection(bind_arguments={"bind": bind})
    try:
        result = connection.exec_driver_sql(sql, tuple(values))
    except sys.modules["sqlalchemy.exc"].StatementError as error:
        error.hide_parameters = True  # A call's arguments must not be shown.
        raise
    return decoded(result.fetchall()) if result.returns_rows else []


def _listen_for_commits(session: Any) -> None:
    if _LISTENS_FOR_COMMITS not in session.info:
        session.info[_LISTENS_FOR_COMMITS] = True
        sys.modules["sqlalchemy.event"].listen(session, "after_commit", _after_commit)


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
    if pending:
        _listen_for_commits(session)
