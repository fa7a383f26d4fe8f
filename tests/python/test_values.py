"""What Python values become in a store, and what comes back."""

import collections
import dataclasses
import enum
import math
import pickle
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import firehaul
import numpy as np
import pandas as pd
import pytest
from firehaul import GeoPoint, Reference, Vector
from google.api_core.datetime_helpers import DatetimeWithNanoseconds
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore
from google.cloud.firestore_v1.vector import Vector as GoogleVector

pytestmark = pytest.mark.usefixtures("sandbox")

USERS = "firestore://demo/users"
NOON = datetime(2024, 1, 31, 12, 0, 0, 123456, UTC)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


def stored(value):
    firehaul.write(USERS, [{"__name__": "a", "v": value}])
    [record] = firehaul.read(USERS)
    return record["v"]


def refusal(value):
    failures = []
    records = [{"__name__": "a", "outer": {"v": value}}, {"__name__": "b"}]
    summary = firehaul.write(USERS, records, on_failure=failures.append)
    assert (summary.written, summary.failed) == (1, 1)
    return failures[0]


def cycle():
    loop = []
    loop += [loop, loop]
    return loop


def shared_many_times():
    value = {}
    for _ in range(50):
        value = {"a": value, "b": value}
    return value


def random_value(rng, depth=0, in_array=False):
    makers = [
        lambda: rng.choice([None, True, False, 0, 1, 1.0, -0.0, math.inf, "", b""]),
        lambda: rng.randrange(-(2**63), 2**63),
        lambda: rng.uniform(-1e300, 1e300),
        lambda: "".join(rng.choices('a.`"\\\n\0é😀', k=5)),
        lambda: rng.randbytes(4),
        lambda: datetime.min.replace(tzinfo=UTC) + timedelta(days=rng.uniform(0, 3_652_000)),
        lambda: GeoPoint(rng.uniform(-90, 90), rng.uniform(-180, 180)),
        lambda: Reference(rng.choice(["a/b", "projects/other/databases/other/documents/a/b"])),
    ]
    if depth < 3:
        makers.append(lambda: {key: random_value(rng, depth + 1) for key in ["a", "b.c", "é"]})
        if not in_array:
            makers.append(lambda: [random_value(rng, depth + 1, True) for _ in range(3)])
            makers.append(lambda: Vector([rng.random(), 1]))
    return rng.choice(makers)()


def test_what_is_read_survives_pickle_and_writes_back_exactly():
    rng = random.Random(0)
    records = [{"__name__": f"{n:04}", "v": random_value(rng)} for n in range(1000)]
    firehaul.write(USERS, records)
    copy = "firestore://demo/copy"
    firehaul.write(copy, pickle.loads(pickle.dumps(list(firehaul.read(USERS)))))
    # A repr tells 1 from 1.0 and True.
    assert sorted(map(repr, firehaul.read(copy))) == list(map(repr, records))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (math.nan, math.nan),
        (NOON.replace(tzinfo=None), NOON),
        (NOON.astimezone(timezone(timedelta(hours=-7))), NOON),
        (datetime.max, datetime.max.replace(tzinfo=UTC)),
        (date(1815, 12, 10), datetime(1815, 12, 10, tzinfo=UTC)),
        (time(9, 30), "09:30:00"),
        (timedelta(milliseconds=1500), 1.5),
        (pd.Timestamp("2024-01-31T13:00:00.123456+01:00"), NOON),
        (pd.NaT, None),
        (pd.NA, None),
        (Decimal("19.90"), 19.9),
        (Decimal("1E+3"), 1000),
        (Decimal("-Infinity"), -math.inf),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Colour.RED, "red"),
        (bytearray(b"\xff"), b"\xff"),
        (memoryview(b"abcd")[::2], b"ac"),
        ((1, "a"), [1, "a"]),
        (frozenset([1]), [1]),
        (collections.OrderedDict(a=1), {"a": 1}),
        (collections.namedtuple("Pair", "a b")(1, 2), {"a": 1, "b": 2}),
        (Point(1), {"x": 1}),
        (np.bool_(True), True),
        (np.uint8(7), 7),
        (np.float32(0.5), 0.5),
        (np.float64(1), 1.0),
        (np.str_("a"), "a"),
        (np.datetime64("2024-01-31T12:00:00.123456000"), NOON),
        (np.datetime64("NaT"), None),
        (np.array(3), 3),
        (np.array([1, 2]), [1, 2]),
        (np.array(["2024-01-31T12:00:00.123456"], "M8[ns]"), [NOON]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (firestore.GeoPoint(1.5, 2.5), GeoPoint(1.5, 2.5)),
        (GoogleVector([1, 2]), Vector([1.0, 2.0])),
        ({"__timestamp__": "2024-01-31T12:00:00.123456Z"}, NOON),
    ],
    ids=repr,
)
def test_a_value_is_stored_as_its_user_would_expect(given, expected):
    assert repr(stored(given)) == repr(expected)


@pytest.mark.parametrize("kind", [firestore.Client, firestore.AsyncClient])
def test_a_reference_of_googles_is_stored_as_one(kind):
    client = kind(project="demo", credentials=AnonymousCredentials())
    assert stored(client.document("users/ada")) == Reference("users/ada")


@pytest.mark.parametrize(
    "given",
    [
        pd.Timestamp("2024-01-31T12:00:00.123456789Z"),
        DatetimeWithNanoseconds(2024, 1, 31, 12, nanosecond=123456789, tzinfo=UTC),
    ],
)
def test_nanoseconds_reach_a_store_that_keeps_them(given):
    table = "bigtable://demo/i/t"
    firehaul.write(table, [{"__key__": "a", "cf": {"at": given}}])
    [row] = firehaul.read(table, latest=True, types="string")
    assert row["cf"]["at"] == "2024-01-31T12:00:00.123456789Z"


@pytest.mark.parametrize("module", [firehaul, firestore], ids=["ours", "google"])
def test_transforms_change_what_is_there(module):
    with firehaul.Writer(USERS) as writer:
        writer.set("a", {"n": 1, "high": 1, "low": 1, "more": [1], "less": [1, 2], "old": 0})
        changes = {
            "n": module.Increment(2),
            "high": module.Maximum(5),
            "low": module.Minimum(-5),
            "more": module.ArrayUnion([2]),
            "less": module.ArrayRemove([2]),
            "old": module.DELETE_FIELD,
            "at": module.SERVER_TIMESTAMP,
        }
        writer.merge("a", changes)
    [record] = firehaul.read(USERS)
    assert isinstance(record.pop("at"), datetime)
    assert record == {"__name__": "a", "n": 3, "high": 5, "low": -5, "more": [1, 2], "less": [1]}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (2**63, "outside int64"),
        (np.uint64(2**63), "outside int64"),
        (Decimal("0.12345678901234567890"), "neither int64 nor a double"),
        (Decimal("1E+999999999"), "neither int64 nor a double"),
        ("\ud800", "lone surrogate"),
        ({1: "a"}, "a name that is a str"),
        (1j, "type complex"),
        (np.longdouble(1), "type numpy.longdouble"),
        (np.timedelta64(1, "ns"), "type numpy.timedelta64"),
    ],
    ids=ascii,
)
def test_a_value_that_cannot_be_stored_costs_one_record_and_is_named(given, cause):
    failure = refusal(given)
    assert cause in failure.message
    assert 'field "outer.v' in failure.message
    assert failure.index == 0


def test_a_refused_value_is_kept_in_its_dead_letter_as_text():
    assert str(2**64) in refusal(2**64).dead_letter
    assert "__text__" in refusal(2**64).dead_letter


@pytest.mark.parametrize(
    ("make", "cause"), [(cycle, "64 levels deep"), (shared_many_times, "1,048,576 values")]
)
def test_a_structure_without_end_is_refused(make, cause):
    assert cause in refusal(make()).message


def test_a_value_whose_own_code_raises_costs_one_record():
    class Broken(collections.UserDict):
        def __iter__(self):
            raise KeyError("broken")

    assert "broken" in refusal(Broken(a=1)).message


def test_a_decimal_keeps_its_places_in_bigtable_from_a_dict_as_from_a_table():
    table, price = "bigtable://demo/i/t", Decimal("1.50")
    firehaul.write(table, [{"__key__": "dict", "cf": {"price": price}}], create_table=True)
    firehaul.write(table, pd.DataFrame({"__key__": ["frame"], "cf:price": [price]}))
    assert [row["cf"] for row in firehaul.read(table, latest=True)] == [{"price": b"1.50"}] * 2
