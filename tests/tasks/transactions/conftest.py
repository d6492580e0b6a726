import functools
from contextlib import ExitStack, closing

import pytest

from support.servers import MariaDB, SQLite


@pytest.fixture(scope="session")
def databases(servers):
    """Give the server of a kind, started on first use."""
    with ExitStack() as stack:

        @functools.cache
        def own(kind):
            return stack.enter_context(closing({"mysql": MariaDB, "sqlite": SQLite}[kind]()))

        yield lambda kind: servers(kind) if kind == "postgres" else own(kind)


@pytest.fixture(params=["postgres", "mysql", "sqlite"])
def database(request, databases):
    """Each kind in turn, without the scheduler's tables."""
    server = databases(request.param)
    server.empty()
    return server
