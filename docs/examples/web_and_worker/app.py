"""One app for a web tier and a worker. docs/processes.md has the commands that start them.

It needs the `flask` extra and gunicorn.
"""

import os

from flask import Flask

from katalyst_threads.flask import FlaskScheduler

app = Flask(__name__)
jobs = FlaskScheduler(app, time_zone="UTC")


@jobs.fixed_rate("refresh-prices", 60)
def refresh_prices():
    print(f"Prices refreshed in process {os.getpid()}", flush=True)


@jobs.cron("reindex", "0 0 3 * * ?", tags=["heavy"])
def reindex():
    print(f"Reindexed in process {os.getpid()}", flush=True)


@app.get("/ping")
def ping():
    return "ok"
