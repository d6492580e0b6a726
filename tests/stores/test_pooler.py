"""PostgreSQL behind PgBouncer in transaction mode, where no session's state lasts."""

import shutil

import pytest

from katalyst_threads import fixed_rate
from support import PATIENCE, nothing
from support.processes import Process, free_port, is_listening, write
from support.servers import PASSWORD, on, program

pytestmark = on("postgres", "django-postgres", "sqlalchemy-postgres")


@pytest.fixture
def pooled_url(server):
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
    pooler = Process(command, folder / "log", folder, user=server.user)
    pooler.until(lambda: is_listening(port))
    yield server.url.replace(f":{server.port}", f":{port}")
    pooler.kill()
    shutil.rmtree(folder)


def test_jobs_and_tasks_run_and_leave_nothing_in_the_shared_session(make, server, pooled_url, logs):
    ran = []
    for _ in range(2):
        scheduler = make(
            fixed_rate("job", 0.01, nothing), clock=None, store=server.setting(pooled_url)
        )
        task = scheduler.task("task")(ran.append)
        for _ in range(10):
            task.schedule(0)
        with scheduler:
            assert scheduler.handle("job").wait_for_runs(10, PATIENCE)
            assert scheduler.handle("task").wait_for_runs(10, PATIENCE)
    assert (len(ran), logs.at("ERROR")) == (20, [])
    with server.driver.connect(pooled_url) as session:
        assert session.execute("TABLE pg_prepared_statements").fetchall() == []
        assert session.execute("SHOW statement_timeout").fetchone() == ("0",)
