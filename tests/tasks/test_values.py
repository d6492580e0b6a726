"""What a call can carry, and what is said of the rest."""

import dataclasses
import enum
import io
import queue
import re
import uuid
from array import array
from collections import OrderedDict, deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath
from random import Random
from types import MappingProxyType
from zoneinfo import ZoneInfo

import attrs
import pytest

from katalyst_threads import SchedulerConfigurationError, current_run
from support import PATIENCE, needs
from support.calls import anything
from support.frameworks import alias

TAGS = ["$datetime", "$date", "$time", "$timedelta", "$decimal", "$uuid", "$bytes", "$dict"]


def random_value(random, depth=0):
    moment = datetime.min + timedelta(microseconds=random.randrange(10**11, 3 * 10**17))
    offset = timezone(timedelta(seconds=random.randrange(-80_000, 80_000)))
    text = "".join(random.choices("a\0\n'\"\\%$é😀\u2028", k=random.randrange(5)))
    if depth < 4 and random.random() < 0.45:
        items = [random_value(random, depth + 1) for _ in range(random.choice([0, 1, 1, 3]))]
        return random.choice([items, {random.choice([*TAGS, text]): each for each in items}])
    return random.choice(
        [
            *(None, True, text, random.randrange(-(2**70), 2**70), random.random() * 1e300, -0.0),
            *(moment, moment.replace(tzinfo=offset), moment.date(), moment.time()),
            *(moment.time().replace(tzinfo=offset), moment - datetime.max, timedelta.max),
            *(Decimal(random.randrange(10**40)).scaleb(-20), Decimal("-0.00"), Decimal("Infinity")),
            *(uuid.UUID(int=random.getrandbits(128)), random.randbytes(random.randrange(5))),
        ]
    )


@pytest.fixture
def task(make):
    return make().task("task")(anything)


def row_of(task, key):
    return task._calls()._call_client.get(task._calls().task, key)


def test_every_kind_of_value_comes_back_with_its_type(anywhere):
    random, scheduler, ran, sent = Random(26), anywhere(), queue.Queue(), {}

    @scheduler.task("task")
    def task(*args, **kwargs):
        run = current_run()
        ran.put((run.key, repr((args, kwargs)), repr((run.args, run.kwargs)), repr(run.headers)))

    for _ in range(150):
        args = tuple(random_value(random) for _ in range(random.randrange(3)))
        names = random.sample(["key", "self", "a b", *TAGS], random.randrange(3))
        kwargs = {name: random_value(random) for name in names}
        headers = {random.choice(TAGS): random_value(random)}
        call = task.get(key := task.using(headers=headers).enqueue(*args, **kwargs))
        sent[key] = (repr((args, kwargs)), repr(headers))
        assert repr((call.args, call.kwargs)) == sent[key][0]
    scheduler.start()
    for _ in sent:
        key, given, seen, headers = ran.get(timeout=PATIENCE)
        assert (given, headers) == sent[key] and seen == given


def test_calls_of_a_mebibyte_are_stored_listed_and_run(anywhere):
    scheduler, ran = anywhere(), queue.Queue()
    task = scheduler.task("task")(lambda number, text: ran.put((number, len(text))))
    with scheduler.bulk():
        for number in range(22):  # Together they are more than MariaDB takes in one request.
            task.enqueue(number, "'" * (2**20 - 10))
    assert [(e.args[0], len(e.args[1])) for e in task.calls()] == [
        (n, 2**20 - 10) for n in range(22)
    ]
    assert {each.args for each in task._calls().reader.in_state(None)} == {()}
    scheduler.start()
    assert [ran.get(timeout=PATIENCE) for _ in range(22)] == [(n, 2**20 - 10) for n in range(22)]


def test_a_tuple_becomes_a_list_and_a_zone_an_offset(task):
    twice = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Madrid"), fold=1)
    pair, moment = task.get(task.enqueue((1, (2,)), twice)).args
    assert (pair, moment.tzinfo) == ([1, [2]], timezone(timedelta(hours=1)))
    assert moment.astimezone(UTC) == twice.astimezone(UTC)


def test_only_a_call_that_needs_it_has_format_2(task):
    like_a_tag = {"$date": "2027-01-01"}
    plain = row_of(task, task.using(headers={"id": uuid.uuid4()}).enqueue(like_a_tag))
    assert (plain.format, plain.args) == (1, '[{"$date":"2027-01-01"}]')
    assert task.get(plain.key).args == (like_a_tag,)
    assert row_of(task, task.enqueue(a=1)).format == row_of(task, task.enqueue(b"")).format == 2


def test_djangos_rendered_and_lazy_strings_arrive_as_plain_ones(task):
    safe, lazy = needs("django.utils.safestring").mark_safe, needs("django.utils.functional").lazy
    key = task.enqueue([safe("<b>"), lazy(str, str)("a"), lazy(safe, str)("b")], {safe("k"): 1})
    texts, keyed = task.get(key).args
    assert [(type(e), e) for e in (*texts, *keyed)] == [(str, e) for e in ("<b>", "a", "b", "k")]
    assert row_of(task, key).format == 1
    with pytest.raises(SchedulerConfigurationError):
        task.enqueue(lazy(list, list)())


def test_freezeguns_dates_are_dates(task):
    with needs("freezegun").freeze_time("2027-01-01 10:00"):
        key = task.enqueue(datetime.now(), date.today(), time(1))
    assert task.get(key).args == (datetime(2027, 1, 1, 10), date(2027, 1, 1), time(1))


def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return value


def nested(times):
    return {"$dict": nested(times - 1)} if times else 1


@pytest.mark.parametrize(
    ("make_value", "words"),
    [
        (lambda: doubled(90), "over 1,048,576 bytes"),
        (lambda: ["x" * 10**6] * 10**6, "over 1,048,576 bytes"),
        (lambda: bytes(800_000), "over 1,048,576 bytes"),
        (lambda: "é" * 600_000, "over 1,048,576 bytes"),
        (lambda: nested(102), "argument 'value' is or holds a cycle, or over 100 levels"),
        (lambda: 10**5000, "thousands of digits"),
    ],
)
def test_what_is_past_a_limit_is_refused_and_nothing_is_stored(task, make_value, words):
    with pytest.raises(SchedulerConfigurationError, match=words):
        task.enqueue(value=make_value())
    assert list(task.calls()) == []
    assert task.get(task.enqueue(value=nested(100))).kwargs == {"value": nested(100)}


@dataclasses.dataclass
class Order:
    total: Decimal


@attrs.define
class Refund:
    day: date


class Text(str):
    pass


class Moment(datetime):
    pass


def form():
    alias("sqlite:///unused.db")
    return needs("django.http").QueryDict("name=ann&tag=a")


@pytest.mark.parametrize(
    ("make_value", "expected"),
    [
        (lambda: Order(Decimal(1)), {"total": Decimal(1)}),
        (lambda: Refund(date(2027, 1, 1)), {"day": date(2027, 1, 1)}),
        (form, {"name": "ann", "tag": "a"}),
        (lambda: needs("werkzeug.datastructures").ImmutableMultiDict([("a", "1")]), {"a": "1"}),
        (lambda: OrderedDict(a=1), {"a": 1}),
        (lambda: MappingProxyType({"a": 1}), {"a": 1}),
        (lambda: {1: "a"}, [[1, "a"]]),
        (lambda: {"a": 1}.items(), [["a", 1]]),
        (lambda: namedtuple("Pair", "a b")(1, 2), [1, 2]),
        (lambda: deque([1]), [1]),
        (lambda: (each for each in "ab"), ["a", "b"]),
        (lambda: array("i", [1]), [1]),
        (lambda: bytearray(b"a"), b"a"),
        (lambda: io.BytesIO(b"a"), b"a"),
        (lambda: PurePosixPath("/a"), "/a"),
        (lambda: Text("a"), "a"),
        (lambda: Moment(2027, 1, 1), datetime(2027, 1, 1)),
        (lambda: enum.IntEnum("Level", "LOW").LOW, 1),
    ],
)
def test_advice_works_when_it_is_followed(task, make_value, expected):
    assert followed(task, make_value()) == expected


def followed(task, value):
    with pytest.raises(SchedulerConfigurationError) as caught:
        task.enqueue(value)
    code = re.search(r"[Pp]ass (\S+\)|list\(it.values_list.*\)\)|its \.\w+)", str(caught.value))[1]
    return task.get(task.enqueue(eval(code.replace("its ", "it"), globals(), {"it": value}))).args[
        0
    ]


def test_advice_on_djangos_querysets_and_models_works(task, tmp_path):
    name, db = alias(f"sqlite:///{tmp_path}/app.db"), needs("django.db")

    class Thing(needs("django.db.models").Model):
        class Meta:
            app_label = "test_values"

    with db.connections[name].schema_editor() as editor:
        editor.create_model(Thing)
    things = Thing.objects.using(name)
    assert followed(task, things.create(pk=7)) == 7
    assert (
        followed(task, things.all()) == followed(task, things.values_list("pk", flat=True)) == [7]
    )
    assert followed(task, things.values("pk")) == [{"pk": 7}]
    db.connections[name].close()
