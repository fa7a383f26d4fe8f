"""The connector on two worker processes."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import apache_beam as beam
import firehaul
from apache_beam.transforms.window import FixedWindows, TimestampedValue
from beam_support import TWO_PROCESSES, Tap, counters, pipeline, tap
from firehaul import beam as connector
from google.cloud.bigtable_v2.types import MutateRowsRequest
from google.cloud.firestore_v1 import types

USERS, TABLE = "firestore:///users", "bigtable:///i/t"
BORN = datetime(1815, 12, 10, tzinfo=UTC)


def user(n):
    return {"__name__": f"u{n:04}", "n": n, "score": float(n), "born": BORN, "raw": b"\0\xff"}


def partition_request(project):
    root = f"projects/{project}/databases/(default)/documents"
    group = {"from_": [{"collection_id": "users", "all_descendants": True}]}
    group["order_by"] = [{"field": {"field_path": "__name__"}}]
    return types.PartitionQueryRequest(parent=root, structured_query=group, partition_count=20)


def test_both_stores_are_written_by_two_processes(project, db, table, tmp_path):
    table.create(column_families={"cf": None})
    name = f"projects/{project}/databases/(default)/documents/users/raw"
    write = types.Write(update={"name": name, "fields": {"n": {"integer_value": -1}}})
    cell = {"family_name": "cf", "column_qualifier": b"n", "value": b"-1", "timestamp_micros": 1000}
    entry = MutateRowsRequest.Entry(row_key=b"raw", mutations=[{"set_cell": cell}])
    rows = [{"__key__": f"r{n:04}", "cf": {"n": n}} for n in range(300)]

    job = pipeline(*TWO_PROCESSES, f"--project={project}")
    documents = job | "Users" >> beam.Create([*map(user, range(300)), write])
    summaries = tap(documents | connector.WriteToFirestore(USERS), tmp_path / "documents")
    rows = job | "Rows" >> beam.Create([*rows, entry])
    row_summaries = tap(rows | connector.WriteToBigtable(TABLE), tmp_path / "rows")
    result = job.run()

    stored = [{"__name__": one.id, **one.to_dict()} for one in db.collection("users").stream()]
    assert stored == [{"__name__": "raw", "n": -1}, *map(user, range(300))]
    cells = [row.cell_value("cf", b"n") for row in table.read_rows()]
    assert cells == [b"%d" % n for n in [*range(300), -1]]
    for step, kept in ("WriteToFirestore", summaries), ("WriteToBigtable", row_summaries):
        assert len(kept.processes - {os.getpid()}) == 2
        assert sum(one.count for one in kept) == counters(result, step)["writes_successful"] == 301
        assert sum(one.bytes for one in kept) == counters(result, step)["bytes_written"] > 301 * 10


def test_reads_and_requests_are_spread_over_two_processes(project, tmp_path):
    address, users = f"firestore://{project}/users", list(map(user, range(200)))
    firehaul.write(address, users)
    firehaul.write(f"firestore://{project}/teams", [{"__name__": "red/notes/1"}])
    rows = [{"__key__": f"r{n:04}", "cf": {"n": str(n)}} for n in range(3000)]
    firehaul.write(f"bigtable://{project}/i/t", rows, create_table=True)
    database = f"projects/{project}/databases/(default)"
    root = f"{database}/documents"

    job = pipeline(*TWO_PROCESSES, f"--project={project}")

    def ask(transform, *requests):
        return job | f"Ask {transform.label}" >> beam.Create(requests) | transform

    # The emulator cannot partition a query, so its parts are whole collections.
    documents = tap(job | connector.ReadFromFirestore("firestore://"), tmp_path / "documents")
    scanned = tap(
        job | connector.ReadFromBigtable(TABLE, latest=True, types="string"), tmp_path / "rows"
    )
    split = partition_request(project)
    queried = tap(ask(connector.PartitionQuery(), split) | connector.RunQuery(), tmp_path / "query")
    get = {"database": database, "documents": [f"{root}/users/u0007", f"{root}/users/nobody"]}
    got = tap(ask(connector.BatchGetDocuments(), get), tmp_path / "got")
    parents = {"parent": root, "page_size": 1}, {"parent": f"{root}/teams/red"}
    ids = tap(ask(connector.ListCollectionIds(), *parents), tmp_path / "ids")
    listing = types.ListDocumentsRequest(parent=root, collection_id="users", page_size=70)
    listed = tap(ask(connector.ListDocuments(), listing), tmp_path / "listed")
    result = job.run()

    assert sorted(documents, key=lambda one: one["__name__"]) == [
        {"__name__": "teams/red/notes/1"},
        *(one | {"__name__": f"users/{one['__name__']}"} for one in users),
    ]
    assert sorted(scanned, key=lambda one: one["__key__"]) == rows
    names = [f"{root}/users/{one['__name__']}" for one in users]
    assert sorted(one.document.name for one in queried) == names
    assert sorted(one.name for one in listed) == names
    assert {(one.found.name, one.missing) for one in got} == {
        (names[7], ""),
        ("", f"{root}/users/nobody"),
    }
    assert sorted(ids) == ["notes", "teams", "users"]
    assert counters(result, "ReadFrom")["records_read"] == 3201
    assert [len(kept.processes) for kept in (documents, scanned)] == [2, 2]


def test_one_collection_is_spread_where_queries_can_be_partitioned(sandbox, tmp_path):
    sandbox.configure(partition_size=20)
    firehaul.write("firestore://demo/users", map(user, range(400)))
    job = pipeline(*TWO_PROCESSES, "--project=demo")
    documents = tap(job | connector.ReadFromFirestore(USERS), tmp_path / "documents")
    split = job | beam.Create([partition_request("demo")]) | connector.PartitionQuery()
    queried = tap(split | connector.RunQuery(), tmp_path / "queried")
    job.run()
    assert sorted(one["n"] for one in documents) == list(range(400))
    assert sorted(one.document.fields["n"].integer_value for one in queried) == list(range(400))
    assert [len(kept.processes) for kept in (documents, queried)] == [2, 2]


def numbered_job(address, folder, is_fatal):
    """Each record has a window of its own, so a summary says just which one is acknowledged."""
    acknowledged, seen = Tap(Path(folder)), []

    def note(summary, timestamp=beam.DoFn.TimestampParam):
        acknowledged.keep(int(timestamp))
        seen.append(summary)
        if is_fatal and len(seen) == 30:
            with suppress(FileExistsError):
                os.mkdir(f"{folder}.killed")
                os.kill(os.getpid(), signal.SIGKILL)

    with pipeline(*TWO_PROCESSES) as job:
        (
            job
            | beam.Create(range(400))
            | beam.Map(lambda n: TimestampedValue({"n": n}, n))
            | beam.WindowInto(FixedWindows(1))
            | connector.WriteToFirestore(address, auto_id=True, id_seed="job 1", rate=100)
            | beam.Map(note)
        )


def test_a_killed_worker_loses_nothing_acknowledged_and_a_rerun_keeps_the_ids(
    project, db, tmp_path
):
    def stored():
        return {one.id: one.get("n") for one in db.collection("users").stream()}

    address, first = f"firestore://{project}/users", tmp_path / "first"
    program = f"import {__name__} as it; it.numbered_job({address!r}, {str(first)!r}, True)"
    job = subprocess.Popen([sys.executable, "-c", program], process_group=0)
    try:
        # This runner neither replaces a dead worker nor ends the job, so the test ends it.
        while not (tmp_path / "first.killed").exists():
            assert job.poll() is None
            time.sleep(0.05)
        time.sleep(25)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    before, acknowledged = stored(), set(Tap(first))
    assert 30 <= len(acknowledged) <= len(before) < 400
    assert acknowledged <= set(before.values())

    numbered_job(address, tmp_path / "second", False)
    after = stored()
    assert sorted(after.values()) == list(range(400))
    assert before.items() <= after.items()


def load(count, tmp_path, **options):
    job = pipeline(*TWO_PROCESSES, "--project=demo")
    records = job | beam.Create(range(count)) | beam.Map(lambda n: {"__name__": f"u{n}"})
    summaries = tap(records | connector.WriteToFirestore(USERS, **options), tmp_path / "written")
    result = job.run()
    assert (len(summaries.processes), sum(one.count for one in summaries)) == (2, count)
    return result


def test_two_workers_share_one_ramp_up_budget(meter, tmp_path):
    load(4000, tmp_path, ramp_up=True)
    meter.assert_one_ramp_up_budget()


def test_two_workers_hold_nine_tenths_of_the_capacity(sandbox, meter, tmp_path):
    capacity, count = 200, 4000
    sandbox.configure(capacity=capacity)
    result = load(count, tmp_path)
    assert meter.share_of(capacity) >= 0.9
    assert counters(result)["writes_refused"] == sandbox.stats()["refused"] > 0


def test_the_example_copies_the_adults(project):
    people = [{"__name__": "ada", "age": 36}, {"__name__": "bob", "age": 7}]
    firehaul.write(f"firestore://{project}/users", people)
    example = Path(__file__).parents[2] / "examples" / "beam_copy.py"
    command = [sys.executable, example, "--project", project]
    assert "copied 1 rows" in subprocess.check_output(command, text=True, timeout=120)
    rows = firehaul.read(f"bigtable://{project}/people/adults", latest=True)
    assert list(rows) == [{"__key__": b"ada", "profile": {"age": b"36"}}]
