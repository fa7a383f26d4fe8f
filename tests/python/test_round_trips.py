"""Arbitrary documents and rows come back the same through other programs."""

import math
import pprint
import struct
import subprocess
from datetime import UTC, datetime
from random import Random

import duckdb
import firehaul
import pandas as pd
import polars as pl
import pytest
from firehaul import GeoPoint, Reference, Vector

pytestmark = pytest.mark.usefixtures("sandbox")

SEEDS = range(25)

IDS = ["a", "007", "-Nx1", "=1+1", "é 😀", "a.b", "NULL", "1e3", " ", "a/notes/1", "__id7__"]
NAMES = ["a", "b", "c", "A", "a.b", "0", "cf:q", "é", "select", "index", "key", "value"]
SCALARS = [
    [True, False],
    [0, -7, 2**31],
    [1, 2**53 + 1, -(2**63), 2**63 - 1],
    [1.0, 0.5, 0.0, -0.0, 1e300, 5e-324, math.nan, -math.inf],
    [1, 2, 2.5],
    ["", "é\n", "1", "NaN", "null", "\0", "users/ada", "2024-01-31T00:00:00Z"],
    [b"", b"a", b"\0\xff"],
    ["a", b"a", b"\xff", Reference("c/d")],
    [Reference("users/ada"), Reference("projects/other/databases/(default)/documents/c/d")],
    [
        datetime(1, 1, 1, tzinfo=UTC),
        datetime(1969, 12, 31, 23, 59, 59, 999999, tzinfo=UTC),
        datetime(9999, 12, 31, 23, 59, 59, 999999, tzinfo=UTC),
    ],
    [GeoPoint(51.5, -0.12), GeoPoint(0.0, 180.0)],
    [None],
]


class Documents:
    """All documents follow one plan, from which a value strays as often as `noise` says."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.plan, self.noise = self.random.random(), self.random.choice([0, 0.05, 0.3])

    def __iter__(self):
        for name in [*IDS, *(f"d{n}" for n in range(self.random.randrange(30)))]:
            yield {"__name__": name} | self.map(self.plan, 0)

    def strays(self):
        return self.random.random() < self.noise

    def map(self, plan, depth):
        plan = Random(plan)
        names = {
            name: plan.random() for name in plan.sample(NAMES, plan.randrange(4) if depth else 9)
        }
        return {name: self.value(own, depth) for name, own in names.items() if not self.strays()}

    def value(self, plan, depth, is_item=False):
        plan = Random(self.random.random() if self.strays() else plan)
        kind, inner = (
            plan.choice(["scalar"] * 6 + ["map", "map", "array", "array", "vector"]),
            plan.random(),
        )
        if kind == "map" and depth < 3:
            return self.map(inner, depth + 1)
        if kind == "array" and not is_item:
            return [self.value(inner, depth + 1, True) for _ in range(self.random.randrange(4))]
        if kind == "vector" and not is_item:
            return Vector([0.1, self.random.randrange(3)])
        return self.random.choice(plan.choice(SCALARS))


CELLS = {
    "bytes": [b"", b"text", b"\0\0\0\0\0\0\0\7", b"\xff\xfe", b"1"],
    "string": [b"", "é".encode(), b"007", b"\0"],
    "int64": [struct.pack(">q", n) for n in (0, 7, 200, -1, 2**53 + 1, -(2**63))],
    "int32": [struct.pack(">i", n) for n in (0, 65, -(2**31))],
    "float64": [struct.pack(">d", x) for x in (0.0, -0.0, 1.0, 0.1, math.inf, math.nan)],
    "float32": [struct.pack(">f", x) for x in (0.0, 2.0, 0.1, 3e38)],
    "bool": [b"\0", b"\xff"],
    "json": [b"1", b"1.5", b'"a"', b"[]", b'[1,"b"]', b'{"a":{"b":null}}', b"true"],
}
TYPES = {f"typed:{kind}": kind for kind in CELLS}


def rows(seed):
    random = Random(seed)

    def versions(values):
        times = sorted(random.sample([0, 1000, 1_700_000_000_000_000], random.randint(1, 3)))
        return [{"value": random.choice(values), "timestamp": time} for time in times]

    odd = ["q", "Q", "", "a:b", "__base64__/w==", "value"][: random.randint(1, 6)]
    for key in [b"a", b"007", b"\0", b"\xff\xfe", "é".encode(), b"=1", random.randbytes(8)]:
        typed = {kind: versions(cells) for kind, cells in CELLS.items() if random.random() < 0.8}
        plain = {name: versions(CELLS["bytes"]) for name in odd if random.random() < 0.8}
        yield {"__key__": key, "typed": typed, "plain": plain, "cf": {"q": versions([b"v"])}}


def stored(address, **options):
    """As text, which tells `1` from `1.0` and `0.0` from `-0.0`, as `==` does not."""
    return sorted(map(pprint.pformat, firehaul.read(address, **options)))


def by_duckdb(source, target):
    duckdb.sql(f"copy (from '{source}' order by 1 desc) to '{target}'")


def by_pandas(source, target):
    pd.read_parquet(source, dtype_backend="pyarrow").to_parquet(target)


def by_polars(source, target):
    pl.read_parquet(source).write_parquet(target)


REWRITERS = pytest.mark.parametrize("rewrite", [by_duckdb, by_pandas, by_polars])
TABLES = pytest.mark.parametrize("method", ["to_arrow", "to_pandas", "to_polars"])
STORES = {"documents": ("firestore://demo/", Documents), "rows": ("bigtable://demo/i/", rows)}


@REWRITERS
@pytest.mark.parametrize("kind", STORES)
def test_an_export_that_another_program_rewrote_imports_exactly(kind, rewrite, tmp_path):
    place, generate = STORES[kind]
    for seed in SEEDS:
        source, copy = f"{place}source{seed}", f"{place}copy{seed}"
        ours, theirs = tmp_path / f"ours{seed}.parquet", tmp_path / f"theirs{seed}.parquet"
        firehaul.write(source, generate(seed))
        firehaul.export(source, ours)
        rewrite(ours, theirs)
        firehaul.import_(theirs, copy)
        assert stored(copy) == stored(source), f"seed {seed}"


def by_plain_pandas(source, target):
    pd.read_parquet(source).to_parquet(target)


def through_plain_pandas(records, folder):
    source, copy = f"firestore://demo/{folder.name}", f"firestore://demo/{folder.name}-copy"
    firehaul.write(source, records)
    firehaul.export(source, folder / "ours.parquet")
    by_plain_pandas(folder / "ours.parquet", folder / "theirs.parquet")
    firehaul.import_(folder / "theirs.parquet", copy)
    return stored(copy)


def within_numpy(value, is_nested=False):
    """Without what the next test shows that pandas changes or refuses."""
    match value:
        case dict():
            return {name.replace("A", "B"): within_numpy(one, True) for name, one in value.items()}
        case list():
            return [within_numpy(one, True) for one in value]
        case float() if math.isnan(value):
            return 0.25
        case int() if is_nested and abs(value) > 2**53:
            return 2**53
    return value


def test_pandas_with_its_numpy_types_keeps_all_else(tmp_path_factory):
    for seed in SEEDS:
        records = [
            {name: within_numpy(value) for name, value in one.items()} for one in Documents(seed)
        ]
        back = through_plain_pandas(records, tmp_path_factory.mktemp("pandas"))
        assert back == sorted(map(pprint.pformat, records)), f"seed {seed}"


def test_what_pandas_changes_with_its_numpy_types(tmp_path_factory):
    def back(*values):
        records = [{"__name__": str(at), "v": value} for at, value in enumerate(values)]
        return through_plain_pandas(records, tmp_path_factory.mktemp("pandas"))[0]

    assert back(math.nan) == "{'__name__': '0', 'v': None}"
    assert back([2**60 + 1, None]) == f"{{'__name__': '0', 'v': [{float(2**60)}, None]}}"
    assert back({"a": "x", "A": "y"}) == "{'__name__': '0', 'v': {'A': 'y', 'a': 'x'}}"
    with pytest.raises(TypeError, match="Conversion failed for column v"):
        back({"a": 1, "A": 2})


@TABLES
@pytest.mark.parametrize("kind", STORES)
def test_a_table_that_was_read_writes_back_exactly(kind, method):
    place, generate = STORES[kind]
    for seed in SEEDS:
        source, copy = f"{place}source{seed}", f"{place}copy{seed}"
        firehaul.write(source, generate(seed))
        firehaul.write(copy, getattr(firehaul.read(source), method)())
        assert stored(copy) == stored(source), f"seed {seed}"


@pytest.mark.parametrize("method", ["__iter__", "to_arrow", "to_pandas", "to_polars"])
@pytest.mark.parametrize("latest", [False, True])
def test_rows_that_were_read_with_types_write_back_exactly_with_them(method, latest):
    for seed in SEEDS:
        source, copy = f"bigtable://demo/i/source{seed}", f"bigtable://demo/i/copy{seed}"
        firehaul.write(source, rows(seed))
        scan = firehaul.read(source, latest=latest, types=TYPES)
        firehaul.write(copy, getattr(scan, method)(), types=TYPES)
        assert stored(copy, latest=latest) == stored(source, latest=latest), f"seed {seed}"


def by_libreoffice(files, folder):
    """Opens each file and saves it as CSV, in UTF-8."""
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    filters = [
        "--infilter=CSV:44,34,76",
        "--convert-to",
        "csv:Text - txt - csv (StarCalc):44,34,76",
    ]
    command = ["soffice", profile, "--headless", *filters, "--outdir", folder, *files]
    subprocess.run(command, check=True, capture_output=True, timeout=300)


@pytest.mark.spreadsheet
@pytest.mark.parametrize("kind", STORES)
def test_a_csv_export_that_a_spreadsheet_saved_imports_exactly(kind, tmp_path):
    place, generate = STORES[kind]
    for seed in SEEDS:
        firehaul.write(f"{place}source{seed}", generate(seed))
        firehaul.export(f"{place}source{seed}", tmp_path / f"{seed}.csv")
    by_libreoffice(list(tmp_path.glob("*.csv")), tmp_path / "saved")
    for seed in SEEDS:
        firehaul.import_(tmp_path / f"saved/{seed}.csv", f"{place}copy{seed}")
        assert stored(f"{place}copy{seed}") == stored(f"{place}source{seed}"), f"seed {seed}"
