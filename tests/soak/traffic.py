"""Requests that each schedule a few calls, and then commit or roll back."""

import itertools
import random
import threading
import time
from collections import deque
from http.client import HTTPException
from typing import NamedTuple

from soak.deployment import request
from soak_app.plan import LIMIT, PARTNERS

PARTNERS_PER_ORDER = 3


class Request(NamedTuple):
    order: int
    tasks: list[str]
    ending: str
    started: float
    ended: float
    ok: bool


class Traffic:
    """The clients all send on the second, so that more calls are due than the limit lets run."""

    def __init__(self, site, seed):
        self.requests, self._site = [], site
        self._orders, self._stopped = itertools.count(1), threading.Event()
        self._in_turn = {"commit": deque(PARTNERS), "rollback": deque(PARTNERS)}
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
            in_turn = self._in_turn[ending]
            partners = [in_turn.popleft() for _ in range(PARTNERS_PER_ORDER)]
            tasks = ["ship", *partners]
            path = f"/orders/{order}/{ending}?tasks={','.join(tasks)}"
            try:
                ok = request(port, "POST", path) == 200
            except (OSError, HTTPException):
                ok = False
            # Those of a failed request keep their turn, so that a short run reaches every task.
            (in_turn.extend if ok else in_turn.extendleft)(partners)
            self.requests.append(Request(order, tasks, ending, started, time.time(), ok))

    def stop(self):
        self._stopped.set()

    def finish(self):
        self.stop()
        for client in self._clients:
            client.join()
