from datetime import timedelta

from django.core.mail import send_mail

from katalyst_threads import Retry, current_run
from katalyst_threads.django import scheduler

from .models import Cart


@scheduler.cron("clear-carts", "0 0 2 * * ?", at_least_once=True)  # Every night at 02:00:00.
def clear_abandoned_carts():
    Cart.objects.filter(touched_at__lt=current_run().scheduled_at - timedelta(days=7)).delete()


@scheduler.task("remind", retry=Retry(attempts=5, delay=60), max_execution_time=30)
def remind(cart_id):
    if cart := Cart.objects.filter(pk=cart_id).first():
        send_mail("Your cart is waiting", "Come back and check out.", None, [cart.email])
