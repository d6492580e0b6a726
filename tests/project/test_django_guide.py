"""The Django guide works when it is followed from `startproject`, on the Django that is installed."""

import json
import re
import shlex
import shutil
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from guides import hasten, kill_the_billing_and_see_it_resume

from support import EXAMPLES, PATIENCE, ROOT, needs
from support.processes import free_port, is_listening, write

GUIDE = (ROOT / "docs/django.md").read_text("utf-8")
FILES = dict(
    re.findall(r"^```python\n# docs/examples/django_project/(\S+)\n(.*?)^```", GUIDE, re.S | re.M)
)
ADMIN = {"USERNAME": "admin", "EMAIL": "admin@example.com", "PASSWORD": "only-a-test"}


def commands(block):
    """List a block's commands as arguments of `python`, without the one that installs."""
    block = block.replace("django-admin", "python -m django")
    return [shlex.split(each) for each in re.split(r"^python ", block, flags=re.M)[1:]]


def write_files(folder):
    for name, text in FILES.items():
        is_added = name in ("config/settings.py", "config/wsgi.py")
        write(folder / name, (folder / name).read_text("utf-8") + text if is_added else text)


class Browser:
    def __init__(self):
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def open(self, url, form=None):
        with self._opener.open(url, form and urlencode(form).encode(), PATIENCE) as page:
            self.url, self.text = page.url, page.read().decode()
        return self.text

    def submit(self, **fields):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.text)[1]
        return self.open(self.url, fields | {"csrfmiddlewaretoken": token})


def test_the_guide_from_startproject_to_a_resumed_job_a_result_and_the_tests(spawn, tmp_path):
    needs("django")
    blocks = re.findall(r"^```sh\n(.*?)^```", GUIDE, re.S | re.M)
    create, (*prepare, create_user, serve), (test,) = map(commands, blocks)
    for command in create:
        spawn(*command).finish()
    write_files(tmp_path)
    for command in prepare:
        spawn(*command).finish()
    answers = {f"DJANGO_SUPERUSER_{name}": value for name, value in ADMIN.items()}
    spawn(*create_user, "--noinput", env=answers).finish()
    assert "Ran 3 tests" in spawn(*test).finish(timeout=90)

    hasten(tmp_path / "billing/jobs.py")
    with (tmp_path / "config/settings.py").open("a") as file:
        file.write("from katalyst_threads.stores import DjangoStore\n")
        file.write("KATALYST_STORE = DjangoStore(lease=3)\n")

    def start():
        server = spawn(*serve, f"127.0.0.1:{(port := free_port())}")
        server.until(lambda: is_listening(port))
        return server, f"http://127.0.0.1:{port}"

    server, site = kill_the_billing_and_see_it_resume(
        start, tmp_path / "db.sqlite3", "billing_invoice"
    )
    browser = Browser()
    browser.open(f"{site}/accounts/1/total/")
    browser.submit(username=ADMIN["USERNAME"], password=ADMIN["PASSWORD"])
    browser.submit()
    assert server.until(lambda: json.loads(browser.open(browser.url))["cents"]) >= 100
    assert "bill" in browser.open(f"{site}/jobs/")


def test_the_finished_project_prints_its_email_with_no_deprecated_setting(spawn, tmp_path):
    needs("django")
    folder = shutil.copytree(EXAMPLES / "django_project", tmp_path / "copy")
    send = "from django.core.mail import send_mail; send_mail('Hello', '', None, ['a@example.com'])"
    output = spawn("-Wa", "manage.py", "shell", "-c", send, cwd=folder).finish()
    assert "Subject: Hello" in output and "RemovedInDjango" not in output
