"""A web app whose jobs run in other processes, under Flask and under Django."""

import pytest

from support.processes import write

JOBS = """
for name in ("light", "heavy", "mail"):
    {owner}.fixed_rate(name, 3600, tags=name)(lambda: None)
"""
STORE = "sqlite:///jobs.db"


@pytest.fixture
def shell(site):
    """Run code with the app's `scheduler`, given settings and the environment."""

    def shell(code, settings=(), **env):
        if site.framework == "django":
            text = (site.folder / "settings.py").read_text()
            text += "".join(f"\n{name} = {value!r}" for name, value in dict(settings).items())
            (site.folder / "settings.py").write_text(text)
            jobs = "from katalyst_threads.django import scheduler" + JOBS.format(owner="scheduler")
            write(site.folder / "shop/jobs.py", jobs)
            app = "import django; django.setup()\nfrom shop.jobs import scheduler\n"
        else:
            app = (
                "import flask\nfrom katalyst_threads.flask import FlaskScheduler\n"
                f"app = flask.Flask('app'); app.config.update({dict(settings)})\n"
                f"jobs = FlaskScheduler(app){JOBS.format(owner='jobs')}"
                "scheduler = jobs.scheduler_for(app)\n"
            )
        return site.python("-c", app + code, **env)

    return shell


@pytest.mark.parametrize(
    ("settings", "env", "expected"),
    [
        ({"KATALYST_ONLY_TAGS": "heavy, mail,"}, {"KATALYST_SKIP_TAGS": "mail"}, "('heavy',)"),
        ({"KATALYST_SKIP_TAGS": ["heavy"]}, {}, "('light', 'mail')"),
        ({"KATALYST_ONLY_TAGS": "heavy"}, {"KATALYST_ONLY_TAGS": "light"}, "('light',)"),
    ],
)
def test_settings_and_the_environment_place_the_jobs(shell, settings, env, expected):
    code = "print('runs', scheduler.start().processes()[0].jobs)"
    assert f"runs {expected}" in shell(code, settings, **env).finish()


def test_a_switched_off_web_tier_sees_and_steers_the_worker(shell):
    code = "scheduler.start().handle('heavy').wait_for_runs(2); print('ran twice')"
    worker = shell("import threading; " + code + "; threading.Event().wait()", KATALYST_STORE=STORE)
    code = (
        "import time\n"
        "while not (scheduler.processes() and all(e.runs for e in scheduler.status())):\n"
        "    time.sleep(0.02)\n"
        "print(scheduler.health().problems, {str(e.state) for e in scheduler.status()})\n"
        "scheduler.handle('heavy').run_now()"
    )
    assert "() {'waiting'}" in shell(code, KATALYST_STORE=STORE, KATALYST_ENABLED="0").finish()
    worker.expect("ran twice")


def test_switched_off_without_a_store_it_is_a_problem_and_run_now_raises(shell):
    code = "print(scheduler.health().problems); scheduler.handle('heavy').run_now()"
    output = shell(code, KATALYST_ENABLED="0").finish(status=1)
    assert "not started in this process" in output and "would never carry out run_now()" in output
