import work
from flask import Flask

from katalyst_threads import CronExpression
from katalyst_threads.flask import FlaskScheduler

app = Flask(__name__)
jobs = FlaskScheduler(time_zone="Europe/Madrid")
jobs.init_app(app)


@jobs.fixed_rate("poll", 5 * 3600, initial_delay=5 * 3600, overrun="skip")
def poll():
    work.poll()


@jobs.cron("report", CronExpression.from_fields(day="last", hour=18))
def report():
    work.report()
