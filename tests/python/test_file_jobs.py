"""import_, export and convert, called from Python."""

import json
from datetime import UTC, datetime

import firehaul
import pytest

USERS, TABLE = "firestore://demo/users", "bigtable://demo/main/users"

pytestmark = pytest.mark.usefixtures("sandbox")


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "users.csv"
    path.write_text("email;zip;joined\nada;501;31/01/2024\nbob;NA;01/02/2024\n")
    return path


def test_an_import_takes_the_commands_flags_as_keywords(table):
    types = {"zip": "string", "joined": "timestamp"}
    summary = firehaul.import_(table, USERS, id="email", types=types, null="NA", date_order="dmy")
    assert summary.written == 2
    found = {user["__name__"]: (user["zip"], user["joined"]) for user in firehaul.read(USERS)}
    assert found == {
        "ada": ("501", datetime(2024, 1, 31, tzinfo=UTC)),
        "bob": (None, datetime(2024, 2, 1, tzinfo=UTC)),
    }
    assert firehaul.verify(table, USERS, id="email", types=types, null="NA", date_order="dmy")


def test_files_are_imported_in_order_and_a_rehearsal_writes_nothing(tmp_path):
    files = [tmp_path / "1.jsonl", str(tmp_path / "2.jsonl")]
    for number in [1, 2]:
        (tmp_path / f"{number}.jsonl").write_text(json.dumps({"__name__": "ada", "n": number}))
    assert firehaul.import_(files, USERS, rehearse=True).written == 2
    assert list(firehaul.read(USERS)) == []
    firehaul.import_(files, "firestore:///users", project="demo")
    assert list(firehaul.read(USERS)) == [{"__name__": "ada", "n": 2}]


def test_an_export_selects_and_keeps_an_existing_file_unless_told(tmp_path):
    firehaul.write(USERS, [{"__name__": str(n), "n": n} for n in range(5)])
    out = tmp_path / "out.jsonl"
    assert firehaul.export(USERS, out, where=("n", ">=", 3), jq="{n}").written == 2
    with pytest.raises(firehaul.UsageError, match="or give overwrite=True"):
        firehaul.export(USERS, out)
    assert lines(out) == [{"n": 3}, {"n": 4}]
    firehaul.export(USERS, out, format="csv", delimiter=";", limit=1, overwrite=True)
    assert out.read_text().splitlines() == ["__name__;n", "0;0"]


def test_a_conversion_gives_each_end_its_own_options(table, tmp_path):
    out = tmp_path / "out.csv"
    firehaul.convert(table, out, null="NA", to_delimiter="|", to_null="none", jq="{email, zip}")
    assert out.read_text().splitlines() == ["email|zip", "ada|501", "bob|none"]


def test_a_conversion_stops_at_a_bad_record_and_resumes_past_it(tmp_path):
    source, out, dead = (tmp_path / name for name in ["in.jsonl", "out.jsonl", "dead.jsonl"])
    source.write_text('{"n":1}\n{oops}\n{"n":3}\n')
    with pytest.raises(firehaul.FailedWritesError, match=r"in\.jsonl:2") as raised:
        firehaul.convert(source, out, checkpoint=tmp_path / "saved")
    assert "resume=True" in raised.value.__notes__[-1] and (tmp_path / "saved").exists()
    summary = firehaul.convert(
        source, out, checkpoint=tmp_path / "saved", resume=True, dead_letter=dead
    )
    assert (summary.written, summary.failed) == (2, 1)
    assert (lines(out), lines(dead)[0]["__text__"]) == ([{"n": 1}, {"n": 3}], "{oops}")


def test_a_copy_gives_an_app_profile_to_the_table_alone():
    firehaul.write(USERS, [{"__name__": "ada", "n": "1"}])
    jq = "{__key__: .__name__, cf: {n}}"
    for profile in [{"app_profile": "batch"}, {"to_app_profile": "batch"}]:
        assert firehaul.copy(USERS, TABLE, jq=jq, from_at="now", **profile).written == 1
    with pytest.raises(firehaul.UsageError, match="app_profile"):
        firehaul.copy(USERS, TABLE, jq=jq, from_app_profile="batch")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give id=FIELD or auto_id=True"),
        ({"id": "email", "skip_rows": "two"}, "^skip_rows: "),
        ({"id": "email", "format": "xls"}, "^format: "),
        ({"id": "email", "max_attempts": 9}, "^max_attempts must be"),
        ({"id": "email", "where": "n > 1"}, "there is no option 'where'"),
    ],
)
def test_a_message_names_the_keyword_at_fault(table, options, message):
    with pytest.raises(firehaul.FirehaulError, match=message):
        firehaul.import_(table, USERS, types="joined=string", **options)
    assert list(firehaul.read(USERS)) == []


def test_a_job_with_no_input_is_refused(tmp_path):
    with pytest.raises(firehaul.UsageError, match="no input"):
        firehaul.import_([], USERS)
    with pytest.raises(firehaul.UsageError, match="no input"):
        firehaul.convert([], tmp_path / "out.jsonl")


def test_verify_refuses_the_options_of_a_store_for_a_file(table):
    with pytest.raises(firehaul.UsageError, match="from_at"):
        firehaul.verify(table, USERS, id="email", from_at="now")
