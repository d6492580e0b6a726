"""For gunicorn's config file: `from katalyst_threads.gunicorn import post_worker_init`."""

__all__ = ["post_worker_init"]


def post_worker_init(worker: object) -> None:
    """Start the app's jobs as each worker boots, instead of at its first request."""
    from ._hosting.hosted_scheduler import (
        serve_all,  # Here, so that the master imports no more than it must.
    )

    serve_all()
