import asyncio
import os

from django.core.asgi import get_asgi_application

import katalyst_threads.django as jobs

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
django_application = get_asgi_application()
jobs.start()


async def application(scope, receive, send):
    if scope["type"] != "lifespan":
        return await django_application(scope, receive, send)
    await receive()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await asyncio.to_thread(jobs.scheduler.close)  # The server's workers run no exit hooks.
    return await send({"type": "lifespan.shutdown.complete"})
