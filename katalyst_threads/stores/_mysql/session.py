"""Running statements on MySQL and MariaDB, through the app's own driver."""

from collections.abc import Sequence
from typing import Any

from .._sql.session import DriverSession, Rows
from .._store import TIMEOUT

# Under MySQL's default isolation a transaction never sees newer rows, and locks the gaps between
# rows. The SQL comments free the rows that a frozen process has locked. The first is for MariaDB.
# MySQL can only end every idle connection, so it waits longer.
_SETTINGS = (
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    f"""SET autocommit = 1, innodb_lock_wait_timeout = 1, lock_wait_timeout = {TIMEOUT}
        /*M! , idle_transaction_timeout = {2 * TIMEOUT} */
        /*!80000 , wait_timeout = CAST(LEAST(@@wait_timeout, {8 * TIMEOUT}) AS UNSIGNED) */""",
)


class MySQLSession(DriverSession):
    """One connection to the server."""

    def __init__(self, connection: Any, placeholder: str) -> None:
        super().__init__(connection, placeholder)
        for setting in _SETTINGS:
            self._send(setting)

    def _send(self, text: str, values: Sequence[object] = ()) -> Rows:
        return super()._send(text, as_binary(values))


def as_binary(values: Sequence[object]) -> list[object]:
    """Encode text here, so that it arrives whole in whatever character set the connection has."""
    return [each.encode() if isinstance(each, str) else each for each in values]
