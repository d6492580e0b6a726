from datetime import timedelta

from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from .jobs import remind
from .models import Cart


@require_POST
@login_required
@transaction.atomic
def open_cart(request):
    cart = Cart.objects.create(email=request.user.email)
    remind.schedule(cart.pk, after=timedelta(minutes=30), key=cart.pk)  # Stored at the commit.
    return JsonResponse({"id": cart.pk}, status=201)


@require_POST
@login_required
def check_out(request, cart_id):
    cart = get_object_or_404(Cart, pk=cart_id, email=request.user.email)
    remind.unschedule(cart.pk)
    return HttpResponse(status=204)
