"""Throwaway stores on loopback. Each can be stopped, hung, and edited behind the scheduler's back."""

import glob
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

import pytest

from katalyst_threads.stores import PostgresStore, RedisStore, SQLiteStore

from . import ROOT, missing, needs
from .frameworks import store_through
from .processes import Process, free_port, is_listening, write

PASSWORD = "s3cret-word"


def program(name):
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    return shutil.which(
        name, path=os.pathsep.join([*debian, os.environ["PATH"], "/usr/sbin"])
    ) or missing(name)


class Server:
    process = None

    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="katalyst-test-")), free_port()

    def store(self, **options):
        return self.kind(self.url, **options)

    def setting(self, url=None):
        """Give what a user would pass as `store=`."""
        return url or self.url

    def source(self, **options):
        """Give lines of Python that set `store`, for another process."""
        address = str(getattr(self, "path", self.url))
        kind = self.kind.__name__
        return (
            f"from katalyst_threads.stores import {kind}\nstore = {kind}({address!r}, **{options})"
        )

    def launch(self, command, **options):
        self.process = Process(command, self.folder / "log", self.folder, **options)
        self.process.until(self.answers)

    def answers(self):
        with suppress(Exception):
            return self.connections() >= 0

    def stop(self):
        self.process.send(signal.SIGINT)
        self.process.finish()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def between_writes(self):
        """Hold for a moment in which a process can be frozen without freezing the store."""
        return nullcontext()

    def close(self):
        if self.process:
            self.stop()
        shutil.rmtree(self.folder)


class SQLite(Server):
    kind, dialect = SQLiteStore, "sqlite"

    def __init__(self):
        super().__init__()
        self.path = self.folder / "jobs.db"
        self.url = f"sqlite:///{self.path}"

    def store(self, **options):
        return SQLiteStore(self.path, **options)

    def sql(self, statement):
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            return database.execute(statement).fetchall()

    def empty(self):
        for path in self.folder.iterdir():
            path.unlink()

    def records(self):
        with closing(sqlite3.connect(self.path, timeout=30)) as database:
            rows = database.execute("SELECT key, record FROM katalyst_jobs").fetchall()
        return {key: json.loads(text) for key, text in rows if text}

    @contextmanager
    def hung(self):
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=30)) as database:
            database.execute("BEGIN EXCLUSIVE")
            yield

    stopped = between_writes = hung


class Postgres(Server):
    kind, dialect = PostgresStore, "postgresql"

    def __init__(self):
        self.driver, initdb = needs("psycopg"), program("initdb")
        super().__init__()
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.user = "nobody" if os.geteuid() == 0 else None  # It will not run as root.
        if self.user:
            shutil.chown(self.folder, self.user)
        (self.folder / "password").write_text(PASSWORD)
        command = [
            initdb,
            "-D",
            "data",
            "-U",
            "tester",
            "--pwfile=password",
            "-A",
            "password",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
        self.start()

    def start(self):
        self.launch(
            [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""],
            user=self.user,
        )

    def connect(self, **options):
        return self.driver.connect(self.url, **options)

    def sql(self, statement):
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def empty(self):
        self.sql("DROP TABLE IF EXISTS katalyst_jobs, katalyst_calls, katalyst_runs")

    def records(self):
        return {key: json.loads(text) for key, _, text in self.sql("TABLE katalyst_jobs") if text}

    def connections(self):
        return self.sql(
            "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
        )[0][0]

    @contextmanager
    def hung(self):
        with self.driver.connect(self.url) as connection:
            connection.execute("LOCK TABLE katalyst_jobs")
            yield


class Standby(Postgres):
    """A copy of a PostgreSQL server that streams its changes, and can take its place."""

    def __init__(self, primary):
        Server.__init__(self)
        self.primary, self.driver, self.user = primary, primary.driver, primary.user
        self.url = primary.url.replace(f":{primary.port}", f":{self.port}")
        if self.user:
            shutil.chown(self.folder, self.user)
        command = [program("pg_basebackup"), "-D", "data", "-d", primary.url]
        command += ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
        self.start()

    def make_synchronous(self):
        """Return once this has every commit that the primary has acknowledged, or ever will."""
        sql = self.primary.sql
        self.process.until(
            lambda: sql("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'")
        )
        sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        sql("SELECT pg_reload_conf()")
        self.process.until(
            lambda: sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'")
        )
        sql("CHECKPOINT")  # Commits wait only once the checkpointer has read the setting.
        [[written]] = sql("SELECT pg_current_wal_flush_lsn()")
        self.process.until(
            lambda: sql(f"SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= '{written}'")
        )

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]
        self.primary = None


class Redis(Server):
    kind, dialect = RedisStore, None

    def __init__(self):
        self.driver, self.program = needs("redis"), program("redis-server")
        super().__init__()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        self.launch(
            [
                self.program,
                "--bind",
                "127.0.0.1",
                "--port",
                self.port,
                "--requirepass",
                PASSWORD,
                "--appendonly",
                "yes",
            ]
        )

    def answers(self):
        with suppress(Exception):
            return self.command("DBSIZE") >= 0  # Unlike INFO, it fails while the data is loading.

    def command(self, *words):
        with self.driver.Redis.from_url(self.url) as client:
            return client.execute_command(*words)

    def empty(self):
        self.command("FLUSHALL")

    def records(self):
        with self.driver.Redis.from_url(self.url, decode_responses=True) as client:
            texts = {key: client.hget(key, "record") for key in client.scan_iter(_type="hash")}
        return {
            key.removeprefix("katalyst:"): json.loads(text) for key, text in texts.items() if text
        }

    def connections(self):
        return self.command("INFO")["connected_clients"] - 1

    @contextmanager
    def hung(self):
        self.process.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send(signal.SIGCONT)


class MariaDB(Server):
    """Also MySQL 8, if the variable MYSQLD names its program."""

    dialect = "mysql"

    def __init__(self):
        self.driver, mysql = needs("pymysql"), os.environ.get("MYSQLD")
        self.program = mysql or program("mariadbd")
        super().__init__()
        self.url = f"mysql://tester:{PASSWORD}@127.0.0.1:{self.port}/shop"
        self.options = ["--no-defaults", f"--datadir={self.folder / 'data'}"]
        # A server that starts deletes the temporary tables in its tmpdir, even another server's.
        self.options += [f"--tmpdir={self.folder}"]
        self.options += ["--innodb-flush-log-at-trx-commit=0", "--skip-log-bin"]  # For speed.
        self.options += ["--user=root"] * (os.geteuid() == 0)
        self.options += ["--innodb-log-file-size=16M"] * (not mysql)
        (self.folder / "init.sql").write_text(
            "CREATE DATABASE IF NOT EXISTS shop;\n"
            f"CREATE USER IF NOT EXISTS tester@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO tester@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        if mysql:
            command = [mysql, *self.options, "--initialize-insecure"]
            self.options += ["--mysqlx=OFF"]
        else:
            command = [program("mariadb-install-db"), *self.options, "--skip-test-db"]
        subprocess.run(command, check=True, capture_output=True)
        self.start()

    def start(self):
        files = [f"--socket={self.folder / 'socket'}", f"--init-file={self.folder / 'init.sql'}"]
        network = ["--bind-address=127.0.0.1", f"--port={self.port}", "--skip-name-resolve"]
        self.launch([self.program, *self.options, *files, *network])

    def stop(self):
        self.process.send(signal.SIGTERM)
        self.process.finish()

    def connect(self, **options):
        return self.driver.connect(
            host="127.0.0.1",
            port=self.port,
            user="tester",
            password=PASSWORD,
            database="shop",
            **options,
        )

    def sql(self, statement):
        with self.connect(autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else cursor.rowcount

    def empty(self):
        self.sql("DROP TABLE IF EXISTS katalyst_jobs, katalyst_calls, katalyst_runs")

    def records(self):
        rows = self.sql("SELECT `key`, record FROM katalyst_jobs")
        return {key.decode(): json.loads(text) for key, text in rows if text}

    def connections(self):
        return sum(row[1] == "tester" for row in self.sql("SHOW PROCESSLIST")) - 1

    @contextmanager
    def hung(self):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("LOCK TABLES katalyst_jobs WRITE")
            yield


class Through:
    """One of the servers above, as an app's own database."""

    def __init__(self, framework, server):
        self.framework, self.server = framework, server

    def __getattr__(self, name):
        return getattr(self.server, name)

    def store(self, **options):
        return store_through(self.framework, self.url, **options)

    def setting(self, url=None):
        return store_through(self.framework, url or self.url)

    def source(self, **options):
        return (
            f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
            "from support.frameworks import store_through\n"
            f"store = store_through({self.framework!r}, {self.url!r}, **{options})"
        )


@contextmanager
def row_locked(server, table, key):
    """Hold one row in an open transaction, as an app or a person might."""
    where = f"{table}.key = '{key}'" + " AND task = 'default:task'" * (table == "katalyst_calls")
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT 1 FROM {table} WHERE {where} FOR UPDATE")
        assert cursor.fetchall()
        yield
        connection.rollback()


@contextmanager
def pooler(server):
    """Put PgBouncer, in transaction mode, in front of a PostgreSQL server, and yield its URL."""
    folder, port = server.folder / "pooler", free_port()
    write(folder / "users", f'"tester" "{PASSWORD}"')
    write(
        folder / "pgbouncer.ini",
        f"""
        [databases]
        postgres = host=127.0.0.1 port={server.port}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = plain
        auth_file = users
        pool_mode = transaction
        default_pool_size = 1
        """,
    )
    command = [program("pgbouncer"), "pgbouncer.ini"]
    process = Process(command, folder / "log", folder, user=server.user)
    process.until(lambda: is_listening(port))
    try:
        yield server.url.replace(f":{server.port}", f":{port}")
    finally:
        process.kill()
        shutil.rmtree(folder)


def on(*kinds):
    """Run a test on these kinds of store."""
    return pytest.mark.parametrize("server", kinds, indirect=True)


KINDS = {"sqlite": SQLite, "postgres": Postgres, "redis": Redis}
SERVERS = {**KINDS, "mysql": MariaDB}
APP_SERVERS = ["django-postgres", "django-mysql", "sqlalchemy-postgres", "sqlalchemy-mysql"]
APP_KINDS = [*APP_SERVERS, "django-sqlite", "sqlalchemy-sqlite"]
FEW_APP_KINDS = ["django-mysql", "sqlalchemy-postgres", "django-sqlite"]
"""For slow tests: each database, and each way of running statements that `KINDS` lacks."""
