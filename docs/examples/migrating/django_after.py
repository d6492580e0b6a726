import work

from katalyst_threads import CronExpression
from katalyst_threads.django import scheduler


@scheduler.cron("report", CronExpression.from_fields(day_of_week="mon", hour=8))
def report():
    work.report()
