"""Reaching the calls of tasks behind the scheduler's back."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from katalyst_threads.stores._calls import WAITING
from katalyst_threads.stores._store import Store, backend_of

from .servers import Redis


class UnreliableStore(Store):
    """One process's way to another store. It counts requests, and loses them when told to."""

    address, has_clock, has_hints = "unreliable://", False, False

    def __init__(self, store, lease=30, poll=1):
        super().__init__(self, "default", lease, poll)
        self.backend, self.requests, self.down = backend_of(store), Counter(), False
        self.refused = set()
        """The names of the methods that fail although it is not down."""
        self.loses_reply = lambda name, *args: False
        """Called after each request, with the name and arguments of its method."""

    def connect(self):
        return _Unreliable(self, self.backend.connect())

    def redact(self, text):
        return text

    def check(self):
        pass


class _Unreliable:
    def __init__(self, store, target):
        self.store, self.target = store, target

    @property
    def call_table(self):
        return _Unreliable(self.store, self.target.call_table)

    @property
    def run_table(self):
        return _Unreliable(self.store, self.target.run_table)

    def close(self):
        self.target.close()

    def __getattr__(self, name):
        def request(*args):
            if self.store.down or name in self.store.refused:
                raise OSError("down")
            self.store.requests[name] += 1
            result = getattr(self.target, name)(*args)
            if self.store.loses_reply(name, *args):
                raise OSError("reply lost")
            return result

        return request


def edit_call(server, key, task="task", **fields):
    """Overwrite fields of a stored call, as a person or a later release might."""
    task = f"default:{task}"
    if isinstance(server, Redis):
        values = [each for pair in fields.items() for each in pair]
        assert server.command("HSET", f"katalyst:{task}\tcall\t{key}", *values) == 0  # None is new.
        return
    changes = ", ".join(f"{name} = '{value}'" for name, value in fields.items())
    where = f"task = '{task}' AND katalyst_calls.key = '{key}'"
    assert server.sql(f"SELECT 1 FROM katalyst_calls WHERE {where}")
    server.sql(f"UPDATE katalyst_calls SET {changes} WHERE {where}")


def far_future(seconds=0):
    """Give a time at which no call of a test on the real clock comes due."""
    return datetime(2100, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def random_change(random, **options):
    """Give a function that makes a random change to one of a few calls of the task that it is given."""
    key, number = random.choice("abcde"), random.randrange(1000)
    if random.random() < 0.25:
        return lambda task: task.unschedule(key, **options)
    options |= {
        "key": key,
        "at": far_future(number),
        "every": random.choice([None, None, 60, 90]),
        "replace": random.random() < 0.7,
        "priority": random.choice([0, 0, 5, -5]),
        "headers": random.choice([None, {"number": number}]),
    }
    kwargs = random.choice([{}, {"word": "é%s?'"}])
    return lambda task: task.using(**options).enqueue(number, **kwargs)


def anything(*args, **kwargs):
    pass


def described(task):
    """Give all that is stored of a task's calls, except their ids."""
    rows = task._calls()._call_client.rows(task._calls().task, WAITING, with_args=True)
    return sorted(row._replace(revision="") for row in rows)
