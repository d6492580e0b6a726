"""Back ends for Django's own tasks, each with its own worker: python task_backends.py django_tasks NAME URL

django-ox needs Python 3.12.
"""

import json
import os
import sys
import time
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command

COUNT = 2000
CONTENDERS = {
    "katalyst-threads": ("katalyst_threads.django", "TaskBackend", ["scheduler", "run"]),
    "django-ox": ("django_ox", "backend.OxBackend", ["ox_worker", "--concurrency=1"]),
    "django-tasks-db": ("django_tasks_db", "DatabaseBackend", ["db_worker", "--no-startup-delay"]),
}
result, starts = {}, []


def set_up(name, url):
    (app, backend, _), parts = CONTENDERS[name], urlsplit(url)
    login = {"USER": parts.username, "PASSWORD": parts.password, "HOST": parts.hostname}
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts.path[1:],
        "PORT": parts.port,
    }
    options = {"threads": 1, "packages": ["task_backends"]} if "katalyst" in name else {}
    settings.configure(
        INSTALLED_APPS=[app],
        DATABASES={"default": database | login},
        TASKS={"default": {"BACKEND": f"{app}.{backend}", "OPTIONS": options}},
        LOGGING={
            "version": 1,
            "root": {"handlers": ["none"], "level": "ERROR"},
            "handlers": {"none": {"class": "logging.NullHandler"}},
        },
    )
    django.setup(), call_command("migrate", verbosity=0)


def work(number):
    starts.append(time.perf_counter())
    if len(starts) == COUNT:
        result["drain"] = (COUNT - 1) / (starts[-1] - starts[0])
        os.write(output, json.dumps(result).encode()), os._exit(0)
    return number


def django_tasks(name, url):
    """Tasks a second, with results kept. The drain is timed from the first start to the last."""
    global work, output
    output, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)  # The workers print.
    set_up(name, url)
    from django.tasks import task

    work, began = task(work), time.perf_counter()
    for number in range(COUNT):
        work.enqueue(number)
    result["enqueue"] = COUNT / (time.perf_counter() - began)
    os.dup2(nowhere, 2)
    call_command(*CONTENDERS[name][2])


if __name__ == "__main__":
    getattr(__import__("task_backends"), sys.argv[1])(*sys.argv[2:])  # No task may be in __main__.
