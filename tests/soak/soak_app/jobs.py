import os
import time
from datetime import timedelta

from katalyst_threads import ConcurrencyLimit, JobCancelled, Retry, current_run, sleep
from katalyst_threads.django import scheduler

from .models import Run
from .plan import CALL_SECONDS, LIMIT, PARTNERS, TICK_SECONDS

# A body fails while the database is down, and `at_least_once` does not repeat a failure.
RELIABLE = {"at_least_once": True, "retry": Retry(attempts=60, delay=0.5, factor=1)}


def work(job, item, seconds):
    row = Run.objects.create(job=job, item=item, pid=os.getpid(), started=time.time())
    rows = Run.objects.filter(pk=row.pk)
    try:
        sleep(seconds)
    except JobCancelled:
        rows.update(ended=time.time())
        raise
    rows.update(ended=time.time(), finished=True)


@scheduler.cron("tick", "* * * * * ?", missed="all", max_lateness=timedelta(hours=1), **RELIABLE)
def tick():
    work("tick", round(current_run().scheduled_at.timestamp()), TICK_SECONDS)


@scheduler.task("ship", threads=2, concurrency=ConcurrencyLimit("shipping", LIMIT), **RELIABLE)
def ship(order_id):
    work("ship", order_id, CALL_SECONDS)


def declare_partner(name):
    @scheduler.task(name, **RELIABLE)
    def tell_partner(order_id):
        work(name, order_id, CALL_SECONDS)

    return tell_partner


tasks = {"ship": ship} | {name: declare_partner(name) for name in PARTNERS}
