import os

from django.core.asgi import get_asgi_application

from katalyst_threads.django import start

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
application = get_asgi_application()
start()
