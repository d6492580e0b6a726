from django.contrib import admin
from django.urls import include, path
from shop import views

from katalyst_threads.django import dashboard_urls

urlpatterns = [
    path("admin/", admin.site.urls),
    path("carts/", views.open_cart),
    path("carts/<int:cart_id>/check-out/", views.check_out),
    path("jobs/", include(dashboard_urls(authorize=lambda request: request.user.is_staff))),
]
