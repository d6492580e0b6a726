"""Redis, through redis-py: one hash for each job, and one fixed script."""

from typing import Any

from .._base.errors import SchedulerConfigurationError, missing_extra
from .._base.time import SECOND, Duration, Micros
from ._network import NetworkBackend
from ._store import TIMEOUT, Connection, Store

# Without arguments it reads, and with them it swaps.
_SCRIPT = """
local found = redis.call('HMGET', KEYS[1], 'version', 'record')
if #ARGV == 0 then return {found[1], found[2], unpack(redis.call('TIME'))} end
if found[1] and found[1] ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'record', ARGV[3])
return 1
"""


class RedisStore(Store):
    """Shares jobs across machines, in Redis keys that begin with `katalyst:`.

    Args:
        url: Such as `redis://:password@host`. Nothing connects until it is used.
        namespace: Schedulers with the same namespace share their jobs. Give each app its own.
        lease: How long after a process dies its run is given up, in seconds or as a `timedelta`.

    Raises:
        SchedulerConfigurationError: If an argument is wrong, or the `redis` extra is missing.

    Example:
        >>> Scheduler(store=RedisStore(url, namespace="shop"))
    """

    def __init__(self, url: str, *, namespace: str = "default", lease: Duration = 30) -> None:
        super().__init__(RedisBackend(url), namespace, lease)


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

        pool: Any = redis.ConnectionPool.from_url(
            url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, decode_responses=True
        )
        self._wire = pool.make_connection()

    def read(self, key: str) -> tuple[str | None, str | None, Micros]:
        version, text, seconds, fraction = self._run(key)
        return version, text, int(seconds) * SECOND + int(fraction)

    def swap(self, key: str, old_version: str | None, version: str, text: str) -> bool:
        return bool(self._run(key, old_version or "", version, text))

    def close(self) -> None:
        self._wire.disconnect()

    def _run(self, key: str, *arguments: str) -> Any:
        self._wire.send_command("EVAL", _SCRIPT, 1, f"katalyst:{key}", *arguments)
        return self._wire.read_response()
