from datetime import timedelta

from katalyst_threads import current_run
from katalyst_threads.django import scheduler

from .models import Cart


@scheduler.cron("clear-carts", "0 0 2 * * ?")
def clear_abandoned_carts():
    Cart.objects.filter(touched_at__lt=current_run().scheduled_at - timedelta(days=7)).delete()
