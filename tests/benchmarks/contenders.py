"""Each scheduler behind one interface: bodies at a period, each with its own phase."""

import logging
import threading
import time
from datetime import UTC, datetime


def store_at(address):
    """Take a URL, perhaps after "django " or "sqlalchemy ", which then reaches that database."""
    framework, _, url = (address or "").rpartition(" ")
    if not framework:
        return url or None
    import sqlalchemy

    from katalyst_threads import stores

    if framework == "sqlalchemy":
        return stores.SQLAlchemyStore(sqlalchemy.create_engine(url))
    import django
    import pymysql
    from django.conf import settings

    url = sqlalchemy.make_url(url)
    if not settings.configured:
        pymysql.install_as_MySQLdb()
        engine = f"django.db.backends.{url.get_backend_name().replace('sqlite', 'sqlite3')}"
        login = {"USER": url.username, "PASSWORD": url.password, "HOST": url.host, "PORT": url.port}
        settings.configure(DATABASES={"default": {"ENGINE": engine, "NAME": url.database, **login}})
        django.setup()
    return stores.DjangoStore()


class Katalyst:
    def __init__(self, store=None, **options):
        from loguru import logger

        from katalyst_threads import Scheduler, fixed_rate

        logger.remove()
        logger.add(lambda message: None, level="DEBUG")  # The default sink's level, in silence.
        self.scheduler, self.declare = Scheduler(store=store_at(store), **options), fixed_rate

    def add(self, name, period, delay, body):
        self.scheduler.jobs(self.declare(name, period, body, initial_delay=delay))

    def replace(self, name, period, body):
        self.scheduler.jobs(self.declare(name, period, body, initial_delay=period), replace=True)

    def start(self):
        self.scheduler.start()

    def first_ticks(self):
        return [job.next_run_at.timestamp() for job in self.scheduler.status()]

    def close(self):
        self.scheduler.close(None)


class APScheduler:
    """As it comes: a BackgroundScheduler with a pool of ten threads."""

    def __init__(self):
        from apscheduler.schedulers.background import BackgroundScheduler
        from apscheduler.triggers.interval import IntervalTrigger

        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self.scheduler, self.trigger = BackgroundScheduler(timezone=UTC), IntervalTrigger
        self.origin, self.ticks = time.time(), []

    def add(self, name, period, delay, body):
        first = datetime.fromtimestamp(self.origin + delay, UTC)
        self.scheduler.add_job(
            body, self.trigger(seconds=period, start_date=first, timezone=UTC), id=name
        )
        self.ticks.append(first.timestamp())

    def replace(self, name, period, body):
        self.scheduler.reschedule_job(name, trigger=self.trigger(seconds=period, timezone=UTC))

    def start(self):
        self.scheduler.start()

    def first_ticks(self):
        return self.ticks

    def close(self):
        self.scheduler.shutdown()


class Floor:
    """A bare thread for each job, around Event.wait."""

    def __init__(self):
        self.stop, self.threads, self.delays = threading.Event(), [], []

    def add(self, name, period, delay, body):
        def loop():
            due = self.origin + delay
            while not self.stop.wait(due - time.monotonic()):
                body()
                due += period

        self.threads.append(threading.Thread(target=loop, daemon=True))
        self.delays.append(delay)

    def start(self):
        self.origin, self.wall = time.monotonic(), time.time()
        for thread in self.threads:
            thread.start()

    def first_ticks(self):
        return [self.wall + delay for delay in self.delays]

    def close(self):
        self.stop.set()
        for thread in self.threads:
            thread.join()


CONTENDERS = {"katalyst-threads": Katalyst, "APScheduler": APScheduler, "bare threads": Floor}
