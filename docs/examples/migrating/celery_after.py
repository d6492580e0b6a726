from work import backup, poll, report

from katalyst_threads import Scheduler, cron, fixed_rate

scheduler = Scheduler(time_zone="UTC")
scheduler.jobs(
    fixed_rate("poll", 5 * 3600, poll, initial_delay=5 * 3600, overrun="coalesce"),
    cron("report", "30 7 * * 1-5", report, dialect="crontab"),
    cron("backup", "0 4 1-7 * sun", backup, dialect="apscheduler"),
)
