"""URLs as other tools write them. They are only parsed: nothing here connects."""

import traceback

import pytest

from katalyst_threads import Scheduler, SchedulerConfigurationError
from katalyst_threads.stores import PostgresStore
from katalyst_threads.stores._redis.store import _RedisConnection
from katalyst_threads.stores._store import backend_of
from katalyst_threads.stores._url import open_store
from support import needs


def libpq_options(store):
    return needs("psycopg.conninfo").conninfo_to_dict(backend_of(store)._url)


@pytest.mark.parametrize(
    ("url", "kind", "expected"),
    [
        ("valkey://a.invalid/2", "Connection", {"host": "a.invalid", "db": 2}),
        ("valkeys://a.invalid", "SSLConnection", {"host": "a.invalid"}),
        ("redis+ssl://a.invalid", "SSLConnection", {"cert_reqs": 2}),
        ("redis+tls://a.invalid?ssl_cert_reqs=CERT_NONE", "SSLConnection", {"cert_reqs": 0}),
        ("rediss://a.invalid?ssl_cert_reqs=CERT_REQUIRED", "SSLConnection", {"cert_reqs": 2}),
        ("redis://a.invalid?family=0&db=3", "Connection", {"db": 3}),
        (
            "redis+socket:///no/r.sock?virtual_host=1",
            "UnixDomainSocketConnection",
            {"path": "/no/r.sock", "db": 1},
        ),
    ],
)
def test_a_redis_url_is_read_as_it_is_meant(url, kind, expected):
    needs("redis")
    unopened = _RedisConnection(backend_of(open_store(url))._url)._connection
    assert type(unopened).__name__ == kind
    assert {name: getattr(unopened, name) for name in expected} == expected


@pytest.mark.parametrize("scheme", ["postgis", "timescale", "postgresql+psycopg2"])
def test_a_postgres_url_is_read_as_it_is_meant(scheme):
    needs("psycopg")
    store = open_store(f"{scheme}://a.invalid/shop?pgbouncer=true&sslmode=require")
    assert libpq_options(store) == {"host": "a.invalid", "dbname": "shop", "sslmode": "require"}


@pytest.mark.parametrize("make_store", [open_store, PostgresStore])
def test_sqlalchemys_url_keeps_its_password_and_does_not_show_it(make_store):
    needs("psycopg")
    given = {"password": "PASS @/+", "options": "-c search_path=a+b"}
    url = needs("sqlalchemy").URL.create(
        "postgresql", "me", given["password"], "a.invalid", query={"options": given["options"]}
    )
    store = make_store(url)
    assert libpq_options(store) == {"user": "me", "host": "a.invalid", **given}
    assert "PASS" not in repr(store)


def test_a_sqlite_url_is_decoded_unless_its_file_exists_as_written(tmp_path):
    url = f"sqlite:///{tmp_path}/my%20jobs.db"
    assert str(open_store(url)).endswith("/my jobs.db")
    (tmp_path / "my%20jobs.db").touch()
    assert str(open_store(url)) == url


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ({"ENGINE": "postgresql", "PASSWORD": "PASS"}, 'KATALYST_STORE = "database"'),
        ("redis+sentinel://:PASS@a.invalid", "Begin it with one of redis://"),
        ("postgresql+ssl://me:PASS@a.invalid", "Begin it with one of postgresql://"),
        ("redis:///no/r.sock", "unix:///"),
        ("redis://:PASS@a.invalid/1/cache", "database's number"),
        ("redis+socket://no/r.sock", "whole path"),
        ("postgresql://me:***@a.invalid", r"not str\(url\)"),
        ("postgresql://me:PASS@a.invalid?sslmode=require&schema=x", "the option 'schema'"),
        ("postgresql://a.invalid?password=PASS&PASS=x", "a later option"),
        ("redis://:PASS@a.invalid?ssl=true", "the option 'ssl'"),
        ("redis://:PASS@a.invalid?ssl_cert_reqs=none", "'ssl_cert_reqs' for redis://"),
        ("redis://:PASS@a.invalid?socket_timeout=soon", "the option 'socket_timeout'"),
    ],
)
def test_what_cannot_be_read_as_meant_is_refused_with_the_remedy(url, remedy):
    needs("psycopg"), needs("redis")
    with pytest.raises(SchedulerConfigurationError, match=remedy) as caught:
        Scheduler(store=url)
    assert "PASS" not in "".join(traceback.format_exception(caught.value))
