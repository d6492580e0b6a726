"""Remake the picture of the status page: PYTHONPATH=tests python tests/dashboard/screenshot.py"""

import random
from datetime import UTC, datetime, timedelta

from loguru import logger

from katalyst_threads import Scheduler, cron, current_run, fixed_delay, fixed_rate, one_time, sleep
from katalyst_threads.dashboard import dashboard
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


def sample_scheduler():
    clock = VirtualClock(datetime(2027, 3, 1, 9, 14, tzinfo=UTC))
    jobs = [
        cron("nightly-report", "0 0 2 * * ?", work(420), tags="billing"),
        cron("export-invoices", "0 30 6 * * ?", work(38, refuse), tags="billing"),
        fixed_rate("sync-inventory", 600, work(64), max_execution_time=60, tags="shop"),
        fixed_delay("send-reminders", 300, work(1.4), tags="mail"),
        cron("rebuild-search", "0 9 * * *", work(3000), dialect="crontab", time_zone="UTC"),
        fixed_rate("purge-sessions", 3600, work(0.3)),
        one_time("warm-cache", work(4)),
    ]
    scheduler = Scheduler(jobs, clock=clock, time_zone="Europe/Madrid").start()
    clock.advance(timedelta(days=24, seconds=-170))
    scheduler.handle("purge-sessions").pause()
    return scheduler


if __name__ == "__main__":
    logger.remove()
    app = dashboard(sample_scheduler(), authorize=lambda environ: True)
    with chromium() as browser, serving(app) as url:
        page = browser.new_page(viewport={"width": 1220, "height": 600}, device_scale_factor=1.5)
        page.goto(url)
        page.screenshot(path=ROOT / "docs" / "status-page.png", full_page=True)
