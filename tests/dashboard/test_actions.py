from html import unescape
from io import BytesIO
from urllib.parse import urlencode

import pytest

from katalyst_threads import SchedulerConfigurationError, fixed_rate, sleep
from katalyst_threads.dashboard import dashboard
from support import Body, boom, needs, nothing
from support.browser import get

OWN = {"HTTP_SEC_FETCH_SITE": "same-origin"}
PAUSE = {"job": "job", "action": "pause"}


def post(scheduler, form, headers=OWN, control=bool, authorize=bool):
    body = urlencode(form).encode()
    environ = {"CONTENT_LENGTH": str(len(body)), "wsgi.input": BytesIO(body), **headers}
    status, text = get(scheduler, "/action", authorize, control, REQUEST_METHOD="POST", **environ)
    return status, unescape(text)


@pytest.fixture
def scheduler(start):
    return start(fixed_rate("job", 100, nothing, initial_delay=100))


def is_paused(scheduler):
    return scheduler.status()[0].state == "paused"


def test_pause_resume_and_run_now(start, clock, store):
    scheduler = start(fixed_rate("job", 100, body := Body(clock), initial_delay=100), store=store)
    assert post(scheduler, PAUSE)[0] == 200 and is_paused(scheduler)
    assert post(scheduler, {**PAUSE, "action": "resume"})[0] == 200 and not is_paused(scheduler)
    assert post(scheduler, {**PAUSE, "action": "run-now"})[0] == 200
    clock.advance(5)
    assert len(body.starts) == 1


def test_a_job_that_is_paused_during_a_run_offers_resume(start, clock, store):
    scheduler = start(fixed_rate("job", 100, Body(clock, 50)), store=store)
    clock.advance(1)
    assert ">Resume<" not in get(scheduler, "/", control=bool)[1]
    post(scheduler, PAUSE)
    text = get(scheduler, "/", control=bool)[1]
    assert ">running<" in text and ">Resume<" in text and ">Pause<" not in text


def test_an_action_is_logged_with_its_user_on_one_line(scheduler, logs):
    post(scheduler, PAUSE, {**OWN, "REMOTE_USER": "ada"})
    post(scheduler, {"job": "x\n{y}", "action": "pause"})
    assert any("user 'ada' asked for 'pause' on job 'job'" in each for each in logs.at("INFO"))
    (refused,) = logs.at("WARNING")
    assert "an unnamed user" in refused and "\n" not in refused


@pytest.mark.parametrize("control", [None, lambda _: False, lambda _: boom(), lambda _: nothing])
def test_without_control_nothing_can_be_changed(scheduler, control):
    assert post(scheduler, PAUSE, control=control)[0] == 403 and not is_paused(scheduler)
    assert ">Pause<" not in get(scheduler, "/", control=control)[1]


def test_control_needs_authorize_too_and_must_be_callable(scheduler):
    assert post(scheduler, PAUSE, authorize=lambda _: False)[0] == 403 and not is_paused(scheduler)
    with pytest.raises(SchedulerConfigurationError, match="control must be callable"):
        dashboard(scheduler, authorize=bool, control=True)


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, False),
        ({"SEC_FETCH_SITE": "same-origin", "ORIGIN": "https://public.test"}, True),
        ({"SEC_FETCH_SITE": "same-site", "ORIGIN": "http://inner.test"}, False),
        ({"SEC_FETCH_SITE": "cross-site", "X_KATALYST_PAGE": "1"}, False),
        ({"SEC_FETCH_SITE": "none"}, False),
        ({"ORIGIN": "http://inner.test"}, True),
        ({"ORIGIN": "https://inner.test", "HOST": "Inner.test:443"}, True),
        ({"ORIGIN": "http://inner.test:81"}, False),
        ({"ORIGIN": "http://inner.test.other.test"}, False),
        ({"ORIGIN": "null"}, False),
        ({"ORIGIN": "http://public.test"}, False),
        ({"ORIGIN": "http://public.test", "X_FORWARDED_HOST": "public.test, lb.test"}, True),
    ],
)
def test_a_post_must_come_from_the_pages_own_origin(scheduler, headers, allowed):
    sent = {f"HTTP_{name}": value for name, value in {"HOST": "inner.test", **headers}.items()}
    assert post(scheduler, PAUSE, sent)[0] == (200 if allowed else 403)
    assert is_paused(scheduler) == allowed


def test_a_page_over_http_is_not_the_origin_of_one_over_https(scheduler):
    sent = {"HTTP_HOST": "a.test", "HTTP_ORIGIN": "http://a.test", "wsgi.url_scheme": "https"}
    assert post(scheduler, PAUSE, sent)[0] == 403


@pytest.mark.parametrize(
    ("form", "status", "words"),
    [
        ({"job": "jbo", "action": "pause"}, 404, "Did you mean 'job'"),
        ({"job": "job", "action": "explode"}, 400, "pause, resume or run-now"),
        ({"action": "pause"}, 400, "Post a job"),
        ({"job": "job", "action": "unschedule"}, 400, "its key"),
        ({**PAUSE, "key": "k"}, 400, "run-now or unschedule"),
        ({"job": "job", "action": "run-now", "key": "k"}, 400, "is no task"),
    ],
)
def test_a_wrong_form_is_explained(scheduler, form, status, words):
    answer = post(scheduler, form)
    assert answer[0] == status and words in answer[1] and not is_paused(scheduler)


@pytest.mark.parametrize(("length", "status"), [("9000", 413), ("", 411)])
def test_a_body_of_unknown_or_great_length_is_not_read(scheduler, length, status):
    body = BytesIO(urlencode(PAUSE).encode())
    assert post(scheduler, {}, {**OWN, "CONTENT_LENGTH": length, "wsgi.input": body})[0] == status
    assert body.tell() == 0


def test_a_body_that_is_cut_short_does_nothing(scheduler):
    assert post(scheduler, PAUSE, {**OWN, "CONTENT_LENGTH": "99"})[0] == 400


def test_control_may_read_the_form(scheduler):
    def control(environ):
        return b"pause" in environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))

    assert post(scheduler, PAUSE, control=control)[0] == 200 and is_paused(scheduler)


def test_a_call_that_is_gone_is_not_found(make):
    scheduler = make()
    scheduler.task("remind")(nothing)
    for action in ("run-now", "unschedule"):
        status, text = post(scheduler.start(), {"job": "remind", "action": action, "key": "k"})
        assert status == 404 and "has no call with the key" in text


def test_under_djangos_csrf_middleware_and_atomic_requests(script):
    needs("django")
    output = script("""
        import logging
        import django
        from django.conf import settings

        settings.configure(
            SECRET_KEY="x",
            ALLOWED_HOSTS=["*"],
            ROOT_URLCONF=__name__,
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "ATOMIC_REQUESTS": True}},
            INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "katalyst_threads.django"],
            MIDDLEWARE=["django.middleware.common.CommonMiddleware", "django.middleware.csrf.CsrfViewMiddleware"],
        )
        django.setup()
        logging.basicConfig(level="INFO")
        from django.contrib.auth.models import User
        from django.db import connection
        from django.test import Client
        from django.urls import include, path
        from katalyst_threads import fixed_rate
        from katalyst_threads.django import dashboard_urls, scheduler

        def sign_in(request):
            request.user = User(username="ada")
            return not connection.in_atomic_block

        urlpatterns = [path("jobs/", include(dashboard_urls(authorize=sign_in, control=bool)))]
        scheduler.jobs(fixed_rate("job", 100, print, initial_delay=100))
        client = Client(enforce_csrf_checks=True)
        with scheduler:
            assert client.get("/jobs").url == "/jobs/"
            for site, status, state in (("cross-site", 403, "waiting"), ("same-origin", 200, "paused")):
                headers = {"Sec-Fetch-Site": site, "Origin": "https://public.test"}
                answer = client.post("/jobs/action", {"job": "job", "action": "pause"}, headers=headers)
                assert (answer.status_code, scheduler.status()[0].state) == (status, state)
    """).finish()
    assert "user 'ada' asked for 'pause' on job 'job'" in output


def test_cancel_never_hits_a_later_run_than_the_one_that_was_shown(start, clock):
    scheduler = start(fixed_rate("job", 10, lambda: sleep(9)))
    clock.advance(15)
    status, text = post(scheduler, {"job": "job", "action": "cancel-run", "runs": "0"})
    assert (status, "has ended" in text, scheduler.status("job").state) == (409, True, "running")


@pytest.mark.parametrize(
    ("setting", "urls", "link"),
    [
        ("/accounts/login/", "[]", "/jobs/?q=a"),
        (
            "/accounts/login/",
            "[path('admin/', admin.site.urls)]",
            "/admin/login/?next=%2Fjobs%2F%3Fq%3Da",
        ),
        ("in", "[path('in/', print, name='in')]", "/in/?next=%2Fjobs%2F%3Fq%3Da"),
        ("https://sso.test/?a=1", "[]", "https://sso.test/?a=1&amp;next=%2Fjobs%2F%3Fq%3Da"),
    ],
)
def test_in_django_a_reader_who_is_signed_out_gets_a_login_that_exists(script, setting, urls, link):
    needs("django")
    output = script(f"""
        import django
        from django.conf import settings

        apps = ["django.contrib.admin", "django.contrib.auth", "django.contrib.contenttypes"]
        settings.configure(ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__, INSTALLED_APPS=apps, LOGIN_URL={setting!r})
        django.setup()
        from django.contrib import admin
        from django.test import Client
        from django.urls import include, path
        from katalyst_threads.django import dashboard_urls

        urlpatterns = [path("jobs/", include(dashboard_urls(authorize=lambda request: False))), *{urls}]
        print(Client().get("/jobs/?q=a").content.decode())
    """).finish()
    assert f'<a href="{link}"' in output
