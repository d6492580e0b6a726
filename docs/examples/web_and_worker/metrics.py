"""The app with /metrics, for Prometheus' multiprocess mode. Serve it as `metrics:app`."""

from app import app, jobs
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from katalyst_threads.prometheus import SchedulerCollector


@app.get("/metrics")
def metrics():
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # The app's own metrics, from all the workers.
    registry.register(SchedulerCollector(jobs.scheduler_for(app)))
    return generate_latest(registry), {"Content-Type": CONTENT_TYPE_LATEST}
