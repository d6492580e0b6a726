from datetime import timedelta

from django.contrib.auth.models import User
from django.test import TestCase, TransactionTestCase

from katalyst_threads.django import scheduler
from katalyst_threads.testing import VirtualClock

from .models import Cart


class ClearCarts(TransactionTestCase):  # A job's thread cannot see into a TestCase's transaction.
    def test_a_cart_is_cleared_on_the_night_after_its_week(self):
        clock = VirtualClock()
        Cart.objects.create(touched_at=clock.now())
        with scheduler.copy(clock=clock):
            clock.advance(timedelta(days=7))
            self.assertEqual(Cart.objects.count(), 1)
            clock.advance(timedelta(hours=25))
            self.assertEqual(Cart.objects.count(), 0)


class StatusPage(TestCase):
    def test_it_is_for_staff_only(self):
        self.assertEqual(self.client.get("/jobs/").status_code, 403)
        self.client.force_login(User.objects.create(username="admin", is_staff=True))
        self.assertContains(self.client.get("/jobs/"), "clear-carts")
