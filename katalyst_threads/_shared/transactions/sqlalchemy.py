"""Following the transactions of a SQLAlchemy session."""

import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..._base.errors import SchedulerConfigurationError, SchedulerStateError, show
from ...stores._app.sqlalchemy import SQLAlchemyDatabase
from ...stores._sql.session import Rows, decoded
from ...stores._store import Backend
from .transaction import Callback, Transaction

_PENDING = "katalyst_threads.pending"
_BEFORE_COMMIT = "katalyst_threads.before_commit"
_LISTENS_FOR_COMMITS = "katalyst_threads.listens_for_commits"


def open_scopes() -> set[Hashable]:
    """Return the `scope` of each session's open transaction."""
    return {each.get_nested_transaction() or each for each in _sessions_in_transaction()}


def commit_callbacks() -> list[object]:
    """List our callbacks that wait for a commit, on any thread."""
    pending = (session.info.get(_PENDING, ()) for session in _sessions_in_transaction())
    return [callback for each in pending for _, callback in list(each)]


def _sessions_in_transaction() -> list[Any]:
    if not (orm := sys.modules.get("sqlalchemy.orm.session")):
        return []
    # SQLAlchemy has no public list of sessions. A copy is safe while other threads add to it.
    sessions = filter(None, (each() for each in orm._sessions.valuerefs()))  # noqa: SLF001
    return [each for each in sessions if each.in_transaction()]


def transaction_of(given: Any, store: Backend, what: str) -> Transaction | None:
    """Return a session's transaction, or `None` if that has just been committed."""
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

    is_implicit = current is None or current.origin.name == "AUTOBEGIN"
    transaction = Transaction(
        on_commit,
        lambda callback: any(each[1] is callback for each in session.info[_PENDING]),
        session,
        scope := current if current and current.nested else session,
        is_implicit=is_implicit,
        before_commit=partial(_call_before_commit, session, scope),
    )
    # A listener of a flush or a commit comes too late for `before_commit`.
    if session._flushing or (current and current._next_state.name != "ANY"):  # noqa: SLF001
        transaction = transaction._replace(scope=None, is_implicit=False)
    if isinstance(store, SQLAlchemyDatabase) and state != "COMMITTED":
        for bind in _binds_of(session):
            if _is_same_database(bind.engine, store.engine):
                execute = partial(_execute_in_session, session, bind)
                return transaction._replace(execute=execute, placeholder=store.placeholder)
    return transaction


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
    return decoded(result.fetchall()) if result.returns_rows else [(1,)] * result.rowcount


def _listen_for_commits(session: Any) -> None:
    if _LISTENS_FOR_COMMITS not in session.info:
        session.info[_LISTENS_FOR_COMMITS] = True
        sys.modules["sqlalchemy.event"].listen(session, "after_commit", _after_commit)


def _call_before_commit(session: Any, scope: object, callback: Callback) -> None:
    if _BEFORE_COMMIT not in session.info:
        sys.modules["sqlalchemy.event"].listen(session, "before_commit", _before_commit)
    session.info.setdefault(_BEFORE_COMMIT, {}).setdefault(scope, []).append(callback)


def _before_commit(session: Any) -> None:
    scope = session.get_nested_transaction() or session
    while callbacks := session.info[_BEFORE_COMMIT].pop(scope, None):  # One may add another.
        for callback in callbacks:
            callback()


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
    scope = session if transaction.parent is None else transaction
    session.info.get(_BEFORE_COMMIT, {}).pop(scope, None)
    if pending:
        _listen_for_commits(session)
