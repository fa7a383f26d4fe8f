"""Python libraries at work on data in memory: in_memory.py PROGRAM import|export FILE.

Importing the library and loading the file are not timed. Making the client is.
"""

# The libraries are installed only in this folder's own environment.
# mypy: disable-error-code="import-not-found, import-untyped"

import gc
import json
import sys
import time
from collections.abc import Callable
from typing import Any

ADDRESS = "firestore://p/orders"

Job = Callable[[], int]


def dicts(path: str) -> list[dict[str, Any]]:
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def with_firehaul(program: str, verb: str, path: str) -> Job:
    import firehaul

    if verb == "export":
        return lambda: sum(1 for _ in firehaul.read(ADDRESS))
    if program == "arrow":
        import pyarrow.json

        records = pyarrow.json.read_json(path)
    else:
        records = dicts(path)
    return lambda: firehaul.write(ADDRESS, records).written


def with_google(verb: str, path: str) -> Job:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.firestore import Client
    from google.cloud.firestore_v1.bulk_writer import BulkWriterOptions

    records = dicts(path) if verb == "import" else []

    def job() -> int:
        db = Client(project="p", credentials=AnonymousCredentials())
        if verb == "export":
            return sum(1 for doc in db.collection("orders").stream() if doc.to_dict())
        options = BulkWriterOptions(initial_ops_per_second=10**7, max_ops_per_second=10**7)
        writer = db.bulk_writer(options)
        for record in records:
            writer.set(db.document("orders", record.pop("__name__")), record)
        writer.close()
        return len(records)

    return job


if __name__ == "__main__":
    program, verb, path = sys.argv[1:]
    is_google = program == "google-dicts"
    job = with_google(verb, path) if is_google else with_firehaul(program, verb, path)
    # Neither side is to pay for collections that walk the input.
    gc.freeze()
    wall, cpu = time.perf_counter(), time.process_time()
    count = job()
    print(time.perf_counter() - wall, time.process_time() - cpu)
    if verb == "export":
        with open(path, "w") as file:
            file.write("\n" * count)
