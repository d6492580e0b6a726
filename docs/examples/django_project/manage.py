"""A shop that clears its abandoned carts, with the status page behind the admin's login.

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
