import pytest

from support.cluster import Cluster


@pytest.fixture
def process(make, servers, monkeypatch):
    server = servers("sqlite")
    server.empty()
    return Cluster(make, server, monkeypatch)
