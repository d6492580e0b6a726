import os
from urllib.parse import urlsplit

from config.settings import *  # noqa: F403
from config.settings import INSTALLED_APPS

from katalyst_threads import Retry
from katalyst_threads.stores import DjangoStore

from .plan import LEASE, POLL

_url = urlsplit(os.environ["SOAK_DATABASE"])

DEBUG = False  # Or Django keeps each query, which looks like a leak.
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "soak_app.urls"
INSTALLED_APPS = list(dict.fromkeys([*INSTALLED_APPS, "django_tasks", "soak_app"]))
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _url.path[1:],
        "USER": _url.username,
        "PASSWORD": _url.password,
        "HOST": _url.hostname,
        "PORT": _url.port,
        "OPTIONS": {"application_name": f"soak-{os.getpid()}"},  # To count by process.
    }
}
KATALYST_STORE = DjangoStore(lease=LEASE, poll=POLL)  # What "database" gives, with a shorter lease.
# A body fails while the database is down, and `at_least_once` does not repeat a failure.
SOAK_RETRY = Retry(attempts=60, delay=0.5, factor=1)
TASKS = {
    "default": {
        "BACKEND": "katalyst_threads.django.TaskBackend",
        "QUEUES": [],
        "OPTIONS": {"threads": 1, "retry": SOAK_RETRY},
    }
}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(created).3f %(process)d %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
}
