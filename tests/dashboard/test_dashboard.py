import json
import re
from html.parser import HTMLParser
from itertools import islice
from urllib.parse import urlencode

import pytest

from katalyst_threads import SchedulerConfigurationError, cron, fixed_rate, one_time
from katalyst_threads.dashboard import dashboard
from katalyst_threads.stores import SQLiteStore
from support import Body, boom, nothing
from support.browser import ask, get
from support.calls import UnreliableStore
from support.servers import PASSWORD

MARKUP = """<img src=x onerror="alert(1)"> {0} '&amp;</script>"""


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
    query = urlencode({"open": key, "q": MARKUP})
    Reader().feed(get(scheduler, "/", control=bool, QUERY_STRING=query)[1])
    assert "img" not in Reader.tags and "table" in Reader.tags
    assert (Reader.texts.count(MARKUP), Reader.texts.count(f"OSError: {MARKUP}")) == (2, 4)
    text = get(scheduler, "/status.json")[1]
    assert "<" not in text and json.loads(text)["jobs"][0]["name"] == MARKUP


@pytest.mark.parametrize(
    "authorize", [lambda _: False, lambda _: None, lambda _: boom(), lambda _: nothing]
)
@pytest.mark.parametrize("path", ["", "/", "/status.json", "/health", "/action", "/unknown"])
def test_when_authorize_refuses_or_raises_no_route_reveals_anything(make, authorize, path):
    status, text = get(make(fixed_rate("payroll", 1, nothing)), path, authorize)
    assert status == 403 and "payroll" not in text
    assert text == "Forbidden" if path in ("/status.json", "/health") else "Sign in" in text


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


def test_wrong_methods_and_routes_are_refused(make):
    assert get(make(), "/", REQUEST_METHOD="POST")[0] == 405
    assert get(make(), "/", REQUEST_METHOD="HEAD") == (200, "")
    assert get(make(), "/action")[0] == 405
    assert get(make(), "/unknown")[0] == 404


def test_a_missing_slash_is_redirected_and_links_work_under_any_prefix(make):
    app = dashboard(make(), authorize=bool)
    status, headers, _ = ask(app, "", SCRIPT_NAME="/admin/my jobs", QUERY_STRING="q=a")
    assert (status, headers["Location"]) == (308, "./my%20jobs/?q=a")
    assert 'href="./status.json"' in ask(app, "/", SCRIPT_NAME="/admin/my jobs")[2]
    assert ask(app, "")[0] == 200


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


def listed(scheduler, query=""):
    return re.findall(r'name"><span><b>(.*?)</b>', get(scheduler, "/", QUERY_STRING=query)[1])


def test_status_json_has_the_processes(start, clock, tmp_path):
    scheduler = start(fixed_rate("job", 1, nothing), store=f"sqlite:///{tmp_path}/jobs.db")
    clock.advance(0)
    (process,) = json.loads(get(scheduler, "/status.json")[1])["processes"]
    assert (process["name"], process["jobs"]) == (scheduler.processes()[0].name, ["job"])
    assert process["started_at"] == "2026-01-01T00:00:00+00:00"


def test_trouble_comes_first_and_finished_jobs_are_folded_away(start, clock):
    scheduler = start(
        one_time("done", nothing),
        fixed_rate("dropped", 1, nothing),
        fixed_rate("Fine", 1, nothing, tags="mail"),
        one_time("failed-once", boom),
        fixed_rate("broken", 1, boom, tags="mail"),
    )
    clock.advance(3)
    scheduler.handle("dropped").cancel()
    assert listed(scheduler) == ["broken", "failed-once", "Fine"]
    assert "Show 2 finished jobs" in get(scheduler, "/")[1]
    assert listed(scheduler, "finished=1") == ["done", "dropped"]
    assert listed(scheduler, "trouble=1") == ["broken", "failed-once"]
    assert listed(scheduler, "q=MAIL+fi") == ["Fine"]
    assert listed(scheduler, "q=done") == ["done"]
    assert listed(scheduler, "start=99") == listed(scheduler, "start=-²") == listed(scheduler)


def test_details_are_sent_only_for_an_open_row(start, clock):
    scheduler = start(fixed_rate("job", 1, boom))
    clock.advance(0)
    closed = get(scheduler, "/")[1]
    query = re.search(r'href="\./\?(open=job-\w+)#', closed)[1]
    opened = get(scheduler, "/", QUERY_STRING=query)[1]
    assert "in boom" in opened and "in boom" not in closed
    assert ">1 run<" in opened and "0 successes, 1 failure," in opened


def test_a_cron_job_shows_its_schedule_in_words(start):
    scheduler = start(cron("report", "30 9 * * 0-4", print, dialect="apscheduler"))
    assert " · At 09:30 on Mondays to Fridays<" in get(scheduler, "/")[1]


def test_500_jobs_in_trouble_make_small_pages_that_leave_none_out(start, clock):
    def fail():
        raise OSError("<&>" * 200)

    every = [f"{number:03}" + "é" * (number * 37 % 190) for number in range(500)]
    scheduler = start(*(fixed_rate(name, 1, fail, description="d" * 500) for name in every))
    clock.advance(2)

    def walk(query, link):
        while query is not None:
            text = get(scheduler, "/", control=bool, QUERY_STRING=query)[1]
            assert "<h2>500 problems</h2>" in text and len(text.encode()) < 100_000
            yield query, re.findall(r'name"><span><b>(.*?)</b>', text)
            found = re.search(rf'href="\./\??(start=\d+|)" data-key="{link}"', text)
            query = found and found[1]

    forwards = list(islice(walk("", "Next"), 4))
    shown = [name for _, names in forwards for name in names]
    assert shown == every[: len(shown)]
    assert list(walk(forwards[-1][0], "Previous")) == forwards[::-1]
    assert listed(scheduler, "start=495") == every[495:]


def test_a_refresh_with_busy_rows_open_is_small_and_its_requests_do_not_grow(make, clock, tmp_path):
    def refresh_with(count):
        store = UnreliableStore(SQLiteStore(tmp_path / f"{count}.db"))
        scheduler = make(
            *(fixed_rate(f"job-{n}", 1, nothing) for n in range(count // 10)), store=store, keep=99
        )
        task = scheduler.task("task")(lambda key: boom())
        with scheduler.bulk():
            [task.schedule(n, after=60 * (n % 2)) for n in range(2 * count)]
        with scheduler:
            clock.advance(2)
            app = dashboard(scheduler, authorize=bool, control=bool)
            query = urlencode({"open": re.findall(r'id="(job-\w+)"', ask(app, "/")[2])[:2]}, True)
            store.requests.clear()
            text = ask(app, "/", QUERY_STRING=query, HTTP_X_KATALYST_PAGE="1")[2]
            assert "Run all again" in text and len(text.encode()) < 100_000
            return store.requests.total()

    assert refresh_with(600) == refresh_with(30)
