"""`eager`, `KATALYST_EAGER` and `run_calls` in the tests of a Django or Flask app."""

import pytest

from katalyst_threads.testing import eager, run_calls
from support import needs
from support.processes import write

JOBS = """
    from contextvars import ContextVar
    from django.db import transaction
    from katalyst_threads.django import scheduler

    tenant, seen = ContextVar("tenant"), []

    @scheduler.task("count")
    def count():
        from django.contrib.contenttypes.models import ContentType
        with transaction.atomic():
            seen.append((ContentType.objects.filter(app_label="mine").count(), tenant.get(None)))
"""
TESTS = """
    from contextlib import suppress
    from contextvars import Context
    from django.contrib.contenttypes.models import ContentType
    from django.db import connection, transaction
    from django.test import TestCase, override_settings
    from katalyst_threads.django import scheduler
    from katalyst_threads.testing import VirtualClock, eager, recording, run_calls, simulate
    from shop.jobs import count, seen, tenant

    class Tasks(TestCase):
        def setUp(self):
            self.enterContext(recording(scheduler))
            self.assertEqual(list(count.calls()), [])
            ContentType.objects.create(app_label="mine", model="row")
            self.connection = connection.connection
            seen.clear()

        def tearDown(self):
            count.schedule(after=60)
            self.assertIs(connection.connection, self.connection)
            self.assertEqual(ContentType.objects.filter(app_label="mine").count(), 1)

        def test_eager(self):
            with eager(scheduler), transaction.atomic():
                Context().run(lambda: (tenant.set("acme"), count.enqueue()))
                self.assertEqual(seen, [(1, "acme")])

        @override_settings(KATALYST_EAGER=True)
        def test_setting(self):
            count.enqueue()
            self.assertEqual(seen, [(1, None)])

        def test_run_calls(self):
            with self.captureOnCommitCallbacks(execute=True):
                with transaction.atomic():
                    count.enqueue()
                with suppress(KeyError), transaction.atomic():
                    count.enqueue()
                    raise KeyError
                count.enqueue()
                self.assertEqual((run_calls(scheduler), seen), (2, [(1, None)] * 2))
            self.assertEqual(run_calls(scheduler), 0)

        def test_an_ended_block_counts_as_committed(self):
            with transaction.atomic():
                count.schedule(key="seen"), count.schedule(key="removed")
            self.assertEqual(len(list(count.calls())), 2)
            count.unschedule("removed")
            self.assertEqual(run_calls(scheduler), 1)

        def test_simulate(self):
            with self.assertLogs("katalyst_threads", "WARNING") as logs, simulate(scheduler, VirtualClock()):
                pass
            self.assertRegex(logs.output[0], r"eager\\(\\) or run_calls\\(\\)")

    class WithoutRecording(TestCase):
        def test_changes_keep_their_order(self):
            with transaction.atomic():
                count.schedule(key="removed")
            count.unschedule("removed")
            self.assertEqual(run_calls(scheduler), 0)
"""
SETTINGS = """
INSTALLED_APPS += ["django.contrib.contenttypes"]
DATABASES["default"]["TEST"] = {"NAME": "test.db"}
KATALYST_STORE, KATALYST_OPTIONS = "sqlite:///jobs.db", {"propagate": ["shop.jobs.tenant"]}
"""


@pytest.mark.parametrize("site", ["django"], indirect=True)
def test_in_djangos_test_case(site):
    write(site.folder / "shop/jobs.py", JOBS), write(site.folder / "shop/tests.py", TESTS)
    with (site.folder / "settings.py").open("a") as file:
        file.write(SETTINGS)
    output = site.command("test", "shop.tests").finish()
    assert "Ran 6 tests" in output and not (site.folder / "jobs.db").exists()


@pytest.fixture
def shop(tmp_path):
    app, orm = needs("flask").Flask("shop"), needs("flask_sqlalchemy")
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/shop.db"
    app.config["KATALYST_STORE"] = f"sqlite:///{tmp_path}/jobs.db"
    db, text = orm.SQLAlchemy(app), needs("sqlalchemy").text
    jobs = needs("katalyst_threads.flask").FlaskScheduler(app)
    app.sql, app.seen, app.db, app.jobs = lambda sql: db.session.execute(text(sql)), [], db, jobs
    app.count = jobs.task("count")(
        lambda: app.seen.append(app.sql("SELECT count(*) FROM t").scalar())
    )
    with app.app_context():
        app.sql("CREATE TABLE t (id)"), db.session.commit()
    yield app
    jobs.scheduler_for(app).close()
    with app.app_context():
        db.engine.dispose()


def test_in_flask_a_call_sees_the_tests_session_and_leaves_it_open(shop, tmp_path):
    shop.testing, scheduler = True, shop.jobs.scheduler_for(shop)
    with shop.app_context():
        shop.sql("INSERT INTO t VALUES (1)")
        with eager(scheduler):
            shop.count.schedule(session=shop.db.session)
        with shop.jobs.bulk():
            shop.count.enqueue()
        assert (run_calls(scheduler), shop.sql("SELECT count(*) FROM t").scalar()) == (1, 1)
        shop.db.session.rollback(), shop.count.enqueue()
    assert (run_calls(scheduler), shop.seen) == (1, [1, 1, 0])
    assert not (tmp_path / "jobs.db").exists()


def test_the_setting_leaves_the_store_alone_until_start_which_warns(shop, tmp_path, caplog):
    shop.config["KATALYST_EAGER"] = " Yes "
    shop.count.enqueue(), shop.count.schedule(after=60)
    assert shop.seen == [0] and not (tmp_path / "jobs.db").exists()
    shop.test_client().get("/")
    assert shop.jobs.scheduler_for(shop).is_running and "KATALYST_EAGER is for tests" in caplog.text
    shop.count.enqueue(), shop.count.schedule(after=60, key="stored")
    assert (shop.seen, [each.key for each in shop.count.calls()]) == ([0, 0], ["stored"])
    shop.config["KATALYST_EAGER"] = "perhaps"
    with pytest.raises(ValueError, match="KATALYST_EAGER must be"):
        shop.count.enqueue()
    del shop.config["KATALYST_EAGER"]
