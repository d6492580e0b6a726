from django.db import models


class Account(models.Model):
    cents_a_day = models.IntegerField(default=100)


class Invoice(models.Model):
    account = models.ForeignKey(Account, models.CASCADE)
    due = models.DateTimeField()
    cents = models.IntegerField()
