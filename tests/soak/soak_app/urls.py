import json
import os
import time

from config.urls import urlpatterns as example_patterns
from django.db import transaction
from django.http import HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from .jobs import export, receipt, tasks
from .models import Export, Mail, Order
from .tasks import mail


def schedule(name, item):
    if name == "receipt":
        receipt.schedule(item, key=item, once=True)
    elif name == "export":
        Export.objects.create(item=item)
        export.schedule(item, key=item, after=2 * (item % 3 == 0))  # Some are cancelled unbegun.
    elif name == "mail":
        Mail.objects.create(item=item, result_id=mail.enqueue(item).id)
    else:
        tasks[name].schedule(item, key=item)


@csrf_exempt
@transaction.atomic
def place_order(request, order_id, ending):
    calls = json.loads(request.body)
    Order.objects.create(id=order_id, placed=time.time(), calls=calls)
    for name, item in calls:
        schedule(name, item)
    time.sleep(0.05)  # Time for a call that escaped its transaction to be seen.
    transaction.set_rollback(ending == "rollback")
    return HttpResponse()


@csrf_exempt
def cancel_export(request, item):
    export.cancel(item)
    Export.objects.filter(item=item).update(cancelled=time.time(), cancelled_by=os.getpid())
    return HttpResponse()


def endings(request):
    """Say how each export and each of Django's tasks ended, as an app would find that out."""
    exports = [
        [row.item, row.cancelled, row.cancelled_by, getattr(export.get(row.item), "state", None)]
        for row in Export.objects.all()
    ]
    mails = []
    for row in Mail.objects.all():
        result = mail.get_result(row.result_id)
        value = result.return_value if result.status == "SUCCESSFUL" else None
        mails.append([row.item, result.status, value])
    return JsonResponse({"exports": exports, "mails": mails})


urlpatterns = [
    *example_patterns,
    path("ping", lambda request: HttpResponse()),
    path("orders/<int:order_id>/<ending>", place_order),
    path("exports/<int:item>/cancel", cancel_export),
    path("endings", endings),
]
