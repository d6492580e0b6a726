"""The status page, behind Django's own login."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path

from .._base.validation import check_callable
from ..dashboard._routes import ROUTES, respond
from ._project import project_scheduler


def dashboard_urls(*, authorize: Callable[[HttpRequest], object]) -> list[URLPattern]:
    """Give the routes of the status page, `status.json` and `health`.

    Args:
        authorize: Called with each request, to say whether it may see them. If it returns false
            or raises, the answer is 403.

    Raises:
        SchedulerConfigurationError: If `authorize` cannot be called with one argument.

    Example:
        >>> path("jobs/", include(dashboard_urls(authorize=lambda request: request.user.is_staff)))
    """
    check_callable(authorize, "dashboard_urls: authorize", "request")

    def view(request: HttpRequest, route: str) -> HttpResponse:
        environ = {**request.META, "PATH_INFO": route, "REQUEST_METHOD": request.method}
        status, headers, body = respond(project_scheduler(), environ, lambda: authorize(request))
        return HttpResponse(body, status=status, headers=headers)

    return [path(route.lstrip("/"), view, {"route": route}) for route in ROUTES]
