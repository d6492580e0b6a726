from django.db import transaction
from django.http import JsonResponse
from django.urls import path


@transaction.atomic
def enqueue(request, name):
    from shop import tasks

    return JsonResponse({"id": getattr(tasks, name).enqueue().id})


def result(request, result_id):
    from shop import package

    found = package.default_task_backend.get_result(result_id)
    errors = [each.exception_class.__name__ for each in found.errors]
    value = found.return_value if found.status == "SUCCESSFUL" else None
    return JsonResponse(
        {"status": found.status, "workers": found.worker_ids, "errors": errors, "value": value}
    )


urlpatterns = [path("enqueue/<name>", enqueue), path("result/<slug:result_id>", result)]
