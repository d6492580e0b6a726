"""Requests that each schedule a call, and then commit or roll back."""

import itertools
import random
import threading
import time
from http.client import HTTPException
from typing import NamedTuple

from soak.deployment import request
from soak_app.plan import LIMIT


class Request(NamedTuple):
    order: int
    ending: str
    started: float
    ended: float
    ok: bool


class Traffic:
    """The clients all send on the second, so that more calls are due than the limit lets run."""

    def __init__(self, site, seed):
        self.requests, self._site = [], site
        self._orders, self._stopped = itertools.count(1), threading.Event()
        self._clients = [
            threading.Thread(target=self._send, args=[random.Random(f"{seed}-{n}")], daemon=True)
            for n in range(2 * LIMIT)
        ]
        for client in self._clients:
            client.start()

    def _send(self, chance):
        while not self._stopped.wait(1 - time.time() % 1):
            order, started = next(self._orders), time.time()
            ending = "rollback" if chance.random() < 0.25 else "commit"
            port = chance.choice([self._site.steady, self._site.web]).port
            try:
                ok = request(port, "POST", f"/orders/{order}/{ending}") == 200
            except (OSError, HTTPException):
                ok = False
            self.requests.append(Request(order, ending, started, time.time(), ok))

    def stop(self):
        self._stopped.set()

    def finish(self):
        self.stop()
        for client in self._clients:
            client.join()
