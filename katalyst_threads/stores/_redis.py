"""Redis, through redis-py: a hash for each key, and a script for each kind of request."""

from collections.abc import Sequence
from typing import Any

from .._base.errors import SchedulerConfigurationError, missing_extra
from .._base.time import SECOND, Duration, Micros
from ._calls import CallTable
from ._network import NetworkBackend
from ._redis_calls import LIST_TASKS, OF_CALLS, RedisCalls
from ._store import TIMEOUT, Connection, Row, Store, Write

# A key that holds no hash gives the error as its text, so that only its job counts as damaged.
_READ = """
local reply = redis.call('TIME')
for _, key in ipairs(KEYS) do
    local row = redis.pcall('HMGET', key, 'version', 'record')
    if row.err and not string.find(row.err, 'WRONGTYPE') then return row end
    reply[#reply + 1] = row.err and {'', row.err} or row
end
return reply
"""
# Each write has two keys and four values: the old version, the new one, the text and the extra
# text. Without an extra key, the first is given twice.
_SWAP = """
local written = {}
for i = 0, #KEYS / 2 - 1 do
    local key, extra_key = KEYS[2 * i + 1], KEYS[2 * i + 2]
    local old_version, version, text, extra_text = unpack(ARGV, 4 * i + 1, 4 * i + 4)
    if (redis.pcall('HMGET', key, 'version')[1] or '') == old_version then
        redis.call('HSET', key, 'version', version, 'record', text)
        if extra_key ~= key then
            redis.call('DEL', extra_key)
            redis.call('HSET', extra_key, 'version', version, 'record', extra_text)
        end
        written[#written + 1] = i
    end
end
return written
"""
_DELETE = "for _, key in ipairs(KEYS) do redis.pcall('DEL', key) end"
_PREFIX = "katalyst:"


class RedisStore(Store):
    """Shares jobs across machines, in Redis keys that begin with `katalyst:`.

    Args:
        url: Such as `redis://:password@host`. Nothing connects until it is used.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own,
            of up to 100 characters.
        lease: How long after a process dies its run is given up, in seconds (0.1 at least) or as
            a `timedelta`.
        poll: How often a process announces itself and looks for changes from the others, in
            seconds (0.01 at least). `None` is never, for a database that scales to zero when idle.

    Raises:
        SchedulerConfigurationError: If an argument is wrong, or the `redis` extra is missing.

    Example:
        >>> Scheduler(store=RedisStore(url, namespace="shop"))
    """

    def __init__(
        self,
        url: str,
        *,
        namespace: str = "default",
        lease: Duration = 30,
        poll: Duration | None = 1,
    ) -> None:
        super().__init__(RedisBackend(url), namespace, lease, poll)


class RedisBackend(NetworkBackend):
    """A Redis server."""

    schemes = ("redis", "rediss", "unix")

    def _parse(self) -> None:
        try:
            self.connect()  # The socket opens only with the first request.
        except ImportError:
            raise SchedulerConfigurationError(missing_extra("RedisStore", "redis")) from None

    def connect(self) -> Connection:
        return _RedisConnection(self._url)


class _RedisConnection:
    """A bare connection, as the client's own pool and retries would outlast the timeout."""

    def __init__(self, url: str) -> None:
        import redis

        pool: Any = redis.ConnectionPool.from_url(  # Options in the URL win over these.
            url,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            decode_responses=True,
            encoding_errors="replace",
        )
        self._connection = pool.make_connection()

    @property
    def calls(self) -> CallTable:
        return RedisCalls(self._run)

    def read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros]:
        seconds, fraction, *rows = self._run(_READ, keys, [])
        found = {key: Row(*row) for key, row in zip(keys, rows, strict=True) if row != [None, None]}
        return found, int(seconds) * SECOND + int(fraction)

    def swap(self, writes: Sequence[Write]) -> set[str]:
        keys, values = [], []
        for each in writes:
            keys += [each.key, each.extra_key or each.key]
            values += [each.old_version or "", each.version, each.text, each.extra_text]
        return {writes[index].key for index in self._run(_SWAP, keys, values)}

    def delete(self, keys: Sequence[str]) -> None:
        self._run(_DELETE, keys, [])

    def keys(self, prefix: str) -> list[str]:
        cursor, found = "0", set[str]()
        while True:  # A namespace is percent-encoded, so it holds no wildcard.
            self._connection.send_command(
                "SCAN", cursor, "MATCH", f"{_PREFIX}{prefix}*", "COUNT", 1000
            )
            cursor, names = self._connection.read_response()
            found.update(e.removeprefix(_PREFIX) for e in names if not OF_CALLS.search(e))
            if cursor == "0":
                return list(found)

    def tasks(self, prefix: str) -> list[str]:
        return [each.removeprefix(_PREFIX) for each in self._run(LIST_TASKS, [prefix], [])]

    def close(self) -> None:
        self._connection.disconnect()

    def _run(self, script: str, keys: Sequence[str], values: Sequence[str | int]) -> Any:
        names = [_PREFIX + key for key in keys]
        self._connection.send_command("EVAL", script, len(names), *names, *values)
        return self._connection.read_response()
