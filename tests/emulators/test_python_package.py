"""The Python package beside Google's client, on Google's emulator."""

from datetime import UTC, datetime

import firehaul
import pytest
from google.cloud import firestore
from google.cloud.firestore_v1.vector import Vector


def test_googles_client_and_firehaul_store_the_same_values(db, project):
    fields = {
        "naive": datetime(1815, 12, 10, 1, 2, 3, 4),
        "numbers": [1, 1.0, True, None, -(2**63)],
        "raw": b"\0\xff",
        "by": db.document("users/ada"),
        "at": firestore.GeoPoint(51.5, -0.12),
        "vector": Vector([1, 2]),
    }
    db.document("users/google").set(fields)
    firehaul.write(f"firestore://{project}/users", [{"__name__": "ours"} | fields])
    google, ours = (document.to_dict() for document in db.collection("users").stream())
    assert google == ours
    google, ours = (one | {"__name__": ""} for one in firehaul.read(f"firestore://{project}/users"))
    assert repr(google) == repr(ours)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": [("age", ">=", 2), ("age", "<", 3)]}, "c"),
        ({"where": "age < 1"}, "a"),
        ({"where": ("born", ">", datetime(2002, 1, 1, tzinfo=UTC))}, "d"),
        ({"where": [("raw", "in", (b"\1", b"\3"))]}, "bd"),
        ({"where": [("by", "==", firehaul.Reference("users/1"))]}, "b"),
        ({"where": [("odd name.x<y", "array_contains", '"2"')]}, "c"),
        ({"where": [(("a.b`",), "==", 0)]}, "a"),
        ({"order_by": ("age", firestore.Query.DESCENDING), "limit": 2, "at": "now"}, "dc"),
        ({"order_by": ["age desc"], "select": ["odd name"]}, "dcba"),
    ],
    ids=str,
)
def test_a_query_takes_typed_values_and_any_field_name(project, options, expected):
    users = f"firestore://{project}/users"
    with firehaul.Writer(users) as writer:
        for n, name in enumerate("abcd"):
            typed = {"born": datetime(2000 + n, 1, 1), "by": firehaul.Reference(f"users/{n}")}
            odd = {"odd name": {"x<y": [f'"{n}"']}, "a.b`": n}
            writer.set(name, {"age": n, "raw": bytes([n])} | typed | odd)
    assert "".join(record["__name__"] for record in firehaul.read(users, **options)) == expected
