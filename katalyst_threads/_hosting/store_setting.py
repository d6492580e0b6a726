"""Reading `KATALYST_STORE`, which both the environment and the app's settings may have."""

import os
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote, urlsplit

from ..stores._store import Store, backend_of
from ..stores._url import database_alias, open_store

_DEFAULT_PORTS = {"postgresql": 5432, "mysql": 3306, "redis": 6379, "rediss": 6379}


def chosen_store(value: object, in_settings: object, database: Callable[[str], Store]) -> object:
    """Return the `store` option for the value that won.

    The environment can only name a store. So if the settings have an object for the same one, its
    options are kept.
    """
    if str(value).strip().lower() in ("none", ""):
        return None
    if value is in_settings or not isinstance(in_settings, Store):
        return value
    alias = database_alias(value)
    store = open_store(value) if alias is None else database(alias)
    if _are_the_same(store, in_settings):
        store.namespace = in_settings.namespace
        store.lease, store.poll = in_settings.lease, in_settings.poll
    return store


def _are_the_same(one: Store, other: Store) -> bool:
    aliases = [getattr(backend_of(each), "alias", None) for each in (one, other)]
    if all(aliases):  # Two of Django's aliases may be two schemas of one database.
        return aliases[0] == aliases[1]
    try:
        return _location(one) == _location(other)
    except Exception:  # The store that is overridden may lack its alias or its driver here.
        return False


def _location(store: Store) -> object:
    """Return where a store is, in a form that is the same for each spelling and each user."""
    if (address := str(store)).startswith("sqlite:///"):
        return os.path.realpath(address.removeprefix("sqlite:///"))
    url, schemes = urlsplit(address), getattr(backend_of(store), "schemes", {})
    scheme = schemes.get(url.scheme) or schemes.get(url.scheme.partition("+")[0], url.scheme)
    host = url.netloc.rpartition("@")[2].lower().removesuffix(f":{_DEFAULT_PORTS.get(scheme)}")
    name = unquote(url.path).strip("/") or ("0" if scheme.startswith("redis") else "")
    return scheme, host, name, sorted(parse_qsl(url.query))
