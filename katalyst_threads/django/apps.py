"""The app's configuration, which Django finds by itself."""

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class KatalystThreadsConfig(AppConfig):
    """Imports each app's jobs.py. Every command calls `ready`, so it starts nothing."""

    name = "katalyst_threads.django"
    label = "katalyst_threads"

    def ready(self) -> None:
        """Let the project's apps declare their jobs."""
        autodiscover_modules("jobs")
