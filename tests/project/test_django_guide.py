"""The Django guide works when it is followed from `startproject`, on the Django that is installed."""

import re
import shlex
import shutil
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from support import EXAMPLES, PATIENCE, ROOT, needs
from support.processes import free_port, is_listening, write

GUIDE = (ROOT / "docs/django.md").read_text()
FILES = dict(
    re.findall(r"^```python\n# docs/examples/django_project/(\S+)\n(.*?)^```", GUIDE, re.S | re.M)
)
ADMIN = {"USERNAME": "admin", "EMAIL": "admin@example.com", "PASSWORD": "only-a-test"}


def commands(block):
    """List a block's commands as arguments of `python`, without the one that installs."""
    block = block.replace("django-admin", "python -m django")
    return [shlex.split(each) for each in re.split(r"^python ", block, flags=re.M)[1:]]


def write_files(folder):
    files = dict(FILES)
    settings, wsgi = folder / "config/settings.py", folder / "config/wsgi.py"
    installed = settings.read_text().replace("INSTALLED_APPS = [", 'INSTALLED_APPS = ["shop",')
    settings.write_text(installed + files.pop("config/settings.py"))
    wsgi.write_text(wsgi.read_text() + files.pop("config/wsgi.py"))
    for name, text in files.items():
        write(folder / name, text)


def status_page(address):
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    login = f"http://{address}/admin/login/?next=/jobs/"
    with browser.open(login, timeout=PATIENCE) as page:
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.read().decode())[1]
    form = {name.lower(): value for name, value in ADMIN.items()} | {"csrfmiddlewaretoken": token}
    with browser.open(login, urlencode(form).encode(), timeout=PATIENCE) as page:
        return page.read().decode()


def test_the_guide_from_startproject_to_the_email_and_the_tests(spawn, tmp_path):
    needs("django")
    blocks = re.findall(r"^```sh\n(.*?)^```", GUIDE.replace("after=5", "after=0"), re.S | re.M)
    create, (*prepare, create_user, serve), (remind,) = map(commands, blocks[:3])
    for command in create:
        spawn(*command).finish()
    write_files(tmp_path)
    for command in prepare:
        spawn(*command).finish()
    answers = {f"DJANGO_SUPERUSER_{name}": value for name, value in ADMIN.items()}
    spawn(*create_user, "--noinput", env=answers).finish()

    port = free_port()
    server = spawn(*serve, f"127.0.0.1:{port}")
    server.until(lambda: is_listening(port))
    assert "clear-carts" in status_page(f"127.0.0.1:{port}")
    spawn(*remind).finish()
    server.expect("Subject: Your cart is waiting")
    assert "Ran 3 tests" in spawn("manage.py", "test").finish(timeout=90)


def test_the_finished_project_prints_its_email_with_no_deprecated_setting(spawn, tmp_path):
    needs("django")
    folder = shutil.copytree(EXAMPLES / "django_project", tmp_path / "copy")
    send = "from django.core.mail import send_mail; send_mail('Hello', '', None, ['a@example.com'])"
    output = spawn("-Wa", "manage.py", "shell", "-c", send, cwd=folder).finish()
    assert "Subject: Hello" in output and "RemovedInDjango" not in output
