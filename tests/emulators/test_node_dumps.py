"""Real dumps: the samples of node-firestore-import-export (MIT), and values from Node's SDK.

They are not part of this repository.
"""

import subprocess
from datetime import UTC, datetime

import pytest
from google.cloud.firestore import GeoPoint
from google.cloud.firestore_v1.vector import Vector

TREES = "node-firestore-import-export/tests"

pytestmark = pytest.mark.samples


def load(firehaul, file, address, *flags):
    subprocess.run([firehaul, "import", file, address, *flags], check=True, timeout=120)


def everything(parent):
    for collection in parent.collections():
        for document in collection.list_documents():
            yield document.path, document.get().to_dict()
            yield from everything(document)


def test_a_databases_export_keeps_every_path(firehaul, project, db, samples):
    load(firehaul, samples / TREES / "sampleRootData.json", f"firestore://{project}")
    assert dict(everything(db)) == {
        "collectionA/docA": {"name": "john"},
        "collectionA/docA/contacts/contactDocId": {"name": "sam"},
        "collectionA/docB": {"name": "billy"},
        "collectionB/docC": {"name": "annie"},
        "collectionB/docD": {"name": "jane"},
    }


def test_a_collections_export_keeps_every_type(firehaul, project, db, samples):
    load(firehaul, samples / TREES / "sampleExportedDoc.json", f"firestore://{project}/c")
    time = datetime.fromtimestamp(1543579505, UTC)
    reference = db.document("test_data/EhUH0qy0ZHJ50jkwtwzr")
    point = GeoPoint(12.5135747, -158.274618751)
    assert dict(everything(db)) == {
        "c/sampleExportedDoc": {
            "mixedArray": ["string", reference, point],
            "nullField": None,
            "string": "This is the string field in action",
            "boolean": True,
            "arrayOfStrings": ["one", "two", "three"],
            "object": {"timestamp": time, "name": "timestamp object"},
            "number": 125135581,
            "timestamp": time,
            "documentRef": reference,
            "geopoint": point,
        }
    }


def test_what_the_sdk_stringified_gets_its_types_back(firehaul, project, db, samples):
    values = samples / "node-sdk-stringify/values.json"
    load(firehaul, values, f"firestore://{project}/c/d", "--format", "node-json")
    assert db.document("c/d").get().to_dict() == {
        "ts": datetime.fromtimestamp(-0.5, UTC),
        "geo": GeoPoint(1.5, -2),
        "ref": db.document("a/b/c/d"),
        "bytes": b"\x00\xff",
        "vec": Vector([1, 2.5]),
        "nan": None,
        "inf": None,
        "nz": 0,
        "one": 1,
        "big": 2**53,
    }
