import os

from billing.views import ask_for_total, read_total
from django.contrib import admin
from django.urls import include, path
from django.utils.crypto import constant_time_compare
from shop import views

from katalyst_threads.django import dashboard_urls


def is_staff(request):
    return request.user.is_staff


def is_probe_or_staff(request):
    token, given = os.environ.get("PROBE_TOKEN"), request.headers.get("X-Probe-Token", "")
    return bool(token and constant_time_compare(given, token)) or is_staff(request)


status_page = dashboard_urls(
    authorize=is_staff,
    authorize_health=is_probe_or_staff,
)
urlpatterns = [
    path("admin/", admin.site.urls),
    path("carts/", views.open_cart),
    path("carts/<int:cart_id>/check-out/", views.check_out),
    path("accounts/<int:account_id>/total/", ask_for_total),
    path("totals/<key>/", read_total),
    path("jobs/", include(status_page)),
]
