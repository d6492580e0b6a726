"""For gunicorn's config file: `from katalyst_threads.gunicorn import post_worker_init`."""

__all__ = ["post_worker_init"]


def post_worker_init(worker: object) -> None:
    """Start the app's jobs as each worker boots, instead of at its first request.

    If you have a hook of your own by this name, call this one from it.

    Args:
        worker: gunicorn's worker, which is not used.
    """
    # Imported here, because gunicorn's master reads the config file too.
    from ._hosting.hosted_scheduler import start_all

    start_all()
