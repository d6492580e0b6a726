"""The app's configuration, which Django finds by itself."""

from django.apps import AppConfig
from django.core.signals import request_started

from ._discovery import import_job_modules
from ._project import declare_queues, import_dotted_paths, warn_if_not_started


class KatalystThreadsConfig(AppConfig):
    """The app that imports the jobs. Every command calls `ready`, so it starts nothing."""

    name = "katalyst_threads.django"
    label = "katalyst_threads"

    def ready(self) -> None:
        """Let the project's apps declare their jobs."""
        declare_queues()
        import_job_modules()
        import_dotted_paths()
        request_started.connect(warn_if_not_started)
