"""PostgreSQL behind PgBouncer in transaction mode, where no session's state lasts."""

import pytest

from katalyst_threads import fixed_rate
from support import PATIENCE, nothing
from support.servers import on, pooler

pytestmark = on("postgres", "django-postgres", "sqlalchemy-postgres")


@pytest.fixture
def pooled_url(server):
    with pooler(server) as url:
        yield url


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
