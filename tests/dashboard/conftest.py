from contextlib import ExitStack, closing

import pytest

from katalyst_threads.dashboard import dashboard
from support.browser import chromium, serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def stack(make):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def open_url(browser, stack):
    """Open a page. It must log no error, and load nothing from elsewhere."""
    strays = []

    def open_url(url, **options):
        origin = "/".join(url.split("/")[:3])
        page = stack.enter_context(closing(browser.new_context(**options))).new_page()
        page.on("pageerror", lambda error: strays.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or strays.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(origin) or strays.append(sent.url))
        page.goto(url)
        return page

    yield open_url
    assert strays == []


@pytest.fixture
def visit(open_url, stack):
    """Serve a scheduler's page, with controls, and open it."""

    def visit(scheduler, authorize=lambda environ: True, **options):
        app = dashboard(scheduler, authorize=authorize, control=lambda environ: True)
        return open_url(stack.enter_context(serving(app)), **options)

    return visit
