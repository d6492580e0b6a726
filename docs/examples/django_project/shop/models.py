from django.db import models
from django.utils import timezone


class Cart(models.Model):
    email = models.EmailField()
    touched_at = models.DateTimeField(default=timezone.now)
