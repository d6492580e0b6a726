"""A shop with nightly jobs, tasks, and the status page behind the admin's login.

The app `billing` is the one that docs/django.md builds. The app `shop` clears abandoned carts, and
has a reminder that one view schedules and another cancels.

    python manage.py migrate
    python manage.py createsuperuser
    python manage.py runserver

Then log in at localhost:8000/admin/ and open localhost:8000/jobs/
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    execute_from_command_line()
