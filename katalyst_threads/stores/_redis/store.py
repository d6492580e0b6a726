"""Redis, through redis-py: a hash for each key, and a script for each kind of request."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from ..._base.errors import SchedulerConfigurationError, missing_extra
from ..._base.time import SECOND, Duration, Micros
from .._calls import CallTable
from .._network import NetworkBackend
from .._runs import RunTable
from .._store import (
    TIMEOUT,
    Booking,
    CommandRefused,
    Connection,
    HintListener,
    Row,
    Store,
    StoreFull,
    Write,
)
from .call_scripts import LIST_TASKS
from .calls import OF_CALLS, RedisCalls
from .runs import RedisRuns

# Redis does not say which command of a script failed, so the scripts call it through these two.
# `try` returns the error for a key of the wrong type, and raises any other.
#
# At `maxmemory`, Redis lets a script write if its first write is one that frees memory. All but the
# one that adds a call begin with such a write, so that a full store can be drained.
_PRELUDE = """
local function checked(command, reply, tolerated)
    local why = type(reply) == 'table' and reply.err
    if why and not (tolerated and string.find(why, tolerated)) then
        error(command .. ' failed: ' .. why, 0)
    end
    return reply
end
local function call(command, ...) return checked(command, redis.pcall(command, ...)) end
local function try(command, ...) return checked(command, redis.pcall(command, ...), 'WRONGTYPE') end
local function ignore_maxmemory() redis.pcall('DEL', 'katalyst:nothing') end
"""
# A key that holds no hash gives the error as its text, so that only its job counts as damaged.
_READ = """
local reply = call('TIME')
for _, key in ipairs(KEYS) do
    local row = try('HMGET', key, 'version', 'record')
    reply[#reply + 1] = row.err and {'', row.err} or row
end
return reply
"""
# Each write has two keys and four values: the old version, the new one, the text and the extra
# text. Without an extra key, the first is given twice.
_SWAP = """
ignore_maxmemory()
local written = {}
for i = 0, #KEYS / 2 - 1 do
    local key, extra_key = KEYS[2 * i + 1], KEYS[2 * i + 2]
    local old_version, version, text, extra_text = unpack(ARGV, 4 * i + 1, 4 * i + 4)
    if (try('HMGET', key, 'version')[1] or '') == old_version then
        call('HSET', key, 'version', version, 'record', text)
        if extra_key ~= key then
            if try('HMGET', extra_key, 'version').err then call('DEL', extra_key) end
            call('HSET', extra_key, 'version', version, 'record', extra_text)
        end
        written[#written + 1] = i
    end
end
return written
"""
# Lua's numbers hold a time exactly until the year 2255.
_BOOK = """
ignore_maxmemory()
local text, now, length, latest_start, latest_valid = ARGV[1], tonumber(ARGV[2]),
    tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local stored = try('HMGET', KEYS[1], 'version')
if stored.err then call('DEL', KEYS[1]) end
local start = tonumber(stored[1] or '') or now
if start < now or start > latest_valid then start = now end
if start > latest_start then return {0, start} end
call('HSET', KEYS[1], 'version', string.format('%.0f', start + length), 'record', text)
return {1, start + length}
"""
_DELETE = "for _, key in ipairs(KEYS) do call('DEL', key) end"
_PREFIX = "katalyst:"
_CHANNEL = f"{_PREFIX}hints"
# `pcall` ignores a refusal: a user who may not publish has no hints, and no error either.
_PUBLISH = f"for _, hint in ipairs(ARGV) do redis.pcall('PUBLISH', '{_CHANNEL}', hint) end"
_NOT_ALLOWED = "[Nn]o permissions|ACL failure|user executing the script can't"
_ACL = "~katalyst:* +eval +time +hmget +hset +del +zadd +zrem +zrangebylex +zcard +scan +select"


class RedisStore(Store):
    """A store in Redis, for several machines. Its keys begin with `katalyst:`.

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

    schemes = (
        dict.fromkeys(("redis", "valkey"), "redis")
        | dict.fromkeys(("rediss", "valkeys", "redis+ssl", "redis+tls"), "rediss")
        | dict.fromkeys(("unix", "redis+socket", "redis+unix"), "unix")
    )

    def _option(self, option: str) -> str | None:
        name, _, value = option.partition("=")
        if name == "virtual_host":  # This option and the next come from Celery's URLs.
            return f"db={value}"
        if name == "ssl_cert_reqs":
            return f"{name}={value.lower().removeprefix('cert_')}"
        return None if option == "family=0" else option  # ioredis's "IPv4 or IPv6", as here.

    def _parse(self) -> None:
        # redis-py would ignore these mistakes, and go to another socket, host or database.
        parts = urlsplit(self._url)
        if parts.scheme == "unix":
            if parts.hostname not in (None, "localhost"):
                raise self._bad_url("Write a socket's whole path, as in unix:///run/redis.sock")
        elif not re.fullmatch(r"/*\d*/*", parts.path):
            raise self._bad_url(
                "End it with the database's number, as in redis://host/0, or write "
                "unix:///run/redis.sock for a socket"
            )
        try:
            _RedisConnection(self._url)  # This does not connect.
        except ImportError:
            raise SchedulerConfigurationError(missing_extra("RedisStore", "redis")) from None

    def connect(self) -> Connection:
        connection = _RedisConnection(self._url)
        connection.open()
        return connection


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

    def open(self) -> None:
        with _as_refusal(PermissionError):
            self._connection.connect()

    @property
    def call_table(self) -> CallTable:
        return RedisCalls(self._run)

    @property
    def run_table(self) -> RunTable:
        return RedisRuns(self._run)

    def read(self, keys: Sequence[str]) -> tuple[dict[str, Row], Micros]:
        seconds, fraction, *rows = self._run(_READ, keys, [], PermissionError)
        found = {key: Row(*row) for key, row in zip(keys, rows, strict=True) if row != [None, None]}
        return found, int(seconds) * SECOND + int(fraction)

    def swap(self, writes: Sequence[Write]) -> set[str]:
        keys, values = [], []
        for each in writes:
            keys += [each.key, each.extra_key or each.key]
            values += [each.old_version or "", each.version, each.text, each.extra_text]
        return {writes[index].key for index in self._run(_SWAP, keys, values, PermissionError)}

    def book(self, booking: Booking) -> tuple[bool, Micros]:
        is_granted, end = self._run(_BOOK, [booking.key], booking[1:])
        return bool(is_granted), int(end)

    def delete(self, keys: Sequence[str]) -> None:
        self._run(_DELETE, keys, [])

    def keys(self, prefix: str) -> list[str]:
        cursor, found = "0", set[str]()
        while True:  # A namespace is percent-encoded, so it holds no wildcard.
            cursor, names = self._send(
                "SCAN", cursor, "MATCH", f"{_PREFIX}{prefix}*", "COUNT", 1000
            )
            found.update(e.removeprefix(_PREFIX) for e in names if not OF_CALLS.search(e))
            if cursor == "0":
                return list(found)

    def tasks(self, prefix: str) -> list[str]:
        return [each.removeprefix(_PREFIX) for each in self._run(LIST_TASKS, [prefix], [])]

    def send_hints(self, hints: Sequence[str]) -> None:
        self._send("EVAL", _PUBLISH, 0, *hints)

    def listen(self) -> HintListener | None:
        try:
            self._send("SUBSCRIBE", _CHANNEL)
        except CommandRefused:
            return None
        return self

    def fileno(self) -> int:
        return int(self._connection._sock.fileno())  # noqa: SLF001  redis-py has no public way.

    def hints(self) -> list[str]:
        found = []
        while self._connection.can_read(0):
            found.append(self._connection.read_response(push_request=True)[-1])
        return found

    def close(self) -> None:
        self._connection.disconnect()

    def _run(
        self,
        script: str,
        keys: Sequence[str],
        values: Sequence[str | int],
        refusal: type[OSError] = CommandRefused,
    ) -> Any:
        names = [_PREFIX + key for key in keys]
        return self._send("EVAL", _PRELUDE + script, len(names), *names, *values, refusal=refusal)

    def _send(self, *words: str | int, refusal: type[OSError] = CommandRefused) -> Any:
        """Send a command. What the ACL forbids is an outage only if no job can run without it."""
        with _as_refusal(refusal):
            self._connection.send_command(*words)
            return self._connection.read_response(push_request=words[0] == "SUBSCRIBE")


@contextmanager
def _as_refusal(refusal: type[OSError]) -> Iterator[None]:
    """Turn an error of the user's ACL into `refusal`, and a lack of memory into `StoreFull`."""
    try:
        yield
    except Exception as error:
        why = re.sub(r" script: [0-9a-f]{40}.*", "", str(error))
        if "used memory > 'maxmemory'" in why:
            raise StoreFull("it is at its maxmemory") from None
        if not re.search(_NOT_ALLOWED, why):
            raise
        raise refusal(f"{why}. Allow the Redis user {_ACL}") from None
