"""copy, update, delete and verify, called from Python."""

import os
import signal
import threading
import time

import firehaul
import pytest

USERS, OTHER = "firestore://demo/users", "firestore://other/users"

pytestmark = pytest.mark.usefixtures("sandbox")


def seed(count):
    firehaul.write(USERS, ({"__name__": f"{n:04}", "n": n} for n in range(count)))


def numbers(address):
    return sorted(record["n"] for record in firehaul.read(address))


def test_a_copy_verifies_until_it_is_updated():
    seed(3)
    assert firehaul.copy(USERS, OTHER).written == 3
    assert firehaul.verify(USERS, OTHER)
    summary = firehaul.update(OTHER, "select(.n == 1) | .n = 1.0")
    assert (summary.written, summary.skipped) == (1, 2)
    firehaul.delete(f"{OTHER}/0002")
    heard = []
    found = firehaul.verify(USERS, OTHER, on_difference=heard.append)
    assert not found and (found.same, found.different, found.missing) == (1, 1, 1)
    differs = firehaul.Difference("differs", "0001", "n", "1", "1.0")
    assert heard == found.differences == [differs, firehaul.Difference("missing", "0002")]


def test_a_copy_goes_to_another_emulator_and_a_backup_equals_what_was_deleted(tmp_path):
    seed(3)
    with firehaul.Sandbox() as second:
        firehaul.copy(USERS, USERS, to_emulator=second.address)
        assert firehaul.delete(USERS, backup=tmp_path / "b.jsonl").written == 3
        assert numbers(USERS) == []
        assert firehaul.verify(tmp_path / "b.jsonl", USERS, to_emulator=second.address).same == 3


def test_a_rehearsal_logs_changes_and_makes_none(caplog):
    seed(2)
    assert firehaul.update(USERS, ".n += 5", rehearse=True).written == 2
    assert firehaul.delete(USERS, rehearse=True).written == 2
    assert "n: 1 → 6" in caplog.text and numbers(USERS) == [0, 1]


def test_a_failure_stops_the_job_and_a_resume_sets_it_aside(tmp_path):
    seed(3)
    jq = 'if .n == 1 then error("no") else .n += 10 end'
    with pytest.raises(firehaul.FailedWritesError) as raised:
        firehaul.update(USERS, jq)
    assert raised.value.summary.failed == 1
    summary = firehaul.update(USERS, jq, resume=True, dead_letter=tmp_path / "dead.jsonl")
    assert (summary.written, summary.failed, numbers(USERS)) == (2, 1, [1, 10, 12])


def test_ctrl_c_stops_an_update_that_then_resumes_without_repeating():
    seed(1500)

    def interrupt():
        while numbers(USERS)[-1] < 10_000:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt) as raised:
        firehaul.update(USERS, ".n += 10000", rate=100)
    assert "resume=True" in raised.value.__notes__[-1]
    assert firehaul.update(USERS, ".n += 10000", resume=True).written == 1500
    assert numbers(USERS) == list(range(10_000, 11_500))


def test_verify_keeps_a_thousand_differences_and_tells_of_all(tmp_path):
    full, empty, heard = tmp_path / "full.jsonl", tmp_path / "empty.jsonl", []
    full.write_text("".join(f'{{"id":{n}}}\n' for n in range(45_000)))
    empty.touch()
    found = firehaul.verify(full, empty, id="id", on_difference=heard.append)
    assert (found.missing, len(heard), len(found.differences)) == (45_000, 45_000, 1000)
    with pytest.raises(ZeroDivisionError):
        firehaul.verify(full, empty, id="id", on_difference=lambda _: 1 / 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: firehaul.delete(USERS, wher="n > 1"),
        lambda: firehaul.delete(f"{USERS}/"),
        lambda: firehaul.delete("bigtable://demo/i/t", prefix=""),
        lambda: firehaul.update(USERS, ".n +"),
        lambda: firehaul.copy(USERS, OTHER, keys_only=True),
        lambda: firehaul.verify(USERS, OTHER, rehearse=True),
    ],
)
def test_wrong_usage_changes_nothing(call):
    seed(1)
    with pytest.raises(firehaul.UsageError):
        call()
    assert numbers(USERS) == [0]


@pytest.mark.parametrize(
    "job", [firehaul.delete, lambda *at, **how: firehaul.update(*at, ".", **how)]
)
def test_what_an_unset_variable_gives_is_refused(job, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "demo")
    seed(3)
    for address, options in [(USERS, {"where": []}), (USERS + "/", {}), ("firestore:///users", {})]:
        with pytest.raises(firehaul.UsageError):
            job(address, **options)
    assert numbers("firestore:///users") == [0, 1, 2]
    assert (
        job("firestore://-/users").failed == job("firestore:///users", project="demo").failed == 0
    )


def test_a_writer_takes_no_project_from_the_environment_unless_told_to(monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "demo")
    with pytest.raises(firehaul.UsageError, match="firestore://-/users"):
        firehaul.write("firestore:///users", [{"__name__": "a", "n": 1}])
    firehaul.write("firestore://-/users", [{"__name__": "b", "n": 2}])
    assert numbers(USERS) == [2]


def test_a_delete_by_query_takes_subcollections_only_if_told_to():
    seed(2)
    firehaul.write(USERS, [{"__name__": "0001/orders/1", "n": 7}])
    with pytest.raises(firehaul.FailedWritesError, match="recursive=True"):
        firehaul.delete(USERS, where="n == 1")
    assert firehaul.delete(USERS, where="n == 1", recursive=True).written == 2
    assert numbers(USERS) == [0]


def test_a_hundred_calls_add_to_one_total():
    table = "bigtable://demo/i/t"
    for _ in range(100):
        firehaul.write(table, [{"__key__": "a", "sums": {"n": firehaul.Increment(1)}}])
    (row,) = firehaul.read(table, latest=True, types={"sums:n": "int64"})
    assert row["sums"] == {"n": 100}


def test_an_export_goes_back_where_it_was_unless_it_is_rebased(tmp_path):
    seed(2)
    firehaul.export("firestore://demo", file := tmp_path / "all.jsonl")
    assert firehaul.import_(file, OTHER + "/0001").written == 1
    assert numbers(OTHER) == [1]
    firehaul.import_(file, "firestore://third/old/1", rebase=True)
    assert firehaul.verify(file, "firestore://third/old/1", rebase=True)
    assert numbers("firestore://third/old/1/users") == [0, 1]
