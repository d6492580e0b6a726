"""The settings that choose the modules in which Django's apps declare their jobs."""

import pytest

from support.processes import write

pytestmark = pytest.mark.parametrize("site", ["django"], indirect=True)

MODULES = ["jobs/__init__", "jobs/drafts", "jobs/mail/__init__", "jobs/mail/daily", "tasks"]
DECLARE = "from katalyst_threads.django import scheduler\nscheduler.task(__name__)(lambda: None)"
LIST = (
    "import django; django.setup(); from katalyst_threads.django import scheduler\n"
    "print(*sorted(job.name.removeprefix('shop.') for job in scheduler.status()))"
)
VENDOR = "INSTALLED_APPS += ['vendor']\n"


def load(site, settings):
    (site.folder / "shop/jobs.py").unlink()
    for name in MODULES:
        write(site.folder / f"shop/{name}.py", DECLARE)
    write(site.folder / "shop/jobs/__main__.py", "raise SystemExit('a program ran')")
    write(site.folder / "vendor/__init__.py", "")
    write(site.folder / "vendor/jobs/__init__.py", "import another_queue")
    with (site.folder / "settings.py").open("a") as file:
        file.write(f"\n{settings}\n")
    return site.python("-c", LIST)


@pytest.mark.parametrize(
    ("settings", "found"),
    [
        ("", "jobs"),
        ("KATALYST_JOB_MODULES = []", ""),
        ("KATALYST_JOB_MODULES = ('tasks',)", "tasks"),
        ("KATALYST_JOB_MODULES = ['jobs.drafts', 'tasks.*']", "jobs jobs.drafts tasks"),
        (f"{VENDOR}KATALYST_SKIP_MODULES = ['vendor']", "jobs"),
        (
            f"{VENDOR}KATALYST_JOB_MODULES = ['jobs.*', 'tasks']\n"
            "KATALYST_SKIP_MODULES = ['vendor.jobs', 'shop.jobs.drafts']",
            "jobs jobs.mail jobs.mail.daily tasks",
        ),
    ],
)
def test_the_chosen_modules_are_imported(site, settings, found):
    assert load(site, settings).finish().strip() == found


@pytest.mark.parametrize("settings", ["", "KATALYST_JOB_MODULES = ['jobs.drafts']"])
def test_a_module_that_fails_keeps_its_error_and_says_how_to_skip_it(site, settings):
    output = load(site, VENDOR + settings).finish(1)
    assert "ModuleNotFoundError: No module named 'another_queue'" in output
    assert "add 'vendor.jobs' to the setting KATALYST_SKIP_MODULES" in output


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("JOB", "tasks", "must be a list of names, such as ['tasks']; got 'tasks'"),
        ("JOB", ["tasks.py"], "has 'tasks.py', which is no module's name. Write a module's name"),
        ("JOB", ["*"], "has '*', which is no module's name"),
        ("JOB", ["shop.tasks"], "has 'shop.tasks', which no installed app has. Write a module's"),
        ("SKIP", None, "must be a list of names, such as ['vendor.jobs']; got None"),
        ("SKIP", [7], "has 7, which is no module's name. Write the full dotted name"),
        ("SKIP", ["shop.job"], "has 'shop.job', which is not among the modules"),
    ],
)
def test_a_bad_value_is_named_with_its_remedy(site, setting, value, message):
    name = f"KATALYST_{setting}_MODULES"
    assert f"{name} {message}" in load(site, f"{name} = {value!r}").finish(1)
