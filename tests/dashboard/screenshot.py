"""Remake the picture of the status page: PYTHONPATH=tests python tests/dashboard/screenshot.py"""

import random
import tempfile
from datetime import UTC, datetime, timedelta
from unittest import mock

from loguru import logger

from katalyst_threads import Scheduler, cron, current_run, fixed_delay, fixed_rate, one_time, sleep
from katalyst_threads.dashboard import dashboard
from katalyst_threads.stores import SQLiteStore
from katalyst_threads.testing import VirtualClock
from support import ROOT
from support.browser import chromium, serving


def work(seconds, fail=lambda count: None):
    rng = random.Random(seconds)

    def body():
        sleep(seconds * rng.uniform(0.35, 1))
        fail(current_run().count)

    return body


def refuse(count):
    if count > 21:
        raise ConnectionRefusedError("sftp.example.com:22 refused the connection")


def sample_scheduler(folder):
    clock = VirtualClock(datetime(2027, 3, 24, 9, 14, tzinfo=UTC))
    jobs = [
        cron("build-report", "0 0 * * * ?", work(420), tags="billing"),
        cron("export-invoices", "0 30 * * * ?", work(38, refuse), tags="billing"),
        fixed_rate("sync-inventory", 600, work(64), max_execution_time=60, tags="shop"),
        fixed_delay("send-digests", 1800, work(1.4), tags="mail"),
        cron("rebuild-search", "0 * * * *", work(3000), dialect="crontab", time_zone="UTC"),
        fixed_rate("purge-sessions", 3600, work(0.3)),
        one_time("warm-cache", work(4)),
    ]
    store = SQLiteStore(f"{folder}/jobs.db", lease=600)
    scheduler = Scheduler(jobs, clock=clock, time_zone="Europe/Madrid", store=store)
    remind = scheduler.task("remind", tags="mail")(lambda user: sleep(1 + user % 3))
    for user in range(40):
        remind.schedule(user, after=3600 * user, key=f"user-{user}")
    scheduler.start()
    clock.advance(timedelta(days=1, seconds=-170))
    scheduler.handle("purge-sessions").pause()
    return scheduler


if __name__ == "__main__":
    logger.remove()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("socket.gethostname", return_value="worker-1"),
        sample_scheduler(folder) as scheduler,
        chromium() as browser,
        serving(dashboard(scheduler, authorize=bool, control=bool)) as url,
    ):
        page = browser.new_page(viewport={"width": 1300, "height": 600}, device_scale_factor=1.5)
        page.goto(url)
        page.screenshot(path=ROOT / "docs" / "status-page.png", full_page=True)
