"""The keywords that bound one run of a job."""

import json
from datetime import timedelta

import firehaul
import pytest

pytestmark = pytest.mark.usefixtures("sandbox")

USERS = "firestore://p/users"


def lines(count):
    return [json.dumps({"__name__": str(key)}) + "\n" for key in range(count)]


def test_max_reads_stops_an_export_that_a_resume_finishes(tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(lines(300)))
    firehaul.import_(source, USERS, max_added_latency=timedelta(milliseconds=20))
    with pytest.raises(firehaul.FirehaulError, match="max_reads=100"):
        firehaul.export(USERS, output, max_reads=100)
    assert firehaul.export(USERS, output, resume=True, max_added_latency="off").written == 300


@pytest.mark.parametrize("most", [1, "1%"])
def test_max_failures_is_a_count_or_a_share(tmp_path, most):
    source, letters = tmp_path / "in.jsonl", tmp_path / "dead.jsonl"
    source.write_text("".join([*lines(10), "oops\n", "oops\n"]))
    with pytest.raises(firehaul.FailedWritesError, match="max_failures="):
        firehaul.import_(source, USERS, dead_letter=letters, max_failures=most)
    assert len(letters.read_text().splitlines()) == 1
