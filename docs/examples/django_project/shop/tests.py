from datetime import timedelta

from django.contrib.auth.models import User
from django.core import mail
from django.test import TestCase, TransactionTestCase

from katalyst_threads.django import scheduler
from katalyst_threads.testing import VirtualClock, simulate

from .models import Cart


class Reminders(TransactionTestCase):  # A job's thread cannot see into a TestCase's transaction.
    def test_only_a_cart_that_was_not_checked_out_gets_one(self):
        clock = VirtualClock()
        with simulate(scheduler, clock):
            for name in ("ann", "bob"):
                self.client.force_login(User.objects.create_user(name, f"{name}@example.com"))
                cart = self.client.post("/carts/").json()
            self.client.post(f"/carts/{cart['id']}/check-out/")
            clock.advance(timedelta(minutes=29))
            self.assertEqual(mail.outbox, [])
            clock.advance(timedelta(minutes=1))
            self.assertEqual([each.to for each in mail.outbox], [["ann@example.com"]])


class ClearCarts(TransactionTestCase):
    def test_a_cart_is_cleared_on_the_night_after_its_week(self):
        clock = VirtualClock()
        Cart.objects.create(touched_at=clock.now())
        with simulate(scheduler, clock, only="clear-carts"):
            clock.advance(timedelta(days=7))
            self.assertEqual(Cart.objects.count(), 1)
            clock.advance(timedelta(hours=25))
            self.assertEqual(Cart.objects.count(), 0)


class StatusPage(TestCase):
    def test_it_is_for_staff_only(self):
        self.assertEqual(self.client.get("/jobs/").status_code, 403)
        self.client.force_login(User.objects.create(username="admin", is_staff=True))
        self.assertContains(self.client.get("/jobs/"), "clear-carts")
