import os
from datetime import timedelta

from django.db import transaction

from katalyst_threads import current_run, sleep
from katalyst_threads.django import scheduler

from .models import Account, Invoice


@scheduler.cron("bill", "0 0 2 * * ?", at_least_once=True)  # Every night at 02:00:00.
def bill():
    run = current_run()
    for account in Account.objects.filter(pk__gt=run.checkpoint or 0).order_by("pk"):
        with transaction.atomic():  # The invoice and the checkpoint commit together.
            Invoice.objects.create(account=account, due=run.scheduled_at, cents=account.cents_a_day)
            run.save_checkpoint(account.pk)
        print(f"Process {os.getpid()} billed account {account.pk}", flush=True)
        sleep(1)  # Only so that you have time to kill it.


@scheduler.task("total", keep=timedelta(hours=1))  # Its result can be read for an hour.
def total(*, account_id):
    return sum(Invoice.objects.filter(account=account_id).values_list("cents", flat=True))
