"""The status page, behind Django's own login."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path

from .._base.validation import check_callable
from ..dashboard._routes import ROUTES, respond
from ._project import project_scheduler


def dashboard_urls(*, authorize: Callable[[HttpRequest], object]) -> list[URLPattern]:
    """Give the status page's routes, for `path("jobs/", include(dashboard_urls(authorize=...)))`.

    `authorize(request)` tells whether this request may see them.
    """
    check_callable(authorize, "dashboard_urls: authorize", "request")

    def view(request: HttpRequest, route: str) -> HttpResponse:
        environ = {**request.META, "PATH_INFO": route, "REQUEST_METHOD": request.method}
        status, headers, body = respond(project_scheduler(), environ, lambda: authorize(request))
        return HttpResponse(body, status=status, headers=headers)

    return [path(route.lstrip("/"), view, {"route": route}) for route in ROUTES]
