"""The status page, behind Django's own login."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.conf import settings
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, URLPattern, get_script_prefix, is_valid_path, path
from django.views.decorators.csrf import csrf_exempt

from .._base.validation import check_callable
from ..dashboard._request import Request
from ..dashboard._routes import ROUTES, respond
from ._project import project_scheduler


def dashboard_urls(
    *,
    authorize: Callable[[HttpRequest], object],
    control: Callable[[HttpRequest], object] | None = None,
    authorize_health: Callable[[HttpRequest], object] | None = None,
) -> list[URLPattern]:
    """Return the routes of the status page, `status.json`, `health` and `action`.

    Args:
        authorize: Called with each request, to say whether it may see them. If it returns false
            or raises, the answer is 403.
        control: Called in the same way, to say whether the request may also pause, resume and run
            jobs, and run and remove calls. Each action is logged with `request.user`. Without it
            nothing can be changed.
        authorize_health: Takes the place of `authorize` for `health` alone, and exempts that route
            from `LoginRequiredMiddleware`, so that a probe can reach it without signing in.

    Raises:
        SchedulerConfigurationError: If one of these cannot be called with one argument.

    Example:
        >>> path("jobs/", include(dashboard_urls(authorize=lambda request: request.user.is_staff)))
    """
    check_callable(authorize, "dashboard_urls: authorize", "request")
    if control is not None:
        check_callable(control, "dashboard_urls: control", "request")
    views = dict.fromkeys(ROUTES, _view(authorize, control))
    if authorize_health is not None:
        from django.contrib.auth.decorators import login_not_required  # Slow to import.

        check_callable(authorize_health, "dashboard_urls: authorize_health", "request")
        views["/health"] = login_not_required(_view(authorize_health, None))
    return [path(route.lstrip("/"), view, {"route": route}) for route, view in views.items()]


def _view(
    authorize: Callable[[HttpRequest], object], control: Callable[[HttpRequest], object] | None
) -> Callable[..., HttpResponse]:
    @csrf_exempt  # `respond` checks where a post comes from, which needs no token.
    def view(request: HttpRequest, route: str) -> HttpResponse:
        environ = {
            **request.META,
            "PATH_INFO": route,
            "REQUEST_METHOD": request.method,
            "wsgi.url_scheme": request.scheme,
        }
        asked = Request(
            environ,
            authorize=partial(authorize, request),
            control=None if control is None else partial(control, request),
            form=lambda: {name: request.POST.get(name, "") for name in request.POST},
            user=partial(_user_name, request),
            sign_in_link=partial(_sign_in_link, request),
        )
        status, headers, body = respond(project_scheduler(), asked)
        return HttpResponse(body, status=status, headers=headers)

    # Under ATOMIC_REQUESTS a call would be removed only after the page had reported it.
    for alias in connections:
        view = transaction.non_atomic_requests(alias)(view)
    return view


def _sign_in_link(request: HttpRequest) -> tuple[str, str]:
    """Link to a login that comes back here. Most sites serve nothing at Django's `LOGIN_URL`."""
    back = (
        request.get_full_path() if request.method == "GET" else request.path.removesuffix("action")
    )
    for login in (settings.LOGIN_URL, "admin:login"):
        with suppress(NoReverseMatch):
            url = urlsplit(resolve_url(login))
            if url.netloc or is_valid_path(
                "/" + url.path.removeprefix(get_script_prefix()).lstrip("/")
            ):
                query = urlencode([*parse_qsl(url.query), ("next", back)])
                return "Sign in", url._replace(query=query).geturl()
    return "Try again", back


def _user_name(request: HttpRequest) -> str | None:
    user = getattr(request, "user", None)
    if user is not None and user.is_authenticated:
        return str(user.get_username())
    return request.META.get("REMOTE_USER")
