import os
import re

import pytest

from katalyst_threads import ConcurrencyLimit, fixed_rate, sleep
from katalyst_threads.dashboard import dashboard
from support import Body, boom, nothing
from support.browser import PLAIN_HOST, expect, names, open_row, refresh, row, serving

MARKUP = "<img src=x onerror=alert(1)>"


def selection(page):
    return page.evaluate("getSelection().toString()")


def test_it_shows_why_a_job_failed_and_where_another_is_stuck(visit, start, clock):
    def stuck_in_here():
        sleep(10_000)

    scheduler = start(
        fixed_rate("fine", 1000, nothing),
        fixed_rate("failing", 10, Body(clock, 1, 2, *[OSError(MARKUP) for _ in range(20)])),
        fixed_rate("stuck", 100, stuck_in_here),
    )
    clock.advance(15)
    page = visit(scheduler)
    expect(page.locator("h2")).to_have_text("All is well")
    bars = row(page, "failing").locator(".strip i")
    low, high = bars.evaluate_all("bars => bars.map(bar => bar.offsetHeight)")
    assert low < high
    clock.advance(5)
    expect(page).to_have_title("1 warning · Jobs")  # The page refreshes by itself.
    expect(names(page)).to_have_text(["failing", "fine", "stuck"])
    clock.advance(145)
    refresh(page)
    expect(page).to_have_title("2 problems · Jobs")
    expect(row(page, "failing").get_by_role("img")).to_have_accessible_name(
        "Recent runs: 2 success, 15 failure"
    )
    failing = open_row(page, "failing")
    expect(failing.locator("pre")).to_contain_text(
        re.compile(f"Traceback.*{re.escape(MARKUP)}", re.S)
    )
    expect(failing.locator("[data-key='Last failure'] p")).to_contain_text(f":{os.getpid()}")
    expect(failing.locator("[data-key='Failing since']")).to_contain_text("00:00:20")
    expect(failing.locator("[data-key='Last success']")).to_contain_text("00:00:12")
    failing.locator("td summary").last.click()
    expect(failing.locator("td pre")).to_contain_text("Traceback")
    expect(row(page, "stuck").locator(".next")).to_have_text(
        re.compile(f"running for 2 min 45 s.*:{os.getpid()}")
    )
    page.get_by_role("link", name="overdue").click()
    expect(row(page, "stuck").locator("pre")).to_contain_text("in stuck_in_here")


def test_a_queued_job_names_its_limit(visit, start, clock):
    limit = ConcurrencyLimit("heavy")
    scheduler = start(
        fixed_rate("first", 100, Body(clock, 50), concurrency=limit),
        fixed_rate("second", 100, nothing, initial_delay=1, concurrency=limit),
    )
    clock.advance(2)
    second = row(visit(scheduler), "second")
    expect(second.locator(".badge")).to_have_text("queued")
    expect(second.locator(".next")).to_contain_text("heavy: 1 at a time")


def test_a_refresh_keeps_the_selection_the_focus_and_the_readers_place(visit, start, clock):
    scheduler = start(
        *(fixed_rate(f"job-{n:02}", 1, nothing, tags=["even", "odd"][n % 2]) for n in range(60))
    )
    clock.advance(20)
    page = visit(scheduler)
    page.get_by_role("link", name="Next").click()
    expect(names(page)).to_have_count(10)
    page.keyboard.press("/")
    page.keyboard.type(" EVEN")
    expect(names(page)).to_have_count(30)
    watched = open_row(page, "job-30")
    watched.locator("tbody tr").last.locator("td").nth(2).select_text()
    selected, top = selection(page), watched.bounding_box()["y"]
    scheduler.jobs(fixed_rate("job-58", 1, boom, tags="even"), replace=True)
    clock.advance(3)
    refresh(page)
    expect(names(page).first).to_have_text("job-58")
    expect(watched.locator("td").first).to_have_text("24")
    assert selection(page) == selected == "Thu 2026-01-01 00:00:01 UTC"
    assert watched.bounding_box()["y"] == pytest.approx(top, abs=1)
    watched.get_by_role("button", name="Pause").focus()
    scheduler.jobs(fixed_rate("job-30", 1, boom, tags="even"), replace=True)
    clock.advance(3)
    refresh(page)
    expect(names(page).first).to_have_text("job-30")
    expect(watched.get_by_role("button", name="Pause")).to_be_focused()


def test_an_open_row_stays_under_needs_a_look_when_it_recovers(visit, start, clock):
    scheduler = start(*(fixed_rate(name, 10, Body(clock, OSError())) for name in ("a", "b")))
    scheduler.jobs(fixed_rate("fine", 10, nothing))
    clock.advance(0)
    page = visit(scheduler)
    page.get_by_label("Needs a look").check()
    expect(names(page)).to_have_text(["a", "b"])
    open_row(page, "b")
    clock.advance(10)
    refresh(page)
    expect(page.locator("h2")).to_have_text("All is well")
    expect(names(page)).to_have_text(["b"])
    page.reload()
    expect(row(page, "b").locator("dl")).to_be_visible()


def test_the_controls_work_by_keyboard_and_show_their_result(visit, start, clock):
    scheduler = start(fixed_rate(MARKUP, 100, body := Body(clock), initial_delay=100))
    page = visit(scheduler)
    page.locator("summary").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text(re.compile(f"{re.escape(MARKUP)}.*paused"))
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    page.keyboard.press("Space")
    expect(page.locator(".badge")).to_have_text("waiting")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text(re.compile("run", re.I))
    clock.advance(0)
    assert body.starts == [0]


@pytest.mark.parametrize("scripted", [True, False])
def test_a_tasks_calls_are_listed_found_run_and_removed(visit, make, clock, scripted):
    scheduler, ran = make(), []

    @scheduler.task("remind")
    def remind(argument):
        ran.append(argument)
        if argument == "secret-bad":
            boom()

    for number in range(12):
        remind.schedule(f"secret-{number}", after=100 + number, key=f"user-{number}")
    remind.schedule("secret-bad", key=MARKUP)
    scheduler.start()
    clock.advance(0)
    page = visit(scheduler, java_script_enabled=scripted)
    page.on("dialog", lambda dialog: dialog.accept())

    def press(part, label, result):
        page.locator(f"[data-key='{part}']").get_by_role("button", name=label).click()
        if label == "Remove" and not scripted:
            assert remind.get(MARKUP)
            page.get_by_role("button", name="Yes").click()
        expect(page.locator("#result" if scripted else "#message")).to_contain_text(result)
        if not scripted:
            page.get_by_role("link", name="Back to the jobs").click()

    page.locator(".name").click()
    if not scripted:
        page.get_by_role("link", name="Show details").click()
    expect(page.locator("[data-key='Next calls'] .key")).to_have_text(
        [f"user-{n}" for n in range(10)]
    )
    expect(page.locator("[data-key='Failed calls'] .key")).to_have_text(MARKUP)
    page.get_by_label("Key of a call").fill("user-11")
    page.keyboard.press("Enter")
    expect(page.locator("[data-key='Find a call'] .key")).to_have_text("user-11")
    assert "secret-" not in page.content()
    press("Find a call", "Run now", "is due now")
    press("Failed calls", "Remove", "is removed")
    expect(page.locator("[data-key='Failed calls']")).to_have_count(0)
    clock.advance(0)
    assert (ran, remind.get(MARKUP)) == (["secret-bad", "secret-11"], None)


@pytest.mark.parametrize(("host", "scripted"), [("127.0.0.1", False), (PLAIN_HOST, True)])
def test_the_controls_work_behind_a_proxy_that_rewrites_host(
    open_url, stack, start, host, scripted
):
    scheduler = start(fixed_rate("job", 100, nothing, initial_delay=100))
    app = dashboard(scheduler, authorize=bool, control=bool)
    url = stack.enter_context(
        serving(lambda environ, respond: app({**environ, "HTTP_HOST": "inner:8000"}, respond))
    )
    page = open_url(url.replace("127.0.0.1", host), java_script_enabled=scripted)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#result, #message")).to_contain_text("paused")
    assert scheduler.status()[0].state == "paused"


def test_a_form_on_another_origin_changes_nothing(browser, stack, start):
    scheduler = start(fixed_rate("job", 100, nothing, initial_delay=100))
    url = stack.enter_context(serving(dashboard(scheduler, authorize=bool, control=bool)))

    def other_site(environ, respond):
        respond("200 OK", [("Content-Type", "text/html")])
        fields = '<input name="job" value="job"><button name="action" value="pause">Go</button>'
        return [f'<form method="post" action="{url}/action">{fields}</form>'.encode()]

    page = browser.new_page()
    stack.callback(page.close)
    page.goto(stack.enter_context(serving(other_site)))
    page.get_by_role("button").click()
    expect(page.locator("#message")).to_contain_text("did not come from the status page")
    assert scheduler.status()[0].state == "waiting"


def test_on_a_phone_the_error_is_readable_in_light_and_dark(visit, start, clock):
    scheduler = start(fixed_rate("x" * 200, 1, Body(clock, OSError("y" * 500)), tags="z" * 200))
    clock.advance(0)
    page = visit(scheduler, viewport={"width": 360, "height": 700})
    open_row(page, "x" * 200)
    edges = page.locator("code, pre, td, button").evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().left + each.scrollWidth)"
    )
    assert max(edges) <= 360 and page.evaluate("document.documentElement.scrollWidth") <= 360
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_it_tells_an_expired_sign_in_from_a_server_that_has_stopped(open_url, start):
    app, answer = dashboard(start(), authorize=bool), []

    def site(environ, respond):
        if not answer:
            return app(environ, respond)
        respond(answer.pop(), [("Location", "/login")])
        return [b"Something else"]

    with serving(site) as url:
        page = open_url(url)
        for status, headline in (
            ("403 Forbidden", "Sign in again"),
            ("502 Bad Gateway", "Out of date"),
            ("302 Found", "Sign in again"),
        ):
            answer.append(status)
            refresh(page)
            expect(page.locator("h2")).to_have_text(headline)
        expect(page.get_by_role("alert").get_by_role("link")).to_have_text("Sign in again")
        refresh(page)
        expect(page).to_have_title("All is well · Jobs")
        expect(page.get_by_role("alert")).to_be_hidden()
    refresh(page)
    expect(page).to_have_title("Out of date · Jobs")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
