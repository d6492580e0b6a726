import pytest

from support.servers import FEW_APP_KINDS, KINDS


@pytest.fixture(params=["memory", *KINDS, *FEW_APP_KINDS])
def anywhere(request, servers, make):
    """Make schedulers on the real clock, with no store and then with each kind in turn."""
    server = None if request.param == "memory" else servers(request.param)
    if server:
        server.empty()

    def anywhere(**options):
        return make(clock=None, store=server and server.store(poll=0.05), **options)

    anywhere.server = server
    return anywhere
