from django.db import models


class Order(models.Model):
    """Written in the same transaction as its calls, so it says whether they committed."""

    id = models.IntegerField(primary_key=True)
    placed = models.FloatField()
    calls = models.JSONField()
    """Pairs of a task and an item."""


class Run(models.Model):
    """One start of a job's body. `item` is the second of a tick, or the argument of a call."""

    job = models.TextField()
    item = models.BigIntegerField()
    pid = models.IntegerField()
    started = models.FloatField()
    alive = models.FloatField()
    """When it last showed that it was running. A run that is killed leaves no `ended`."""
    ended = models.FloatField(null=True, db_index=True)
    finished = models.BooleanField(default=False)


class Step(models.Model):
    """One step of `bill`. It has no unique constraint, so only the checkpoint keeps it single."""

    item = models.BigIntegerField()
    number = models.IntegerField()
    run = models.BigIntegerField()


class Export(models.Model):
    """A call of `export`, and when and in which process its `cancel` returned."""

    item = models.BigIntegerField(primary_key=True)
    cancelled = models.FloatField(null=True, db_index=True)
    cancelled_by = models.IntegerField(null=True)


class Mail(models.Model):
    """One of Django's own tasks, and the id by which to ask for its result."""

    item = models.BigIntegerField(primary_key=True)
    result_id = models.TextField()
