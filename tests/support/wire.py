"""A fixture that counts and loses the requests of every SQLite store."""

import pytest

from katalyst_threads.stores._sqlite.connection import SQLiteConnection


class Wire:
    """Counts the round trips to a SQLite store, and fails them while `down` or as `lose` says."""

    def __init__(self):
        self.requests = 0
        self.down = self.down_after_loss = False
        self.lose = []
        """For each of the next writes, whether its reply is lost."""


@pytest.fixture
def wire(monkeypatch):
    wire = Wire()

    def make_unreliable(name):
        method = getattr(SQLiteConnection, name)

        def request(connection, argument):
            wire.requests += 1
            if wire.down:
                raise OSError("down")
            result = method(connection, argument)
            if name == "swap" and wire.lose and wire.lose.pop(0):
                wire.down = wire.down_after_loss
                raise OSError("reply lost")
            return result

        monkeypatch.setattr(SQLiteConnection, name, request)

    make_unreliable("read")
    make_unreliable("swap")
    return wire
