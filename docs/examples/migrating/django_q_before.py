from datetime import timedelta

from django.utils import timezone
from django_q.tasks import async_task, schedule


def sign_up(user_id):
    async_task("work.send_mail", user_id, template="welcome")
    schedule("work.remind", user_id, next_run=timezone.now() + timedelta(minutes=30))
