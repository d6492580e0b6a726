"""The page in a browser, with real processes and a distant store."""

import re
from contextlib import closing

import pytest

from katalyst_threads import fixed_rate
from katalyst_threads.stores import PostgresStore
from support import eventually, needs, nothing
from support.browser import expect, names, open_row, refresh, row
from support.processes import free_port, is_listening, write
from support.proxy import Proxy

APP = """
    import os
    from flask import Flask
    from katalyst_threads.dashboard import dashboard
    from katalyst_threads.flask import FlaskScheduler
    from katalyst_threads.stores import SQLiteStore

    app = Flask(__name__)
    jobs = FlaskScheduler(store=SQLiteStore("jobs.db", lease=2, poll=0.2))

    @jobs.fixed_rate("fine", 3600)
    def fine():
        pass

    @jobs.fixed_rate("failing", 3600)
    def fail_in_here():
        raise OSError("no route")

    jobs.init_app(app)
    page = dashboard(jobs.scheduler_for(app), authorize=bool, control=bool)

    def application(environ, respond):
        return page(environ, lambda status, headers: respond(status, [*headers, ("Pid", str(os.getpid()))]))
"""


@pytest.fixture
def gunicorn(spawn, tmp_path):
    needs("gunicorn"), needs("flask")
    write(tmp_path / "site_app.py", APP)
    write(tmp_path / "gunicorn.conf.py", "from katalyst_threads.gunicorn import *")

    def gunicorn(workers, **env):
        address = f"127.0.0.1:{(port := free_port())}"
        server = spawn(
            "-m", "gunicorn", "-w", workers, "-b", address, "site_app:application", env=env
        )
        server.until(lambda: is_listening(port))
        return f"http://{address}/"

    return gunicorn


def refresh_until(page, selector, count):
    eventually(lambda: refresh(page) or page.locator(selector).count() == count)


def test_three_workers_show_one_picture(gunicorn, open_url):
    page = open_url(gunicorn(3))
    refresh_until(page, "#processes tbody tr", 3)
    refresh_until(page, ".outcome", 2)
    row(page, "fine").get_by_role("button", name="Pause").click()
    expect(row(page, "fine").locator(".badge")).to_have_text("paused")
    open_row(page, "failing")
    pictures = {}

    def reload():
        worker = page.reload().headers["pid"]
        parts = page.locator("#health, .badge, .outcome, pre, #processes code")
        pictures[worker] = (page.title(), *parts.all_text_contents())
        return len(pictures) == 3

    eventually(reload)
    (picture,) = set(pictures.values())
    assert picture[0] == "1 warning · Jobs" and "paused" in picture
    assert any("in fail_in_here" in text for text in picture)


def test_the_web_tier_steers_a_separate_scheduler_and_sees_it_killed(gunicorn, open_url, spawn):
    url = gunicorn(1, KATALYST_ENABLED="0")
    scheduler = spawn("-m", "flask", "--app", "site_app:app", "scheduler", "run")
    page = open_url(url)
    refresh_until(page, ".outcome", 2)
    refresh_until(page, "#processes code", 1)
    expect(page.locator("#processes code")).to_have_text(re.compile(f":{scheduler.pid}$"))
    expect(page).to_have_title("1 warning · Jobs")
    row(page, "fine").get_by_role("button", name="Run now").click()
    refresh_until(page, ".strip i", 3)
    scheduler.kill()
    refresh_until(page, "#processes code", 0)
    refresh_until(page, ".job.bad", 2)
    expect(page).to_have_title("2 problems · Jobs")


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_500_jobs_on_a_store_20_ms_away(server, make, visit, stack):
    def watch(count):
        """Give a page whose scheduler is not started, so that all traffic is the page's."""
        proxy = stack.enter_context(closing(Proxy(server)))
        page = visit(make(*jobs[:count], clock=None, store=PostgresStore(proxy.url)))
        page.evaluate("refreshIn = () => {}; clearTimeout(refreshTimer)")
        refresh(page)
        trips, connections = proxy.round_trips, len(proxy.links)
        for _ in range(3):
            with page.expect_response(lambda response: True) as answer:
                refresh(page)
            assert len(answer.value.body()) < 100_000
        assert len(proxy.links) == connections
        return page, proxy, (proxy.round_trips - trips) / 3

    jobs = [fixed_rate(f"job-{number:03}", 3600, nothing) for number in range(500)]
    runner = make(*jobs, clock=None, store=server.url).start()
    eventually(lambda: all(job.runs for job in runner.status()))
    *_, few = watch(5)
    page, proxy, many = watch(500)
    assert 0 < many <= few
    expect(page.locator(".job:not(.stale) .outcome.success")).to_have_count(50)
    assert "stale" not in page.locator("#health").inner_text()
    proxy.close()
    refresh(page)
    expect(page.locator("#health")).to_contain_text("500 stale")
    expect(page.locator(".job .mark", has_text="stale")).to_have_count(names(page).count())
