"""A Flask app whose store is its own database."""

import queue
import re
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from test_in_sqlalchemy import url_of

from katalyst_threads import SchedulerConfigurationError
from katalyst_threads._scheduler.scheduler import supervisor_of
from support import PATIENCE, ROOT, needs
from support.processes import write

flask, flask_sqlalchemy, sqlalchemy = map(needs, ("flask", "flask_sqlalchemy", "sqlalchemy"))
FlaskScheduler = needs("katalyst_threads.flask").FlaskScheduler


class Site:
    def __init__(self, **config):
        self.app, self.ran = flask.Flask(__name__), queue.Queue()
        self.app.config.update(config)
        self.db, jobs = flask_sqlalchemy.SQLAlchemy(self.app), FlaskScheduler(self.app)
        self.scheduler, self.remind = jobs.scheduler_for(self.app), jobs.task("remind")(self.note)

        @self.app.get("/<value>")
        def view(value):
            self.remind.schedule(value, key=value, session=self.db.session)
            assert self.remind.get(value) is None
            if value != "undone":
                self.db.session.commit()
            return ""

    def note(self, value):
        self.ran.put(value)

    def get(self, path):
        assert self.app.test_client().get(path).status_code == 200

    def close(self):
        self.scheduler.close(PATIENCE)
        with self.app.app_context():
            for engine in self.db.engines.values():
                engine.dispose()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.delenv("KATALYST_STORE", raising=False)
    with ExitStack() as stack:

        def site(store, url, binds=(), **config):
            config |= {"SQLALCHEMY_DATABASE_URI": url, "SQLALCHEMY_BINDS": dict(binds)}
            stack.callback((made := Site(KATALYST_STORE=store, **config)).close)
            return made

        yield site


@pytest.mark.parametrize("bind", [None, "Jobs"])
def test_a_call_is_part_of_the_requests_transaction(site, database, bind):
    url = url_of(database)
    made = site("database:Jobs", "sqlite://", {bind: url}) if bind else site("database", url)
    made.get("/undone")
    made.get("/kept")
    assert made.ran.get(timeout=PATIENCE) == "kept"
    made.scheduler.close(PATIENCE)
    with made.app.app_context():
        made.remind.schedule("inside", session=made.db.session)
        connection = made.db.session.connection({"bind": made.db.engines[bind]})
        assert connection.exec_driver_sql("SELECT count(*) FROM katalyst_calls").scalar() == 1
    assert made.ran.empty()


@pytest.mark.parametrize(
    "typed", [" DATABASE\n", "database:", "database://", "database:default", "Database://default"]
)
def test_the_setting_as_people_type_it(site, tmp_path, typed):
    site(typed, f"sqlite:///{tmp_path}/app.db").remind.schedule(1)
    assert (tmp_path / "app.db").exists()


def test_mistakes_are_refused_with_the_remedy(site):
    with pytest.raises(SchedulerConfigurationError, match="no bind 'jbos'.*'database:jobs'"):
        site("database:jbos", "sqlite://", {"jobs": "sqlite://"})
    with pytest.raises(SchedulerConfigurationError, match='"database" is the app'):
        site("db", "sqlite://")
    with pytest.raises(SchedulerConfigurationError, match=r"Call db.init_app\(app\) before"):
        FlaskScheduler(flask.Flask(__name__), store="database")


def test_a_database_in_memory_does_no_harm_under_test(site, caplog):
    made = site("database", "sqlite://", TESTING=True)
    made.get("/undone")
    made.get("/kept")
    assert [call.key for call in made.remind.calls()] == ["kept"]
    assert not [each for each in caplog.records if each.levelname in ("WARNING", "ERROR")]


def test_the_manuals_filter_keeps_alembic_from_dropping_the_tables(site, database, tmp_path):
    compare = needs("alembic.autogenerate").compare_metadata
    configure = needs("alembic.migration").MigrationContext.configure
    (code,) = re.findall(
        r"```python\n(def include_name.*?)```", (ROOT / "docs/flask.md").read_text(), re.S
    )
    include_name = runpy.run_path(write(tmp_path / "recipe.py", code))["include_name"]
    made = site("database", url_of(database))
    made.get("/kept")
    assert made.ran.get(timeout=PATIENCE)
    sqlalchemy.Table("theirs", made.db.metadata, sqlalchemy.Column("id", sqlalchemy.Integer))
    with made.app.app_context(), made.db.engine.connect() as connection:
        plain, filtered = (
            str(compare(configure(connection, opts=options), made.db.metadata))
            for options in ({}, {"include_name": include_name})
        )
    assert "katalyst_jobs" in plain and "katalyst_calls" in plain
    assert "katalyst" not in filtered and "theirs" in filtered


@pytest.mark.parametrize("has_table", [False, True])
def test_on_sqlite_get_does_not_queue_behind_a_write_that_waits_for_the_caller(
    site, tmp_path, has_table
):
    made = site("database", f"sqlite:///{tmp_path}/app.db")
    calls = supervisor_of(made.scheduler).process().tasks().call_client
    with made.app.app_context(), ThreadPoolExecutor() as pool:
        if has_table:
            made.remind.schedule("earlier", after=1000)
        made.remind.schedule("kept", key="kept", session=made.db.session)
        is_writing = threading.Event()
        write = pool.submit(calls.write, lambda table: is_writing.set() or table.purge("task", 0))
        assert is_writing.wait(PATIENCE) and made.remind.get("kept") is None
        made.db.session.commit()
        write.result(PATIENCE)
