"""Visiting the status page: in headless Chromium with a server on loopback, or directly."""

import threading
from contextlib import closing, contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.util import setup_testing_defaults, shift_path_info
from wsgiref.validate import validator

from katalyst_threads.dashboard import dashboard

from . import PATIENCE, needs
from .servers import program

PLAIN_HOST = "jobs.test"
"""A name for loopback to which, unlike to localhost, a browser sends no Sec-Fetch-Site."""
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1",
]


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def chromium():
    path = program("chromium")
    with (
        needs("playwright.sync_api").sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as browser,
    ):
        yield browser


@contextmanager
def serving(app):
    """Serve a WSGI app under a prefix, and give its URL."""

    def mounted(environ, start_response):
        shift_path_info(environ)
        return app(environ, start_response)

    with make_server("127.0.0.1", 0, mounted, Server, Quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/jobs"
        finally:
            server.shutdown()


def expect(subject):
    expect = needs("playwright.sync_api").expect
    expect.set_options(timeout=PATIENCE * 1000)
    return expect(subject)


def row(page, name):
    return page.locator(".job", has=page.locator(".name").get_by_text(name, exact=True))


def open_row(page, name):
    found = row(page, name)
    found.locator(".name").click()
    expect(found.locator("dl")).to_be_visible()
    return found


def names(page):
    return page.locator(".job .name b")


def refresh(page):
    """Refresh now, as the page does every few seconds."""
    page.evaluate("refresh()")


def ask(app, path, **environ):
    """Make one request without a server. Give its status, headers and text."""
    environ = {"PATH_INFO": path, "SCRIPT_NAME": "", "QUERY_STRING": "", **environ}
    setup_testing_defaults(environ)
    started = []
    with closing(validator(app)(environ, lambda *call: started.extend(call))) as chunks:
        text = b"".join(chunks).decode()
    return int(started[0][:3]), dict(started[1]), text


def get(scheduler, path, authorize=lambda environ: True, control=None, **environ):
    status, _, text = ask(
        dashboard(scheduler, authorize=authorize, control=control), path, **environ
    )
    return status, text
