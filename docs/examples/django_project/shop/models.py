from django.db import models
from django.utils import timezone


class Cart(models.Model):
    touched_at = models.DateTimeField(default=timezone.now)
