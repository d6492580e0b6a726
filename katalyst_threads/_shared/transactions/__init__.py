"""The app's open transaction, in Django or SQLAlchemy: writing inside it, or after its commit.

Neither is imported here: if the app has not imported one, it has no transaction of that kind.
"""

import threading
from collections.abc import Hashable
from typing import Any

from ..._base.errors import SchedulerConfigurationError, show
from ...stores._app.django import DjangoDatabase
from ...stores._store import Backend
from . import django, sqlalchemy
from .transaction import AfterCommit, Transaction


def open_scopes() -> set[Hashable]:
    """Return the `scope` of each transaction that is open now."""
    return django.open_scopes() | sqlalchemy.open_scopes()


def uncommitted_change(task_key: str, key: str) -> Any:
    """Return this thread's last change to a call in a transaction that is still open, if any."""
    for each in reversed((*django.commit_callbacks(), *sqlalchemy.commit_callbacks())):
        if not isinstance(each, AfterCommit) or each.is_done:
            continue
        if each.thread_id == threading.get_ident() and (task_key, key) in each.changes:
            return each.changes[task_key, key]
    return None


def open_transaction(session: object, store: Backend, what: str) -> Transaction | None:
    """Return the open transaction of a SQLAlchemy session, of a Django alias, or else Django's."""
    if session is not None and not isinstance(session, str):
        return sqlalchemy.transaction_of(session, store, what)
    handler = django.connection_handler()
    if session is not None:
        aliases = list(handler.settings) if handler else []
        if (alias := session.strip()) not in aliases:
            among = f", among {show(aliases)}" if aliases else ""
            raise SchedulerConfigurationError(
                f"{what} session must be a SQLAlchemy Session, such as db.session, or a key of "
                f"Django's DATABASES{among}; got {show(session)}."
            )
        return django.transaction_of(alias, store, what)
    if not handler:
        return None
    if isinstance(store, DjangoDatabase) and (
        own := django.transaction_of(store.alias, store, what)
    ):
        return own
    return django.transaction_of("default", store, what)
