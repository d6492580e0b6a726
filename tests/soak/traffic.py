"""Requests that each schedule a few calls and then commit or roll back, and others that cancel."""

import itertools
import random
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from soak.deployment import request
from soak_app.plan import LIMIT, PARTNERS, RATE

PARTNERS_PER_ORDER = 3


class Request(NamedTuple):
    order: int
    calls: list[tuple[str, int]]
    ending: str
    started: float
    ended: float
    ok: bool


def further_calls(order, chance):
    """Give an order's share of the calls that have checks of their own."""
    calls = [[("bill", order)], [("export", order)], [("mail", order)], [("mail", order)]][
        order % 4
    ]
    if order % 16 == 3:  # A burst, which the rate limit must spread over two seconds.
        calls += [("charge", 100 * order + number) for number in range(2 * RATE)]
    # The newest key, for which requests race, or any earlier one, which has mostly succeeded.
    newest = order // 8
    return [*calls, ("receipt", chance.choice([newest, chance.randint(0, newest)]))]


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
            calls = [(task, order) for task in ("ship", *partners)] + further_calls(order, chance)
            ok = request(port, "POST", f"/orders/{order}/{ending}", calls)
            # Those of a failed request keep their turn, so that a short run reaches every task.
            (in_turn.extend if ok else in_turn.extendleft)(partners)
            self.requests.append(Request(order, calls, ending, started, time.time(), ok))

    def stop(self):
        self._stopped.set()

    def finish(self):
        self.stop()
        for client in self._clients:
            client.join()


class Canceller:
    """Cancels each export, from a process that is not running it, and tries until that works."""

    def __init__(self, site):
        self._site, self._closed = site, threading.Event()
        self._thread = threading.Thread(target=self._keep_cancelling, daemon=True)
        self._thread.start()

    def _keep_cancelling(self):
        site = self._site
        while not self._closed.wait(0.7):
            with suppress(site.database.driver.OperationalError):
                for item, runs_in_steady in site.database.sql(
                    "SELECT item, item IN (SELECT item FROM soak_app_run"
                    f" WHERE ended IS NULL AND job = 'export' AND pid = {site.steady_pid})"
                    " FROM soak_app_export JOIN soak_app_order ON id = item"
                    f" WHERE cancelled IS NULL AND placed < {time.time() - 1}"
                ):
                    server = site.web if runs_in_steady else site.steady
                    request(server.port, "POST", f"/exports/{item}/cancel")

    def close(self):
        self._closed.set()
        self._thread.join()
