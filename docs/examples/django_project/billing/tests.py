from datetime import UTC, datetime, timedelta

from django.contrib.auth.models import User
from django.test import TestCase, TransactionTestCase

from katalyst_threads.django import scheduler
from katalyst_threads.testing import VirtualClock, eager, simulate

from .models import Account, Invoice


class Nights(TransactionTestCase):  # A job's thread cannot see into a TestCase's transaction.
    def test_each_account_is_billed_every_night(self):
        Account.objects.bulk_create([Account(), Account()])
        clock = VirtualClock(datetime(2030, 1, 1, 12, tzinfo=UTC))
        with simulate(scheduler, clock):
            clock.advance(timedelta(days=3))
        self.assertEqual(Invoice.objects.count(), 6)


class Views(TestCase):
    def test_a_view_reads_the_total(self):
        account = Account.objects.create()
        Invoice.objects.create(account=account, due=datetime.now(UTC), cents=250)
        self.client.force_login(User.objects.create(username="admin", is_staff=True))
        with eager(scheduler):  # A call runs as it is enqueued.
            response = self.client.post(f"/accounts/{account.pk}/total/", follow=True)
        self.assertEqual(response.json(), {"state": "succeeded", "cents": 250})

    def test_the_status_page_is_for_staff_only(self):
        self.assertEqual(self.client.get("/jobs/").status_code, 403)
        self.client.force_login(User.objects.create(username="admin", is_staff=True))
        self.assertContains(self.client.get("/jobs/"), "bill")
