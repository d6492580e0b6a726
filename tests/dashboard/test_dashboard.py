import json
import re
from html.parser import HTMLParser
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

from katalyst_threads import SchedulerConfigurationError, cron, fixed_rate
from katalyst_threads.dashboard import dashboard
from support import Body, boom, nothing
from support.servers import PASSWORD

MARKUP = """<img src=x onerror="alert(1)"> {0} '&amp;</script>"""


def get(scheduler, path, authorize=lambda environ: True, **environ):
    environ = {"PATH_INFO": path, "SCRIPT_NAME": "", "QUERY_STRING": "", **environ}
    setup_testing_defaults(environ)
    started = []
    chunks = validator(dashboard(scheduler, authorize=authorize))(
        environ, lambda *call: started.extend(call)
    )
    text = b"".join(chunks).decode()
    chunks.close()
    return int(started[0][:3]), text


def test_health_is_200_or_503(start, clock):
    scheduler = start(fixed_rate("job", 1, boom, initial_delay=1))
    assert get(scheduler, "/health") == (200, '{"ok": true, "problems": [], "warnings": []}')
    clock.advance(3)
    status, text = get(scheduler, "/health")
    assert (status, json.loads(text)["problems"]) == (503, list(scheduler.health().problems))


def test_status_json(start, clock):
    scheduler = start(fixed_rate("job", 10, Body(clock, 1.5), tags=["b", "a"]))
    clock.advance(2)
    (job,) = json.loads(get(scheduler, "/status.json")[1])["jobs"]
    assert (job["tags"], job["state"], job["next_run_at"]) == (
        ["a", "b"],
        "waiting",
        "2026-01-01T00:00:10+00:00",
    )
    assert (job["history"][0]["duration"], job["history"][0]["outcome"]) == (1.5, "success")


def test_users_text_stays_text(start, clock):
    class Reader(HTMLParser):
        tags, texts = set(), []

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)

        def handle_data(self, data):
            self.texts.append(data)

    scheduler = start(fixed_rate(MARKUP, 1, Body(clock, *[OSError(MARKUP)] * 3), tags=MARKUP))
    clock.advance(2)
    key = re.search(r'id="(job-\w+)"', get(scheduler, "/")[1])[1]
    Reader().feed(get(scheduler, "/", QUERY_STRING=f"open={key}")[1])
    assert "img" not in Reader.tags and "table" in Reader.tags
    assert (Reader.texts.count(MARKUP), Reader.texts.count(f"OSError: {MARKUP}")) == (2, 4)
    text = get(scheduler, "/status.json")[1]
    assert "<" not in text and json.loads(text)["jobs"][0]["name"] == MARKUP


@pytest.mark.parametrize(
    "authorize", [lambda _: False, lambda _: None, lambda _: boom(), lambda _: nothing]
)
@pytest.mark.parametrize("path", ["", "/", "/status.json", "/health", "/unknown"])
def test_when_authorize_refuses_or_raises_no_route_reveals_anything(make, authorize, path):
    assert get(make(fixed_rate("job", 1, nothing)), path, authorize) == (403, "Forbidden")


@pytest.mark.parametrize("server", ["postgres", "redis"], indirect=True)
def test_no_route_shows_the_stores_password(start, server):
    url = server.url.replace(PASSWORD, "wrong-guess")
    scheduler = start(fixed_rate("job", 1, nothing), clock=None, store=url)
    for path in ("/", "/status.json", "/health"):
        text = get(scheduler, path)[1]
        assert "is unavailable" in text and "wrong-guess" not in text


def test_authorize_is_required(make):
    with pytest.raises(TypeError):
        dashboard(make())
    with pytest.raises(SchedulerConfigurationError, match="authorize must be callable"):
        dashboard(make(), authorize=True)


def test_it_is_read_only(make):
    assert get(make(), "/", REQUEST_METHOD="POST")[0] == 405
    assert get(make(), "/", REQUEST_METHOD="HEAD") == (200, "")
    assert get(make(), "/unknown")[0] == 404


@pytest.mark.parametrize(
    ("path", "link"), [("", "./my%20jobs/status.json"), ("/", "./status.json")]
)
def test_links_work_under_any_prefix(make, path, link):
    assert f'href="{link}"' in get(make(), path, SCRIPT_NAME="/admin/my jobs")[1]


@pytest.mark.parametrize("path", ["/health", "/status.json"])
def test_a_warning_is_carried_and_leaves_the_status_200(start, clock, path):
    scheduler = start(fixed_rate("job", 1, boom))
    clock.advance(0)
    status, text = get(scheduler, path)
    warning = 'Job "job" failed in its last run: ValueError: boom.'
    assert (status, json.loads(text)["ok"], json.loads(text)["warnings"]) == (200, True, [warning])


def test_the_page_shows_a_warning(make, clock):
    scheduler = make(cron("job", "0 0 * * * ?", nothing)).start()
    clock.advance(0)
    clock.jump(5400)
    assert "missed its latest run" in get(scheduler, "/")[1]


def test_a_description_is_shown_as_text(make):
    scheduler = make(fixed_rate("job", 1, nothing, description="Bills <everyone>"))
    assert "Bills &lt;everyone&gt;" in get(scheduler, "/")[1]
    (job,) = json.loads(get(scheduler, "/status.json")[1])["jobs"]
    assert job["description"] == "Bills <everyone>"


def test_status_json_says_where_and_since_when_a_job_fails(start, clock):
    scheduler = start(fixed_rate("job", 1, boom))
    clock.advance(0)
    (job,) = json.loads(get(scheduler, "/status.json")[1])["jobs"]
    assert (job["failing_since"], job["last_success_at"]) == ("2026-01-01T00:00:00+00:00", None)
    assert "in boom" in job["recent_failures"][0]["traceback"]
