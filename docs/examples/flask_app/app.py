"""A nightly job, reminders that views schedule and cancel, and the status page behind a login.

It needs Flask-SQLAlchemy, as well as the `flask` extra:

    pip install Flask-SQLAlchemy
    ADMIN_PASSWORD=choose-one flask run

Then: curl -d text=hello -d seconds=5 localhost:5000/reminders, and log in at localhost:5000
To cancel the first one: curl -X DELETE localhost:5000/reminders/1
With several workers set SECRET_KEY too, or each makes its own and a login holds in only one.
"""

import os
import secrets

from flask import Flask, redirect, request, session
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.schema import CreateTable
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from katalyst_threads import Retry
from katalyst_threads.dashboard import dashboard
from katalyst_threads.flask import FlaskScheduler

db = SQLAlchemy()
jobs = FlaskScheduler(time_zone="UTC")


class Reminder(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    text = db.Column(db.String, nullable=False)
    sent = db.Column(db.Boolean, nullable=False, default=False)


@jobs.cron("clear-sent", "0 0 2 * * ?", at_least_once=True)  # Every night at 02:00:00.
def clear_sent_reminders():
    db.session.execute(db.delete(Reminder).where(Reminder.sent))
    db.session.commit()


@jobs.task("remind", retry=Retry(attempts=5, delay=60), max_execution_time=30)
def remind(reminder_id):
    reminder = db.session.get(Reminder, reminder_id)
    if reminder and not reminder.sent:  # After a crash, a call may run twice.
        print(f"Reminder: {reminder.text}", flush=True)
        reminder.sent = True
        db.session.commit()


def create_app(**config):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///reminders.db"
    app.config["KATALYST_STORE"] = "sqlite:///jobs.db"
    app.config["SECRET_KEY"] = os.environ.get("SECRET_KEY") or secrets.token_hex()
    app.config["ADMIN_PASSWORD"] = os.environ.get("ADMIN_PASSWORD")
    app.config.update(config)
    db.init_app(app)
    jobs.init_app(app)
    with app.app_context(), db.engine.begin() as connection:
        # db.create_all() looks first and creates after, so workers that boot together collide.
        connection.execute(CreateTable(Reminder.__table__, if_not_exists=True))

    @app.post("/reminders")
    def add_reminder():
        seconds = max(request.form.get("seconds", 0, type=int), 0)
        db.session.add(reminder := Reminder(text=request.form["text"]))
        db.session.flush()  # This gives it its id.
        remind.schedule(reminder.id, after=seconds, key=reminder.id, session=db.session)
        db.session.commit()
        return {"id": reminder.id}, 201

    @app.delete("/reminders/<int:reminder_id>")
    def cancel_reminder(reminder_id):
        return "", 204 if remind.unschedule(reminder_id) else 404

    @app.route("/", methods=["GET", "POST"])
    def login():
        given, password = request.form.get("password", ""), app.config["ADMIN_PASSWORD"]
        if password and secrets.compare_digest(given.encode(), password.encode()):
            session["admin"] = True
            return redirect("/jobs/")
        return '<form method="post"><input type="password" name="password"><button>Log in</button>'

    def is_admin(environ):
        with app.request_context(environ):
            return session.get("admin", False)

    page = dashboard(jobs.scheduler_for(app), authorize=is_admin)
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/jobs": page})
    return app
