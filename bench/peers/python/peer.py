"""Google's Python clients doing each job their fastest documented way: peer.py JOB FILE."""

# The clients are installed only in this folder's own environment.
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import sys
from typing import TextIO

from google.auth.credentials import AnonymousCredentials


def run_firestore(job: str, file: TextIO) -> None:
    from google.cloud.firestore import Client
    from google.cloud.firestore_v1.bulk_writer import BulkWriterOptions

    db = Client(project="p", credentials=AnonymousCredentials())
    if job == "fs-import":
        options = BulkWriterOptions(initial_ops_per_second=10**7, max_ops_per_second=10**7)
        writer = db.bulk_writer(options)
        for record in map(json.loads, file):
            writer.set(db.document("orders", record.pop("__name__")), record)
        writer.close()
    else:
        for doc in db.collection("orders").stream():
            print(json.dumps({"__name__": doc.id} | doc.to_dict()), file=file)


def run_bigtable(job: str, file: TextIO) -> None:
    from google.cloud.bigtable import data

    client = data.BigtableDataClient(project="p", credentials=AnonymousCredentials())
    table = client.get_table("i", "t")
    if job == "bt-import":
        with table.mutations_batcher() as batcher:
            for record in map(json.loads, file):
                cells = [data.SetCell("cf", q, v) for q, v in record["cf"].items()]
                batcher.append(data.RowMutationEntry(record["__key__"], cells))
    else:
        for row in table.read_rows_stream(data.ReadRowsQuery()):
            columns = {c.qualifier.decode(): c.value.decode() for c in row}
            print(json.dumps({"__key__": row.row_key.decode(), "cf": columns}), file=file)
    client.close()


if __name__ == "__main__":
    job, path = sys.argv[1:]
    with open(path, "r" if job.endswith("import") else "w") as file:
        (run_firestore if job.startswith("fs") else run_bigtable)(job, file)
