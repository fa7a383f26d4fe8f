"""What a user drops from a table, or sets to null in it, stays that way."""

import duckdb
import firehaul
import polars as pl
import pyarrow as pa
import pytest

pytestmark = pytest.mark.usefixtures("sandbox")

USERS, COPY = "firestore://demo/users", "firestore://demo/copy"


def user(n):
    """A fifth of the ages and zips are misfits, a fifth are missing, and `Age` has no column."""
    odd = [{"age": n}] * 3 + [{"age": "unknown"}, {}]
    zips = [{"zip": n}] * 3 + [{}, {"zip": "none"}]
    other = {"Age": n} if n % 10 == 3 else {}
    return {"__name__": f"{n:04}", "home": {"city": "x"} | zips[n % 5]} | odd[n % 5] | other


RECORDS = [user(n) for n in range(3000)]


@pytest.fixture
def users():
    firehaul.write(USERS, RECORDS)
    return firehaul.read(USERS)


def copied():
    return sorted(firehaul.read(COPY), key=lambda record: record["__name__"])


def without(name, records=RECORDS):
    return [{key: value for key, value in one.items() if key != name} for one in records]


def nulled(table, name):
    nulls = pa.nulls(len(table), table[name].type)
    return table.set_column(table.column_names.index(name), name, nulls)


EDITS = {
    "drop in pandas": lambda scan: scan.to_pandas().drop(columns="age"),
    "drop in Polars": lambda scan: scan.to_polars().drop("age"),
    "drop in pyarrow": lambda scan: scan.to_arrow().drop_columns("age"),
    "drop under a sampled schema": lambda scan: scan.to_arrow(
        scan.schema(sample=1), mode="permissive"
    ).drop_columns("age"),
    "null in pandas": lambda scan: scan.to_pandas().assign(age=None),
    "null in Polars": lambda scan: scan.to_polars().with_columns(age=pl.lit(None, pl.Int64)),
    "null in a stream of single rows": lambda scan: nulled(scan.to_arrow(), "age").to_reader(1),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_column_that_is_dropped_or_set_to_null_is_gone(users, edit):
    firehaul.write(COPY, EDITS[edit](users))
    assert copied() == without("age")


def test_rows_that_were_null_all_along_keep_their_misfits(users):
    firehaul.write(COPY, users.to_polars().filter(pl.col("age").is_null()))
    assert copied() == [one for one in RECORDS if not isinstance(one.get("age"), int)]


def test_a_column_is_not_cleared_while_its_last_row_has_a_value(users):
    last = pl.when(pl.col("__name__") == "0000").then("age")
    frame = users.to_polars().with_columns(age=last).sort("__name__", descending=True)
    firehaul.write(COPY, frame.to_arrow().to_reader(100))
    ages = {one["__name__"]: one["age"] for one in copied() if "age" in one}
    assert ages == {"0000": 0} | {f"{n:04}": "unknown" for n in range(3, 3000, 5)}


def test_a_few_rows_show_that_a_column_with_no_gaps_was_cleared():
    records = [{"__name__": f"{n:02}", "age": n if n < 30 else "unknown"} for n in range(50)]
    firehaul.write(USERS, records)
    frame = firehaul.read(USERS).to_polars().filter(pl.col("__name__").is_in(["29", "30"]))
    firehaul.write(COPY, frame.with_columns(age=pl.lit(None, pl.Int64)))
    assert copied() == [{"__name__": "29", "age": None}, {"__name__": "30", "age": None}]


def test_one_value_that_is_set_to_null_does_not_come_back_from_the_rest():
    records = [
        {"__name__": "a", "score": 2**53 + 1, "tags": ["x", "y", 1]},
        {"__name__": "b", "score": 0.5, "tags": ["z"]},
    ]
    firehaul.write(USERS, records)
    kept = pl.when(pl.col("__name__") == "b").then(pl.col("score", "tags"))
    firehaul.write(COPY, firehaul.read(USERS).to_polars().with_columns(kept))
    assert copied() == [{"__name__": "a", "score": None, "tags": None}, records[1]]


HOMELESS = [one | {"home": {"city": "x"}} for one in RECORDS]
QUERIES = {
    "* exclude (age)": without("age"),
    "* replace (null as age)": without("age"),
    "* replace (null::bigint as age)": without("age"),
    "* replace ({'city': home.city} as home)": HOMELESS,
    "* replace ({'city': home.city, 'zip': null::bigint} as home)": HOMELESS,
    "* exclude (home)": without("home"),
    "*": RECORDS,
}


@pytest.mark.parametrize("columns", QUERIES)
def test_the_same_holds_for_a_parquet_file_that_duckdb_edits(users, columns, tmp_path, caplog):
    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    firehaul.export(USERS, ours)
    assert '1200 of the records: "age" in 600, "home.zip" in 600, "Age" in 300' in caplog.text
    duckdb.sql(f"copy (select {columns} from '{ours}') to '{theirs}' (row_group_size 2048)")
    firehaul.import_(theirs, COPY)
    assert copied() == QUERIES[columns]


@pytest.mark.parametrize("method", ["to_arrow", "to_pandas", "to_polars"])
def test_a_table_of_selected_fields_is_merged_when_it_is_written_back(method):
    firehaul.write(USERS, [{"__name__": "ada", "n": 1, "other": 1}])
    firehaul.write(COPY, [{"__name__": "ada", "n": 2, "other": 2}])
    firehaul.write(COPY, getattr(firehaul.read(USERS, select="n"), method)())
    assert copied() == [{"__name__": "ada", "n": 1, "other": 2}]


def test_a_frame_says_which_fields_have_misfits(users, caplog):
    users.to_polars()
    assert '"age" in 600, "home.zip" in 600, "Age" in 300' in caplog.text
