import os
from urllib.parse import urlsplit

from config.settings import *  # noqa: F403
from config.settings import INSTALLED_APPS

from katalyst_threads.stores import DjangoStore

from .plan import LEASE

_url = urlsplit(os.environ["SOAK_DATABASE"])

DEBUG = False  # Or Django keeps each query, which looks like a leak.
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "soak_app.urls"
INSTALLED_APPS = [*INSTALLED_APPS, "soak_app"]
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
KATALYST_STORE = DjangoStore(lease=LEASE)  # What "database" gives, with a shorter lease.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(created).3f %(process)d %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
}
