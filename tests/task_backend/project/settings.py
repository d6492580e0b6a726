"""The tests choose the package of the tasks, the database and any further settings."""

import json
import os
from importlib.util import find_spec

from katalyst_threads import Retry

PACKAGE = os.environ["TASKS_PACKAGE"]
SECRET_KEY, ALLOWED_HOSTS, TIME_ZONE = "test", ["*"], "Asia/Tokyo"
ROOT_URLCONF, WSGI_APPLICATION = "config.urls", "config.wsgi.application"
INSTALLED_APPS = ["shop", "katalyst_threads.django"] + ["django_tasks"] * bool(
    find_spec("django_tasks")
)
DATABASES = {"default": json.loads(os.environ["DATABASE"])}
KATALYST_OPTIONS = {"propagate": ["shop.context.tenant"]}
TASKS = {
    "default": {
        "BACKEND": "katalyst_threads.django.TaskBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"queues": {"mail": {"threads": 1, "retry": Retry(delay=0)}}},
    },
    "any": {"BACKEND": "katalyst_threads.django.TaskBackend", "QUEUES": []},
    "immediate": {"BACKEND": f"{PACKAGE}.backends.immediate.ImmediateBackend", "QUEUES": []},
}

if "mysql" in DATABASES["default"]["ENGINE"]:
    import pymysql

    pymysql.install_as_MySQLdb()

exec(os.environ.get("MORE_SETTINGS", ""))
