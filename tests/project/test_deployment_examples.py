"""The examples that run as several processes."""

import json
import re
import shlex
import shutil
import urllib.request

from support import EXAMPLES, PATIENCE, ROOT, needs
from support.processes import free_port, is_listening, write

PAGE = (ROOT / "docs" / "processes.md").read_text("utf-8")

BOOT_TOGETHER = """
    import multiprocessing, sys
    sys.path.insert(0, "copy")
    from sqlalchemy import Engine, event
    from app import create_app

    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(2)

    @event.listens_for(Engine, "before_cursor_execute")
    def meet(connection, cursor, statement, *_):
        if "CREATE TABLE" in statement:
            barrier.wait(20)
            print("creating")

    workers = [fork.Process(target=create_app) for _ in range(2)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    sys.exit(any(each.exitcode for each in workers))
"""


def test_the_flask_examples_workers_can_create_its_tables_at_the_same_moment(script, tmp_path):
    needs("flask_sqlalchemy")
    shutil.copytree(EXAMPLES / "flask_app", tmp_path / "copy")
    assert script(BOOT_TOGETHER).finish().count("creating") == 4


def test_the_web_tier_the_worker_and_their_probes_work_as_the_page_says(spawn, tmp_path):
    needs("flask"), needs("gunicorn")
    folder, port = shutil.copytree(EXAMPLES / "web_and_worker", tmp_path / "copy"), free_port()

    def launch(line, *more):
        assert line in PAGE
        words, env = shlex.split(line), {"KATALYST_STORE": "sqlite:///jobs.db"}
        while "=" in words[0]:
            env.update([words.pop(0).split("=")])
        return spawn("-m", *words, *more, cwd=folder, env=env)

    def health(status):
        return json.loads(launch("flask scheduler health", "--json").finish(status))

    launch("flask scheduler health --local").finish(status=1)
    worker = launch("flask scheduler run --only-tags heavy")
    web = launch("KATALYST_SKIP_TAGS=heavy gunicorn --workers 2 app:app", f"-b127.0.0.1:{port}")
    web.until(lambda: is_listening(port))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/ping", timeout=PATIENCE) as response:
        assert response.status == 200
    web.expect("Prices refreshed")

    launch("flask scheduler run-now reindex").finish()
    worker.expect(f"Reindexed in process {worker.pid}")
    processes = web.until(lambda: len(found := health(0)["processes"]) == 3 and found)
    assert sorted(each["jobs"] for each in processes) == [["refresh-prices"]] * 2 + [["reindex"]]
    assert re.search(rf":{worker.pid} ", launch("flask scheduler health --local").finish())

    assert "Prices" not in worker.terminate()
    (problem,) = health(1)["problems"]
    assert "reindex" in problem
    assert "Reindexed" not in web.terminate()


PROBE = """
    import os, django
    django.setup()
    from django.conf import settings
    from django.test import Client
    from django.urls import include, path
    from config.urls import urlpatterns
    from katalyst_threads.django import dashboard_urls, scheduler

    settings.ALLOWED_HOSTS = ["testserver"]
    settings.MIDDLEWARE += ["django.contrib.auth.middleware.LoginRequiredMiddleware"]
    urlpatterns += [
        path("plain/", include(dashboard_urls(authorize=bool))),
        path("open/", include(dashboard_urls(authorize=bool, authorize_health=bool))),
    ]

    def status(url, token=""):
        return Client().get(url, headers={"X-Probe-Token": token}).status_code

    with scheduler:
        assert status("/jobs/health") == 403  # No token is set, so an empty one must not match.
        os.environ["PROBE_TOKEN"] = "secret"
        assert [status("/jobs/health", each) for each in ("secret", "wrong", "")] == [200, 403, 403]
        assert [status("/open/health"), status("/plain/health")] == [200, 302]
        for route in ("", "status.json", "action"):
            assert status(f"/jobs/{route}", "secret") == status(f"/open/{route}") == 302
"""


def test_a_probe_passes_djangos_login_middleware_only_where_that_was_asked_for(spawn, tmp_path):
    needs("django")
    folder = shutil.copytree(EXAMPLES / "django_project", tmp_path / "copy")
    env = {"DJANGO_SETTINGS_MODULE": "config.settings"}
    spawn(write(folder / "probe.py", PROBE), cwd=folder, env=env).finish()


def test_prometheus_multiprocess_mode_gives_the_apps_metrics_and_ours(spawn, tmp_path):
    needs("flask"), needs("gunicorn"), needs("prometheus_client")
    folder, port = shutil.copytree(EXAMPLES / "web_and_worker", tmp_path / "copy"), free_port()
    with (folder / "metrics.py").open("a") as file:
        file.write("from prometheus_client import Counter\nCounter('boots', 'Boots.').inc()\n")
    env = {"KATALYST_STORE": "sqlite:///jobs.db", "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    web = spawn("-m", "gunicorn", "-w2", f"-b127.0.0.1:{port}", "metrics:app", cwd=folder, env=env)
    web.until(lambda: is_listening(port))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE) as response:
            return set(response.read().decode().splitlines())

    ours = 'katalyst_job_runs_total{job_name="refresh-prices"} 1.0'
    web.until(lambda: {"boots_total 2.0", "katalyst_scheduler_processes 2.0", ours} <= scrape())
