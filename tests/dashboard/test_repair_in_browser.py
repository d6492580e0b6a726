"""Acting on trouble, and looking back, in a real browser."""

import re
import threading
from datetime import timedelta
from uuid import uuid4

import pytest

from katalyst_threads import Retry, cron, current_run, fixed_delay, fixed_rate, one_time, sleep
from katalyst_threads.dashboard import dashboard
from support import PATIENCE, START, Body, boom, eventually, nothing
from support.browser import expect, names, open_row, refresh, row, serving
from support.mishaps import cut_off
from support.servers import on

pytestmark = pytest.mark.slow

MARKUP, DAY = "<img src=x onerror=alert(1)>", 86_400


def part(page, heading):
    return page.locator(f"section[data-key='{heading}']")


def button(parent, label):
    return parent.get_by_role("button", name=label, exact=True)


def answer_questions(page, yes=True):
    asked = []
    page.on("dialog", lambda e: (asked.append(e.message), e.accept() if yes else e.dismiss()))
    return asked


def failing_task(scheduler, count, **options):
    """Give a task whose calls fail until `state["is_down"]` is false."""
    state = {"is_down": True}

    @scheduler.task("charge", **options)
    def charge(number):
        if state["is_down"]:
            raise ConnectionError(f"no route for {number}") if number % 10 else ValueError(MARKUP)

    with scheduler.bulk():
        [charge.schedule(number, key=f"inv-{number}") for number in range(count)]
    return charge, state


@on("postgres", "django-mysql", "redis")
def test_300_failed_calls_are_grouped_paged_and_run_again(visit, make, server):
    scheduler = make(clock=None, store=server.store(poll=0.05))
    charge, state = failing_task(scheduler, 300)
    scheduler.start(), eventually(lambda: scheduler.status("charge").failed_calls == 300)
    page = visit(scheduler)
    asked, failed = answer_questions(page), part(page, "Failed calls")
    open_row(page, "charge")
    expect(failed.locator(".groups td:first-child")).to_have_text(["270", "30"])
    failed.locator(".groups").get_by_role("link", name=MARKUP).click()
    for link, first in [
        (None, 0),
        ("Next", 100),
        ("Next", 200),
        ("Previous", 100),
        ("Previous", 0),
    ]:
        link and failed.get_by_role("link", name=link).click()
        expect(failed.locator(".key")).to_have_text(
            [f"inv-{n}" for n in range(first, first + 100, 10)]
        )
    button(failed.locator(".groups tr", has_text=MARKUP), "Remove these").click()
    expect(page.get_by_role("status")).to_contain_text("30 failed calls")
    state["is_down"] = False
    button(failed, "Run all again").click()
    expect(page.get_by_role("status")).to_contain_text("270 failed calls")
    eventually(lambda: scheduler.status("charge").successes == 270)
    assert (len(asked), list(charge.calls())) == (2, []) and MARKUP in asked[0]


@pytest.fixture
def five_failed(make, clock):
    charge, state = failing_task(
        scheduler := make(fixed_rate("job", 99, nothing, initial_delay=99)), 5
    )
    scheduler.start(), clock.advance(0)
    return scheduler, charge, state


def test_a_double_click_is_one_action_and_remove_asks_first(visit, five_failed, logs):
    scheduler, charge, _ = five_failed
    page = visit(scheduler)
    open_row(page, "charge")
    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, "Remove").first.click()
    asked = answer_questions(page)
    for target in (
        button(page, "Remove"),
        button(row(page, "job"), "Run now"),
        button(row(page, "job"), "Pause"),
    ):
        before = page.locator("#result p").count()
        target.first.click(), expect(page.locator("#result p")).to_have_count(before + 1)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        page.mouse.down(click_count=2), page.mouse.up(click_count=2)  # On whatever is there now.
    refresh(page)
    assert (len(asked), len(list(charge.calls())), scheduler.status("job").state) == (
        1,
        4,
        "paused",
    )
    assert sum("Status page" in each for each in logs.at("INFO")) == 3


@pytest.mark.parametrize("scrolled", [False, True])
def test_a_button_stays_under_the_pointer_while_jobs_fail_and_recover(
    visit, start, clock, scrolled
):
    def body(number):
        return Body(clock, *[OSError() if (number + run) % 3 == 0 else 0 for run in range(9)])

    scheduler = start(*(fixed_rate(f"job-{n:02}", 10, body(n)) for n in range(20)))
    clock.advance(0)
    page = visit(scheduler)
    target = button(row(page, "job-16" if scrolled else "job-06"), "Pause")
    target.hover()
    box, order = target.bounding_box(), names(page).all_text_contents()
    for _ in range(4):
        clock.advance(10), refresh(page)
        assert target.bounding_box() == pytest.approx(box, abs=1)
        assert names(page).all_text_contents() == order
    page.mouse.move(1, 1), refresh(page)
    assert names(page).all_text_contents() != order


def test_a_call_that_goes_leaves_no_other_under_the_pointer(visit, five_failed):
    scheduler, charge, _ = five_failed
    open_row(page := visit(scheduler), "charge")
    target = button(page.locator("tr[data-key='inv-1']"), "Run now")
    target.hover(), charge.unschedule("inv-1"), refresh(page)
    expect(target).to_be_disabled()
    page.mouse.move(1, 1), refresh(page)
    expect(target).to_have_count(0)


def test_five_presses_over_a_slow_link_are_five_runs_or_word_of_each(
    open_url, stack, five_failed, clock
):
    scheduler, charge, state = five_failed
    app, go_on = dashboard(scheduler, authorize=bool, control=bool), threading.Event()

    def slow(environ, respond):
        environ["REQUEST_METHOD"] == "GET" or go_on.wait(PATIENCE)
        return app(environ, respond)

    open_row(page := open_url(stack.enter_context(serving(slow))), "charge")
    for number in range(5):
        button(page.locator(f"tr[data-key='inv-{number}']"), "Run now").click()
    charge.unschedule("inv-3"), state.update(is_down=False), go_on.set()
    expect(page.locator("#result .good")).to_have_count(4)
    expect(page.locator("#result .bad")).to_contain_text("Run now (charge, inv-3) was not done")
    clock.advance(0)
    assert scheduler.status("charge").successes == 4
    button(page.locator("#result .bad"), "Close").click()
    expect(page.locator("#result .bad")).to_have_count(0)


def test_retries_show_their_error_attempt_and_next_time(visit, start, clock, store):
    retry = Retry(attempts=9, delay=100, factor=1)
    scheduler = start(fixed_rate("job", DAY, boom, retry=retry), store=store)
    scheduler.task("task", retry=retry)(boom).enqueue(), clock.advance(230)
    page = visit(scheduler)
    expect(page.locator("h2")).to_have_text("2 warnings")
    expect(row(page, "job").locator(".badge")).to_have_text("retrying")
    for name in ("job", "task"):
        found = open_row(page, name)
        expect(found.locator(".error")).to_have_text(
            "Attempt 3 of 9 failed 30 s ago, the next is in 1 min 10 sValueError: boom"
        )
        expect(found.locator("dl")).to_contain_text("3 failed attempts retried")
        expect(found.locator("pre")).to_contain_text("in boom")


def test_running_a_call_again_says_what_holds_it_up_and_that_it_failed_again(
    visit, make, clock, tmp_path
):
    url = f"sqlite:///{tmp_path}/jobs.db"
    failing_task(worker := make(store=url), 3), worker.start(), clock.advance(60)
    (web := make(store=url)).task("charge")(nothing)
    open_row(page := visit(web), "charge")

    def run_again(number, tone, words):
        page.keyboard.press("Escape")
        button(page.locator(f".calls tr[data-key='inv-{number}']"), "Run now").click()
        expect(page.locator(f"#result .{tone}")).to_contain_text(words)

    run_again(1, "good", "is due now, at 00:01:00 UTC")
    clock.advance(2), refresh(page)
    expect(page.locator("#result .bad")).to_contain_text(
        re.compile("failed again at .* 00:01:00 UTC: Conn")
    )
    worker.handle("charge").pause(), run_again(2, "doubtful", "as it is paused")
    worker.handle("charge").resume(), worker.close(), run_again(0, "doubtful", "no live process")


def test_a_key_is_found_as_it_was_pasted_and_from_the_main_search(visit, five_failed):
    open_row(page := visit(five_failed[0]), "charge")
    for key, words in ((" inv-2 ", "inv-2"), ("inv-9", "No call has the key inv-9 now.")):
        page.get_by_label("Key of a call").fill(key), page.keyboard.press("Enter")
        expect(part(page, "Find a call").locator(".key, p")).to_have_text(words)
    page.get_by_role("searchbox").fill("inv-4")
    page.locator(".empty").get_by_role("link", name="charge").click()
    expect(part(page, "Find a call").locator(".key")).to_have_text("inv-4")


def test_a_row_that_is_one_processs_says_whose(visit, make, clock, tmp_path):
    def worker(body):
        jobs = fixed_rate("own", 1, body, per_process=True), fixed_rate("shared", 9, nothing)
        return make(*jobs, store=f"sqlite:///{tmp_path}/jobs.db").start()

    workers = worker(boom), worker(nothing)
    workers[1].handle("shared").cancel(), clock.advance(5)
    for page in map(visit, workers):
        expect(page.locator("h2")).to_have_text("1 problem")
        expect(row(page, "own").locator(".state")).to_contain_text("only in ")
        expect(row(page, "shared").locator(".badge")).to_have_text("waiting")


def test_the_history_shows_each_runs_tick_and_process_and_is_filtered(visit, make, clock, tmp_path):
    job = cron("job", "0 0 2 * * ?", nothing, max_lateness=DAY, keep=99 * DAY)
    url = f"sqlite:///{tmp_path}/jobs.db"
    with make(job, store=url) as scheduler:
        clock.advance(0)
    clock.advance_to(START + timedelta(days=6, hours=1))  # On Wednesday the 7th, before its tick.
    (scheduler := make(job, store=url)).start(), clock.advance(60)
    scheduler.handle("job").run_now(), clock.advance(60)
    open_row(page := visit(scheduler), "job")
    history = part(page, "History")
    expect(history.locator("tbody tr")).to_have_text(
        [
            re.compile(r"2success.*\(manual\)Wed.*in \S+:\d+"),
            re.compile(r"1successTue 2026-01-06 02:00:00 UTCWed 2026-01-07 01:00:00 UTCin "),
            re.compile(r"skippedThu 2026-01-01 02:00:00.*5 tick"),
        ]
    )
    for _ in range(25):
        scheduler.handle("job").run_now(), clock.advance(1)
    refresh(page), history.get_by_role("link", name="Older").click()
    expect(history.locator("tbody tr")).to_have_count(8)
    (
        history.get_by_label("Outcome").select_option("skipped"),
        history.get_by_label("To").fill("2026-01-07"),
    )
    button(history, "Filter").click()
    expect(history.locator("tbody tr")).to_have_count(1)
    history.get_by_label("To").fill("2026-01-06"), button(history, "Filter").click()
    expect(history).to_contain_text("There are no such runs")


def test_a_run_shows_its_progress_as_text_and_is_cancelled(visit, start, clock, store):
    def export(*args):
        current_run().report_progress(1200, 5000, MARKUP), sleep(1000)
        return "secret result"

    scheduler = start(fixed_rate("job", DAY, export), store=store, keep=DAY)
    task = scheduler.task("task")(export)
    (
        task.schedule("secret", key="a", headers={"h": "secret"}),
        task.schedule("secret", key="b"),
        clock.advance(90),
    )
    page = visit(scheduler)
    asked = answer_questions(page)
    expect(open_row(page, "task").locator(".next")).to_contain_text(
        "1 waiting call, backlog 1 min 30 s"
    )
    expect(page.locator(".progress")).to_have_text([f"1,200 of 5,000{MARKUP}"] * 2)
    for name in ("job", "task"):
        button(row(page, name), "Cancel").click()
        expect(page.get_by_role("status")).to_contain_text(re.compile(f'"{name}" is cancelled'))
    clock.advance(2000)
    part(page, "History").get_by_label("Key").fill("b "), page.keyboard.press("Enter")
    expect(part(page, "History").locator(".outcome")).to_have_text(["success"])
    assert (len(asked), task.get("a").state, scheduler.status("job").history[0].outcome) == (
        2,
        "cancelled",
        "cancelled",
    )
    assert "secret" not in page.content()


def test_an_outage_names_its_cause_and_the_age_of_what_is_shown(
    open_url, stack, make, clock, tmp_path
):
    url, trouble = f"sqlite:///{tmp_path}/jobs.db", []
    worker, other = (make(fixed_rate("job", 1, nothing), store=url) for _ in range(2))
    worker.start(), clock.advance(2)

    def site(environ, respond):
        if trouble == [500]:
            respond("500 Internal Server Error", [])
            return [b"Oops"]
        authorize = (lambda _: boom()) if trouble == ["authorize"] else bool
        return dashboard(other if trouble else worker, authorize=authorize, control=bool)(
            environ, respond
        )

    page = open_url(stack.enter_context(serving(site)))
    with cut_off(other):
        for cause, words in [
            (500, "answers with 500"),
            ("authorize", "raised ValueError"),
            ("store", "store cannot be read"),
        ]:
            trouble[:] = [cause]
            refresh(page)
            expect(page.get_by_role("alert")).to_contain_text(
                re.compile(f"{words}.*What is shown is \\d+ s old")
            )
            expect(row(page, "job").locator(".strip i")).to_have_count(3)
        button(page, "Pause").click()
        expect(page.locator("#result .bad.of-outage")).to_contain_text("was not done")
    trouble.clear(), refresh(page)
    expect(page.locator("#result .bad, #outage span")).to_have_count(0)


@on("postgres")
def test_a_frozen_store_is_named_before_the_page_gives_up(visit, make, server):
    scheduler = make(fixed_rate("job", DAY, nothing), clock=None, store=server.store())
    failing_task(scheduler, 3), scheduler.start()
    open_row(page := visit(scheduler), "charge")
    with server.hung():
        refresh(page)
        assert page.title() == "The store is unavailable · Jobs"


def test_at_1280_pixels_a_long_call_keeps_its_buttons_in_sight(visit, start):
    (scheduler := start()).task("task")(nothing).schedule(
        key=uuid4(),
        cron="0 0,15,30,45 9-17 ? * 1-5",
        time_zone="America/Argentina/ComodRivadavia",
        end_at=START + timedelta(days=99),
    )
    open_row(page := visit(scheduler, viewport={"width": 1280, "height": 800}), "task")
    box, card = button(page, "Remove").bounding_box(), page.locator("#jobs").bounding_box()
    assert box["x"] + box["width"] <= card["x"] + card["width"]
    page.locator(".job summary").first.focus(), page.keyboard.press("Tab")
    expect(button(page, "Pause")).to_be_focused()


def test_an_open_traceback_stays_when_newer_failures_arrive(visit, start, clock):
    scheduler = start(fixed_rate("job", 1, boom))
    clock.advance(0)
    found = open_row(page := visit(scheduler), "job")
    found.locator("td summary").click()
    expect(found.locator("td pre")).to_contain_text("in boom")
    (
        page.mouse.move(1, 1),
        page.evaluate("document.activeElement.blur()"),
        clock.advance(60),
        refresh(page),
    )
    expect(found.locator("td pre")).to_be_visible()


def test_a_row_tells_the_truth_about_stuck_failed_and_cancelled_runs(visit, start, clock):
    scheduler = start(
        fixed_delay("stuck", 3, Body(clock, 1000), max_execution_time=600),
        one_time("once", lambda: (sleep(40), boom())),
        fixed_rate("stopped", DAY, Body(clock, 1000), tags="mail"),
        fixed_rate("tagged", DAY, nothing, tags=["mailing", "Two words"]),
    )
    clock.advance(50), scheduler.handle("stopped").cancel_run(), clock.advance(0)
    page = visit(scheduler, viewport={"width": 380, "height": 800})
    expect(open_row(page, "stuck").locator("dl")).to_contain_text(
        re.compile("Started50 s ago.*Next runafter this one.*Time limit10 min")
    )
    expect(row(page, "once").locator(".badge, .error small")).to_have_text(
        ["failed", "Last error, 10 s ago"]
    )
    expect(open_row(page, "stopped").locator("h3").first).to_have_text("Last cancelled run")
    assert (
        page.evaluate(
            "getComputedStyle(document.querySelector('.job summary'), '::before').display"
        )
        != "none"
    )
    for search, found in (("tag:MAIL", ["stopped"]), ('tag:"two words"', ["tagged"])):
        page.get_by_role("searchbox").fill(search)
        expect(names(page)).to_have_text(found)
