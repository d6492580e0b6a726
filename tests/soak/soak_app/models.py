from django.db import models


class Order(models.Model):
    """Written in the same transaction as its calls, so it says whether they committed."""

    id = models.IntegerField(primary_key=True)
    placed = models.FloatField()
    tasks = models.JSONField()


class Run(models.Model):
    """One start of a job's body. `item` is the second of a tick, or the order of a call."""

    job = models.TextField()
    item = models.BigIntegerField()
    pid = models.IntegerField()
    started = models.FloatField()
    ended = models.FloatField(null=True, db_index=True)
    finished = models.BooleanField(default=False)
