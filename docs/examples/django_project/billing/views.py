from django.contrib.admin.views.decorators import staff_member_required
from django.http import Http404, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect

from .jobs import total

FORM = '<form method="post"><button name="csrfmiddlewaretoken" value="{}">Add up</button></form>'


@staff_member_required
def ask_for_total(request, account_id):
    if request.method != "POST":
        return HttpResponse(FORM.format(get_token(request)))
    key = total.enqueue(account_id=account_id)
    return redirect(f"/totals/{key}/")


@staff_member_required
def read_total(request, key):
    if not (call := total.get(key)):
        raise Http404
    return JsonResponse({"state": call.state, "cents": call.result})
