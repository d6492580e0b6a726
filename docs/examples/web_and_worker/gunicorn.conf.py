from katalyst_threads.gunicorn import post_worker_init  # noqa: F401
