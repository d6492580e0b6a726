from work import backup, poll, report

from katalyst_threads import Scheduler, cron, fixed_delay

scheduler = Scheduler()
scheduler.jobs(
    fixed_delay("poll", 5 * 3600, poll, initial_delay=5 * 3600),
    cron("report", "30 9 * * *", report, dialect="crontab"),
    cron("backup", "0 4 * * sun", backup, dialect="crontab"),
)
