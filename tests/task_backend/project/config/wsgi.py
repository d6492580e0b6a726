from django.core.wsgi import get_wsgi_application

from katalyst_threads.django import start

application = get_wsgi_application()
start()
