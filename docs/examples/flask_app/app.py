"""A nightly job that resumes after a crash, a task whose result a view reads, and the status page.

docs/flask.md has the commands that run it.
"""

import os
import secrets
from datetime import timedelta

from flask import Flask, abort, redirect, request, session
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.schema import CreateTable
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from katalyst_threads import current_run, sleep
from katalyst_threads.dashboard import dashboard
from katalyst_threads.flask import FlaskScheduler

db = SQLAlchemy()
jobs = FlaskScheduler(time_zone="UTC")


class Account(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    cents_a_day = db.Column(db.Integer, nullable=False, default=100)


class Invoice(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    account_id = db.Column(db.ForeignKey(Account.id), nullable=False)
    due = db.Column(db.DateTime(timezone=True), nullable=False)
    cents = db.Column(db.Integer, nullable=False)


@jobs.cron("bill", "0 0 2 * * ?", at_least_once=True)  # Every night at 02:00:00.
def bill():
    run = current_run()
    left = db.select(Account.id, Account.cents_a_day).where(Account.id > (run.checkpoint or 0))
    for account_id, cents in db.session.execute(left.order_by(Account.id)).all():
        db.session.add(Invoice(account_id=account_id, due=run.scheduled_at, cents=cents))
        run.save_checkpoint(account_id, session=db.session)
        db.session.commit()  # The invoice and the checkpoint commit together.
        print(f"Process {os.getpid()} billed account {account_id}", flush=True)
        sleep(1)  # Only so that you have time to kill it.


@jobs.task("total", keep=timedelta(hours=1))  # Its result can be read for an hour.
def total(*, account_id):
    return sum(db.session.scalars(db.select(Invoice.cents).filter_by(account_id=account_id)))


def create_app(**config):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite:///billing.db"
    app.config["KATALYST_STORE"] = "database"
    app.config["SECRET_KEY"] = os.environ.get("SECRET_KEY") or secrets.token_hex()
    app.config["ADMIN_PASSWORD"] = os.environ.get("ADMIN_PASSWORD")
    app.config.update(config)
    db.init_app(app)
    jobs.init_app(app)  # After db.init_app, and after the config is set.
    with app.app_context(), db.engine.begin() as connection:
        # db.create_all() looks first and creates after, so workers that boot together collide.
        for table in db.metadata.sorted_tables:
            connection.execute(CreateTable(table, if_not_exists=True))

    @app.cli.command("add-accounts")
    def add_accounts():
        db.session.add_all(Account() for _ in range(20))
        db.session.commit()

    @app.post("/accounts/<int:account_id>/total")
    def ask_for_total(account_id):
        key = total.enqueue(account_id=account_id)
        return redirect(f"/totals/{key}", 303)

    @app.get("/totals/<key>")
    def read_total(key):
        call = total.get(key) or abort(404)
        return {"state": call.state, "cents": call.result, "url": request.url}

    @app.route("/", methods=["GET", "POST"])
    def login():
        given, password = request.form.get("password", ""), app.config["ADMIN_PASSWORD"]
        if password and secrets.compare_digest(given.encode(), password.encode()):
            session["admin"] = True
            return redirect("/jobs/")
        return '<form method="post"><input type="password" name="password"><button>Log in</button>'

    def is_admin(environ):  # Put your own login check here.
        with app.request_context(environ):
            return session.get("admin", False)

    page = dashboard(jobs.scheduler_for(app), authorize=is_admin)
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/jobs": page})
    return app
