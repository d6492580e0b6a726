import time

from config.urls import urlpatterns as example_patterns
from django.db import transaction
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from .jobs import tasks
from .models import Order


@csrf_exempt
@transaction.atomic
def place_order(request, order_id, ending):
    names = request.GET["tasks"].split(",")
    Order.objects.create(id=order_id, placed=time.time(), tasks=names)
    for name in names:
        tasks[name].schedule(order_id, key=order_id)
    time.sleep(0.05)  # Time for a call that escaped its transaction to be seen.
    transaction.set_rollback(ending == "rollback")
    return HttpResponse()


urlpatterns = [
    *example_patterns,
    path("ping", lambda request: HttpResponse()),
    path("orders/<int:order_id>/<ending>", place_order),
]
