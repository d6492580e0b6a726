"""A store in memory that loses requests and replies, for seeded simulations."""

import random
import threading

from katalyst_threads.stores._store import Row, Store

_lock = threading.Lock()


class FaultyStore(Store):
    """One process's way to `rows`. It is its own backend and connection."""

    address, has_clock, has_hints = "faulty://", False, False

    def __init__(self, rows, seed, seen, lease):
        super().__init__(self, "default", lease)
        self.rows, self.rng, self.seen = rows, random.Random(seed), seen
        self.loss, self.down, self.dead = 0.1, False, False

    def heal(self):
        self.loss, self.down = 0, False

    def connect(self):
        return self

    def redact(self, text):
        return text

    def check(self):
        pass

    close = check

    def read(self, keys):
        self._lose("lost requests")
        with _lock:
            return {key: self.rows[key] for key in keys if key in self.rows}, None

    def swap(self, writes):
        self._lose("lost requests")
        with _lock:
            allowed = [each for each in writes if self._version(each.key) == each.old_version]
            for each in allowed:
                self.rows[each.key] = Row(each.version, each.text)
                if each.extra_key:
                    self.rows[each.extra_key] = Row(each.version, each.extra_text)
        self._lose("lost replies")
        return {each.key for each in allowed}

    def delete(self, keys):
        self._lose("lost requests")
        with _lock:
            for key in keys:
                self.rows.pop(key, None)

    def tasks(self, prefix):
        return []

    def _version(self, key):
        return self.rows[key].version if key in self.rows else None

    def _lose(self, what):
        if self.down or self.dead:
            raise OSError("down")
        if self.rng.random() < self.loss:
            self.seen[what] += 1
            raise OSError(what)
