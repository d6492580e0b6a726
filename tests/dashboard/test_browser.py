from contextlib import ExitStack, closing

import pytest

from katalyst_threads import fixed_rate, sleep
from katalyst_threads.dashboard import dashboard
from support import PATIENCE, Body, boom, needs, nothing
from support.browser import chromium, serving

expect = needs("playwright.sync_api").expect
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, make):
    """Open a scheduler's page. It must log no error, and load nothing from elsewhere."""
    strays = []

    def visit(scheduler, authorize=lambda environ: True, **options):
        url = stack.enter_context(serving(dashboard(scheduler, authorize=authorize)))
        page = stack.enter_context(closing(browser.new_context(**options))).new_page()
        page.on("pageerror", lambda error: strays.append(error))
        page.on("console", lambda line: "403" in line.text or strays.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith(url) or strays.append(request.url)
        )
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield visit
    assert strays == []


def row(page, name):
    return page.locator("details", has=page.get_by_text(name, exact=True))


def test_it_shows_why_a_job_failed_and_where_another_is_stuck(visit, start, clock):
    def stuck_in_here():
        sleep(10_000)

    markup = "<img src=x onerror=alert(1)>"
    scheduler = start(
        fixed_rate("failing", 10, Body(clock, 1, 2, *[OSError(markup)] * 99)),
        fixed_rate("stuck", 100, stuck_in_here),
    )
    clock.advance(15)
    page = visit(scheduler)
    expect(page.locator("h2")).to_have_text("All is well")
    heights = (
        row(page, "failing")
        .locator(".strip i")
        .evaluate_all("bars => bars.map(bar => bar.offsetHeight)")
    )
    assert heights[0] < heights[1]
    clock.advance(150)
    expect(page).to_have_title("2 problems · Jobs")
    expect(row(page, "failing").locator(".error code")).to_have_text(f"OSError: {markup}")
    expect(row(page, "failing").get_by_role("img")).to_have_accessible_name(
        "Latest 20 runs: 2 success, 15 failure"
    )
    assert "✕" in page.locator(".strip .failure").first.evaluate(
        "bar => getComputedStyle(bar, '::before').content"
    )
    page.get_by_role("link", name="overdue").click()
    expect(row(page, "stuck").locator("pre")).to_contain_text("in stuck_in_here")
    page.get_by_role("link", name="status.json").click()
    assert '"failing"' in page.content()


def test_with_500_jobs_a_refresh_keeps_the_readers_place(visit, start, clock):
    scheduler = start(
        *(
            fixed_rate(f"job-{n:03}", 1, nothing, tags="even" if n % 2 == 0 else "odd")
            for n in range(500)
        )
    )
    clock.advance(20)
    page = visit(scheduler)
    page.get_by_role("searchbox").fill(" EVEN")
    expect(page.locator("details:visible")).to_have_count(250)
    watched = row(page, "job-300")
    watched.locator("summary").click()
    expect(watched.locator("tr")).to_have_count(21)
    watched.locator("b").first.select_text()
    top = watched.bounding_box()["y"]
    scheduler.jobs(fixed_rate("job-000", 1, boom, tags="even"), replace=True)
    clock.advance(3)
    expect(page.locator("h2")).to_have_text("1 problem")
    expect(watched.locator("td").first).to_have_text("24")
    expect(watched.locator("summary")).to_be_focused()
    assert watched.bounding_box()["y"] == pytest.approx(top, abs=1)
    assert page.evaluate("getSelection().toString()") == "job-300"
    page.get_by_label("Needs a look").check()
    expect(page.locator("details:visible")).to_have_count(1)


def test_it_fits_a_phone_in_light_and_dark(visit, start, clock):
    scheduler = start(fixed_rate("x" * 200, 1, Body(clock, OSError("y" * 500)), tags="z" * 200))
    clock.advance(0)
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = visit(scheduler, viewport={"width": 360, "height": 700}, color_scheme=scheme)
        page.locator("summary").click()
        expect(page.locator("table")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_it_says_when_it_is_out_of_date(visit, start):
    allowed = [True]
    page = visit(start(), lambda environ: allowed[-1])
    allowed.append(False)
    expect(page.get_by_role("alert")).to_be_visible()
    allowed.append(True)
    expect(page.get_by_role("alert")).to_be_hidden()
