"""Headless Chromium, and a server on loopback for it to visit."""

import threading
from contextlib import closing, contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.util import shift_path_info

from . import needs
from .servers import program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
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
