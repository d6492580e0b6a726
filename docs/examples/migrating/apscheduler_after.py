from datetime import datetime, timedelta

from work import backup, launch, poll, report, sale

from katalyst_threads import CronExpression, Scheduler, cron, fixed_rate, one_time

five_hours = timedelta(hours=5)
weekdays_at_nine = CronExpression.from_fields(day_of_week="0-4", hour=9)
opens, closes = datetime(2030, 3, 29), datetime(2030, 4, 2)

scheduler = Scheduler(time_zone="Europe/Madrid")
scheduler.jobs(
    fixed_rate("poll", five_hours, poll, initial_delay=five_hours, overrun="skip"),
    cron("report", weekdays_at_nine, report, max_lateness=600),
    cron("backup", "30 4 1-7 * 6", backup, dialect="apscheduler"),
    one_time("launch", launch, at=datetime(2030, 3, 28, 12), max_lateness=1),
    fixed_rate("sale", timedelta(hours=6), sale, start_at=opens, end_at=closes, overrun="skip"),
)
