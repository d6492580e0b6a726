import work
from flask import Flask
from flask_apscheduler import APScheduler

app = Flask(__name__)
app.config["SCHEDULER_TIMEZONE"] = "Europe/Madrid"
app.config["JOBS"] = [{"id": "poll", "func": "work:poll", "trigger": "interval", "hours": 5}]
jobs = APScheduler()
jobs.init_app(app)


@jobs.task("cron", id="report", day="last", hour=18)
def report():
    with app.app_context():
        work.report()
