"""The Flask guide works when it is followed from an empty folder."""

import json
import re
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from guides import hasten, kill_the_billing_and_see_it_resume

from support import PATIENCE, ROOT, needs
from support.processes import free_port, is_listening, write

GUIDE = (ROOT / "docs/flask.md").read_text("utf-8")
FILES = re.findall(r"^```python\n# docs/examples/flask_app/(\S+)\n(.*?)^```", GUIDE, re.S | re.M)
SHORT_LEASE = """
    from katalyst_threads.stores import SQLAlchemyStore
    with app.app_context():
        app.config["KATALYST_STORE"] = SQLAlchemyStore(db.engine, lease=3)
    jobs.init_app(app)"""


def test_the_guide_from_an_empty_folder_to_a_resumed_job_a_result_and_the_tests(spawn, tmp_path):
    needs("flask_sqlalchemy")
    for name, text in FILES:
        write(tmp_path / name, text)
    assert "2 passed" in spawn("-m", "pytest").finish(timeout=90)
    spawn("-m", "flask", "add-accounts").finish()

    hasten(app := tmp_path / "app.py")
    app.write_text(app.read_text("utf-8").replace("\n    jobs.init_app(app)", SHORT_LEASE))
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def fetch(url, form=None):
        with browser.open(url, form, PATIENCE) as page:
            return page.read().decode()

    def start():
        port = free_port()
        server = spawn("-m", "flask", "run", f"--port={port}", env={"ADMIN_PASSWORD": "test"})
        server.until(lambda: is_listening(port))
        fetch(site := f"http://127.0.0.1:{port}")  # The jobs start with the first request.
        return server, site

    server, site = kill_the_billing_and_see_it_resume(
        start, tmp_path / "instance/billing.db", "invoice"
    )
    url = json.loads(fetch(f"{site}/accounts/1/total", b""))["url"]
    assert server.until(lambda: json.loads(fetch(url))["cents"]) >= 100
    assert "bill" in fetch(site, b"password=test")
