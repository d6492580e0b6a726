from datetime import datetime

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger
from work import backup, launch, poll, report, sale

scheduler = BackgroundScheduler(timezone="Europe/Madrid")
scheduler.add_job(poll, "interval", hours=5, id="poll")
scheduler.add_job(report, "cron", day_of_week="0-4", hour=9, misfire_grace_time=600, id="report")
scheduler.add_job(backup, CronTrigger.from_crontab("30 4 1-7 * 6", "Europe/Madrid"), id="backup")
scheduler.add_job(launch, "date", run_date=datetime(2030, 3, 28, 12), id="launch")
opens, closes = datetime(2030, 3, 29), datetime(2030, 4, 2)
scheduler.add_job(sale, "interval", hours=6, start_date=opens, end_date=closes, id="sale")
