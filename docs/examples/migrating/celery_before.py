from celery import Celery
from celery.schedules import crontab

app = Celery()
app.conf.beat_schedule = {
    "poll": {"task": "work.poll", "schedule": 5 * 3600},
    "report": {"task": "work.report", "schedule": crontab(minute=30, hour=7, day_of_week="1-5")},
    "backup": {
        "task": "work.backup",
        "schedule": crontab(minute=0, hour=4, day_of_month="1-7", day_of_week="sun"),
    },
}
