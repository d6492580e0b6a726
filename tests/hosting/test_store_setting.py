"""`KATALYST_STORE` in the environment, and a store with options in the settings. None connects."""

from datetime import timedelta

import pytest

from katalyst_threads import stores
from katalyst_threads._scheduler.scheduler import supervisor_of
from support import needs

OPTIONS = {"namespace": "shop", "lease": 60, "poll": 0.1}
KEPT = ("shop", timedelta(seconds=60), timedelta(seconds=0.1))
DEFAULTS = ("default", timedelta(seconds=30), timedelta(seconds=1))


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return needs("flask").Flask("app", instance_path=str(tmp_path))


@pytest.fixture
def store_used(app, monkeypatch):
    def store_used(in_settings, in_environment):
        monkeypatch.setenv("KATALYST_STORE", in_environment)
        app.config["KATALYST_STORE"] = in_settings
        jobs = needs("katalyst_threads.flask").FlaskScheduler(app)
        return supervisor_of(jobs.scheduler_for(app)).settings.store

    return store_used


def options_of(store):
    return store.namespace, store.lease, store.poll


@pytest.mark.parametrize(
    ("kind", "given", "url", "options"),
    [
        ("SQLite", "jobs.db", "sqlite:///./jobs.db", KEPT),
        ("SQLite", "jobs.db", "sqlite:///other.db", DEFAULTS),
        ("SQLite", "jobs.db", "redis://localhost", DEFAULTS),
        ("Postgres", "postgresql://localhost/a", "postgresql://localhost/a", KEPT),
        ("Postgres", "postgresql+psycopg://localhost/a", "postgres://u:p@localhost:5432/a", KEPT),
        ("Postgres", "postgresql://localhost/a", "postgresql://localhost/b", DEFAULTS),
        ("Postgres", "postgresql://localhost/a", "postgresql://localhost:5433/a", DEFAULTS),
        ("Postgres", "postgresql://?dbname=a", "postgresql://?dbname=b", DEFAULTS),
        ("Redis", "redis://localhost", "redis://localhost:6379/0", KEPT),
        ("Redis", "redis://localhost", "redis://localhost/1", DEFAULTS),
    ],
)
def test_a_url_keeps_the_options_of_the_same_store(store_used, kind, given, url, options):
    needs("psycopg"), needs("redis")
    store = store_used(getattr(stores, f"{kind}Store")(given, **OPTIONS), url)
    assert options_of(store) == options
    assert url.startswith("sqlite") or str(store) == url.replace("u:p", "***")


def test_none_in_the_environment_still_wins(store_used):
    assert store_used(stores.SQLiteStore("jobs.db", **OPTIONS), "none") is None


@pytest.mark.parametrize(
    ("name", "file", "options"), [("database", "a.db", KEPT), ("database:b", "b.db", DEFAULTS)]
)
def test_flask_keeps_the_options_of_the_same_database(app, store_used, name, file, options):
    app.config.update(
        SQLALCHEMY_DATABASE_URI="sqlite:///a.db", SQLALCHEMY_BINDS={"b": "sqlite:///b.db"}
    )
    needs("flask_sqlalchemy").SQLAlchemy(app)
    engine = needs("sqlalchemy").create_engine("sqlite:///a.db")
    store = store_used(stores.SQLAlchemyStore(engine, **OPTIONS), name)
    assert options_of(store) == options and str(store).endswith(file)


@pytest.mark.parametrize("site", ["django"], indirect=True)
@pytest.mark.parametrize(
    ("alias", "name", "printed"),
    [
        ("default", "database", "DjangoStore 0.1"),
        ("other", "database:other", "DjangoStore 0.1"),
        ("other", "database", "DjangoStore 1.0"),
        ("default", "sqlite:///site.db", "SQLiteStore 0.1"),
        ("missing", "sqlite:///jobs.db", "SQLiteStore 1.0"),
    ],
)
def test_django_keeps_the_options_of_the_same_database(site, alias, name, printed):
    with (site.folder / "settings.py").open("a") as file:
        file.write(
            "\nfrom katalyst_threads.stores import DjangoStore\n"
            "DATABASES['other'] = dict(DATABASES['default'])\n"
            f"KATALYST_STORE = DjangoStore({alias!r}, poll=0.1)"
        )
    program = (
        "import django; django.setup(); from katalyst_threads.django import scheduler\n"
        "store = scheduler._supervisor.settings.store\n"
        "print(type(store).__name__, store.poll.total_seconds())"
    )
    assert site.python("-c", program, KATALYST_STORE=name).finish().strip() == printed
