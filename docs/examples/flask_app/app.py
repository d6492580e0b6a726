"""Reminders in a table, a job that sweeps it, and the status page behind a login.

    ADMIN_PASSWORD=choose-one flask run

Then: curl -d text=hello -d seconds=5 localhost:5000/reminders, and log in at localhost:5000
With several workers set SECRET_KEY too, or each makes its own and a login holds in only one.
"""

import os
import secrets
from datetime import UTC, datetime, timedelta

from flask import Flask, redirect, request, session
from flask_sqlalchemy import SQLAlchemy
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from katalyst_threads import current_run
from katalyst_threads.dashboard import dashboard
from katalyst_threads.flask import FlaskScheduler

db = SQLAlchemy()
jobs = FlaskScheduler()


class Reminder(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    text = db.Column(db.String, nullable=False)
    due_at = db.Column(db.DateTime(timezone=True), nullable=False, index=True)
    sent = db.Column(db.Boolean, nullable=False, default=False)


@jobs.fixed_delay("send-reminders", 5, max_execution_time=60)
def send_reminders():
    due = db.select(Reminder).where(~Reminder.sent, Reminder.due_at <= datetime.now(UTC))
    for reminder in db.session.scalars(due.order_by(Reminder.due_at).limit(100)).all():
        current_run().raise_if_cancelled()
        print(f"Reminder: {reminder.text}", flush=True)
        reminder.sent = True
        db.session.commit()  # One by one, so that a crash repeats one reminder at most.


def create_app(**config):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///reminders.db"
    app.config["SECRET_KEY"] = os.environ.get("SECRET_KEY") or secrets.token_hex()
    app.config["ADMIN_PASSWORD"] = os.environ.get("ADMIN_PASSWORD")
    app.config.update(config)
    db.init_app(app)
    jobs.init_app(app)
    with app.app_context():
        db.create_all()

    @app.post("/reminders")
    def add_reminder():
        due_at = datetime.now(UTC) + timedelta(seconds=request.form.get("seconds", 0, type=int))
        db.session.add(Reminder(text=request.form["text"], due_at=due_at))
        db.session.commit()
        return "Saved\n", 201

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
