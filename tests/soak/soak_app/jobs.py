import os
import time
from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.db import transaction

from katalyst_threads import ConcurrencyLimit, JobCancelled, RateLimit, current_run, sleep
from katalyst_threads.django import scheduler

from .models import Run, Step
from .plan import CALL_SECONDS, LIMIT, PARTNERS, RATE, STEP_SECONDS, STEPS, TICK_SECONDS

RELIABLE = {"at_least_once": True, "retry": settings.SOAK_RETRY}
KEEP = timedelta(days=7)


@contextmanager
def recorded(job, item):
    now = time.time()
    row = Run.objects.create(job=job, item=item, pid=os.getpid(), started=now, alive=now)
    rows = Run.objects.filter(pk=row.pk)
    try:
        yield row.pk
    except JobCancelled:
        rows.update(ended=time.time())
        raise
    rows.update(ended=time.time(), finished=True)


def note_alive(run_id):
    Run.objects.filter(pk=run_id).update(alive=time.time())


def work(job, item, seconds):
    with recorded(job, item):
        sleep(seconds)


@scheduler.cron("tick", "* * * * * ?", missed="all", max_lateness=timedelta(hours=1), **RELIABLE)
def tick():
    work("tick", round(current_run().scheduled_at.timestamp()), TICK_SECONDS)


@scheduler.task("ship", threads=2, concurrency=ConcurrencyLimit("shipping", LIMIT), **RELIABLE)
def ship(order_id):
    work("ship", order_id, CALL_SECONDS)


@scheduler.task("bill-in-steps", **RELIABLE)
def bill(item):
    run = current_run()
    done = run.checkpoint or 0
    with recorded("bill", item) as run_id:
        for number in range(done + 1, STEPS + 1):
            with transaction.atomic():
                Step.objects.create(item=item, number=number, run=run_id)
                note_alive(run_id)
                # Deaf to cancellation, so that only the save can stop a run that was frozen.
                time.sleep(STEP_SECONDS / 2)
                run.save_checkpoint(number)
                time.sleep(STEP_SECONDS / 2)  # A freeze here holds the checkpoint's lock.


@scheduler.task("receipt", keep=KEEP, **RELIABLE)
def receipt(item):
    work("receipt", item, CALL_SECONDS)


# The check of the rate counts on one thread in each process.
@scheduler.task("charge", threads=1, rate_limit=RateLimit("payments", RATE), **RELIABLE)
def charge(item):
    work("charge", item, 0)


@scheduler.task("export", keep=KEEP, **RELIABLE)
def export(item):
    """Never ends unless it is cancelled."""
    with recorded("export", item) as run_id:
        while True:
            sleep(CALL_SECONDS)
            note_alive(run_id)


def declare_partner(name):
    @scheduler.task(name, **RELIABLE)
    def tell_partner(order_id):
        work(name, order_id, CALL_SECONDS)

    return tell_partner


tasks = {"ship": ship, "bill": bill, "charge": charge} | {
    name: declare_partner(name) for name in PARTNERS
}
