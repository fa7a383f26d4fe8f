#!/usr/bin/env python3
"""Runs firehaul beside its peers against one loopback server, and prints a Markdown table.

docs/benchmarks.md gives the method.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import inputs

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
RELEASE = TARGET / "release"
PYTHON = ROOT / "bench/peers/python"
NODE = ROOT / "bench/peers/node"

# Keeps Google's clients from looking for a metadata server.
LOOPBACK_ONLY = {
    "NO_GCE_CHECK": "true",
    "METADATA_SERVER_DETECTION": "none",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Store:
    name: str
    address: str
    key_field: str
    record: Callable[[random.Random], inputs.Record]

    @property
    def elsewhere(self) -> str:
        """The same address in another project."""
        return self.address.replace("://p/", "://q/")


FIRESTORE = Store("fs", "firestore://p/orders", "__name__", inputs.document)
FLAT = Store("fs", "firestore://p/orders", "__name__", inputs.flat_document)
BIGTABLE = Store("bt", "bigtable://p/i/t", "__key__", inputs.row)


def convert(source: Path, target: Path) -> None:
    command: Command = [RELEASE / "firehaul", "export", source, target]
    state = {"XDG_STATE_HOME": str(target.parent)}
    subprocess.run(command, env=os.environ | state, stderr=subprocess.DEVNULL, check=True)


def write_managed(source: Path, target: Path) -> None:
    subprocess.run([RELEASE / "bench-managed", source, target], check=True)


@dataclass(frozen=True)
class Row:
    """A job to measure."""

    store: Store
    verb: str
    peers: Sequence[str] = ("rust", "node", "python")
    stream_rate: int = 0
    share: float = 1  # of --records
    subject: str = "firehaul"  # the program that the peers are compared with
    ending: str = ".jsonl"  # of the file that firehaul imports
    make: Callable[[Path, Path], None] = convert  # that file, from JSON Lines

    @property
    def job(self) -> str:
        return f"{self.store.name}-{self.verb}"


def in_format(
    ending: str, make: Callable[[Path, Path], None] = convert, store: Store = FIRESTORE
) -> Row:
    """An import of another format, beside that of the same records as JSON Lines."""
    return Row(store, "import", peers=("jsonl",), ending=ending, make=make)


ROWS = {
    "fs-import": Row(FIRESTORE, "import", peers=("floor", "rust", "node", "python")),
    "bt-import": Row(BIGTABLE, "import"),
    "fs-export": Row(FIRESTORE, "export"),
    "bt-export": Row(BIGTABLE, "export"),
    "fs-export-paced": Row(FIRESTORE, "export", peers=("rust",), stream_rate=4000, share=0.2),
    "bt-export-paced": Row(BIGTABLE, "export", peers=("rust",), stream_rate=4000, share=0.2),
    "fs-copy": Row(FIRESTORE, "copy", peers=("export+import",)),
    "bt-copy": Row(BIGTABLE, "copy", peers=("export+import",)),
    "fs-verify": Row(FIRESTORE, "verify", peers=()),
    "bt-verify": Row(BIGTABLE, "verify", peers=()),
    "csv": in_format(".csv", store=FLAT),
    "bt-csv": in_format(".csv", store=BIGTABLE),
    "managed": in_format(".overall_export_metadata", write_managed),
    "gzip": in_format(".jsonl.gz"),
    "zstd": in_format(".jsonl.zst"),
    "parquet": in_format(".parquet"),
    "json-array": in_format(".json"),
    "json-by-id": in_format(".by-id.json", inputs.write_by_id),
    "py-write": Row(FIRESTORE, "import", subject="dicts", peers=("google-dicts",)),
    "py-read": Row(FIRESTORE, "export", subject="dicts", peers=("google-dicts",)),
    "py-arrow": Row(FIRESTORE, "import", subject="arrow", peers=("jsonl",)),
}


@dataclass(frozen=True)
class Program:
    """firehaul or a peer."""

    command: Callable[[Row, Path], Command]
    install: Sequence[Command] = ()
    share: float = 1  # of --records, so that a slow peer ends in seconds
    times_itself: bool = False  # and prints its wall and CPU seconds last


def firehaul(row: Row, file: Path) -> Command:
    address = row.store.address
    ends: dict[str, Command] = {
        "import": (file, address),
        "export": (address, file),
        "copy": (address, row.store.elsewhere),
        "verify": (address, address),
    }
    return [RELEASE / "firehaul", row.verb, *ends[row.verb], "--json"]


def export_then_import(row: Row, file: Path) -> Command:
    script = '"$0" export "$1" "$2" && "$0" import "$2" "$3"'
    return ["sh", "-c", script, RELEASE / "firehaul", row.store.address, file, row.store.elsewhere]


PIP: Command = [PYTHON / ".venv/bin/pip", "install", "--quiet"]
GOOGLE_CLIENTS: Sequence[Command] = [
    [sys.executable, "-m", "venv", PYTHON / ".venv"],
    [*PIP, "-r", PYTHON / "requirements.txt"],
]


def in_memory(name: str, *install: Command, share: float = 1) -> Program:
    """A Python library at work on data that is already in memory."""
    script: Command = [PYTHON / ".venv/bin/python", PYTHON / "in_memory.py", name]
    steps = [*GOOGLE_CLIENTS, *install]
    return Program(lambda row, file: [*script, row.verb, file], steps, share, times_itself=True)


PROGRAMS = {
    "firehaul": Program(firehaul),
    "jsonl": Program(firehaul),
    "export+import": Program(export_then_import),
    "floor": Program(lambda _, file: [RELEASE / "bench-floor", file]),
    "rust": Program(lambda row, file: [RELEASE / "bench-peer", row.job, file]),
    "node": Program(
        lambda row, file: ["node", NODE / "peer.cjs", row.job, file],
        install=[["npm", "install", "--silent", "--no-package-lock", "--prefix", NODE]],
        share=0.1,
    ),
    "python": Program(
        lambda row, file: [PYTHON / ".venv/bin/python", PYTHON / "peer.py", row.job, file],
        install=GOOGLE_CLIENTS,
        share=0.05,
    ),
    "dicts": in_memory("dicts", [*PIP, f"{ROOT}[arrow]"]),
    "arrow": in_memory("arrow", [*PIP, f"{ROOT}[arrow]"]),
    "google-dicts": in_memory("google-dicts", share=0.05),
}


@dataclass(frozen=True)
class Result:
    records: int
    per_second: float
    cpu_micros: float  # a record
    peak_mib: float


class Bench:
    """The running server, and a folder for the files."""

    def __init__(self, server: subprocess.Popen[str], folder: Path) -> None:
        assert server.stdin and server.stdout
        self.orders, self.answers, self.folder = server.stdin, server.stdout, folder
        address = self.answers.readline().strip()
        hosts = {"FIRESTORE_EMULATOR_HOST": address, "BIGTABLE_EMULATOR_HOST": address}
        folders = {"XDG_STATE_HOME": str(folder), "TMPDIR": str(folder)}
        self.environment = os.environ | LOOPBACK_ONLY | hosts | folders
        # Reads are answered with copies of the first request's records.
        for store in (FIRESTORE, BIGTABLE):
            self.measure(Row(store, "import"), "rust", 500)

    def reset_server(self, records: int = 0, stream_rate: int = 0) -> tuple[int, int]:
        """Gives the records written and read since the last reset."""
        print(records, stream_rate, file=self.orders, flush=True)
        written, read = map(int, self.answers.readline().split())
        return written, read

    def input(self, row: Row, program: str, records: int) -> Path:
        store = row.store
        lines = self.folder / f"{store.name}-{store.record.__name__}-{records}.jsonl"
        path = lines.with_suffix(row.ending) if program == "firehaul" else lines
        if not lines.exists():
            inputs.write(lines, store.key_field, store.record, records)
        if not path.exists():
            row.make(lines, path)
        # Otherwise the kernel writes them out during a measurement.
        os.sync()
        return path

    def measure(self, row: Row, program: str, records: int) -> Result:
        imports = row.verb == "import"
        file = self.input(row, program, records) if imports else self.folder / "out.jsonl"
        self.reset_server(records, row.stream_rate)
        seconds, cpu_seconds, peak_mib = self.run(PROGRAMS[program].command(row, file))
        if PROGRAMS[program].times_itself:
            seconds, cpu_seconds = map(float, (self.folder / "log").read_text().split()[-2:])
        written, read = self.reset_server()
        counts: dict[str, float] = {}
        if row.verb in ("import", "copy"):
            counts["written"] = written
        if not imports:
            counts["read"] = read / 2 if row.verb == "verify" else read
        if row.verb == "export" or program == "export+import":
            counts["saved"] = take_lines(file)
        if set(counts.values()) != {records}:
            sys.exit(f"{row.job}: {program} was to move {records} records, but {counts}")
        return Result(records, records / seconds, cpu_seconds / records * 1e6, peak_mib)

    def run(self, command: Command) -> tuple[float, float, float]:
        """Gives a command's wall seconds, CPU seconds and peak MiB."""
        log, peak = self.folder / "log", self.folder / "peak"
        # A child's peak memory starts at its parent's, so the parent must be small: GNU time.
        timed = ["time", "--format=%M", f"--output={peak}", *command]
        with log.open("w") as output:
            start = time.perf_counter()
            child = subprocess.Popen(timed, env=self.environment, stdout=output, stderr=output)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
        if child.returncode != 0:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read_text()}")
        return seconds, usage.ru_utime + usage.ru_stime, int(peak.read_text()) / 1024

    def compare(self, row: Row, programs: list[str], records: int, runs: int) -> dict[str, Result]:
        """The medians of runs in which the programs take turns."""
        results: dict[str, list[Result]] = {name: [] for name in programs}
        for _ in range(runs):
            for name in programs:
                count = max(1, round(records * min(row.share, PROGRAMS[name].share)))
                results[name].append(self.measure(row, name, count))
        return {
            name: Result(
                each[0].records,
                median(result.per_second for result in each),
                median(result.cpu_micros for result in each),
                median(result.peak_mib for result in each),
            )
            for name, each in results.items()
        }


def take_lines(path: Path) -> int:
    """Counts a file's lines and removes it."""
    with path.open("rb") as file:
        count = sum(1 for _ in file)
    path.unlink()
    return count


def build(programs: list[str]) -> None:
    needs_command = {"firehaul", "jsonl", "export+import"} & set(programs)
    packages = ["-p", "firehaul-bench", *(["-p", "firehaul-cli"] if needs_command else [])]
    steps = dict.fromkeys(tuple(step) for name in programs for step in PROGRAMS[name].install)
    for step in [["cargo", "build", "--release", *packages], *steps]:
        subprocess.run(step, cwd=ROOT, stdout=sys.stderr, check=True)


def table(bench: Bench, options: argparse.Namespace) -> Iterator[Sequence[str]]:
    ratios = ["firehaul is faster by", "and uses less CPU by"]
    yield ["Job", "Program", "Records", "Records/s", "CPU µs/record", "Peak MiB", *ratios]
    yield ["---"] * 2 + ["--:"] * 6
    for job in options.rows:
        row = ROWS[job]
        programs = [name for name in (row.subject, *row.peers) if name in options.programs]
        results = bench.compare(row, programs, options.records, options.runs)
        ours = results.get(row.subject)
        if ours and options.tenfold and row.subject == "firehaul" and "jsonl" not in row.peers:
            results["firehaul, 10× the data"] = bench.measure(row, "firehaul", ours.records * 10)
        for name, result in results.items():
            figures = [f"{result.records:,}", f"{result.per_second:,.0f}"]
            figures += [f"{result.cpu_micros:.2f}", f"{result.peak_mib:.0f}"]
            if ours and name in row.peers:
                figures.append(f"{ours.per_second / result.per_second:.2f}×")
                figures.append(f"{result.cpu_micros / ours.cpu_micros:.2f}×")
            else:
                figures += ["", ""]
            yield [job, name, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    toggle = argparse.BooleanOptionalAction
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--records", type=int, default=500_000, help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--tenfold", action=toggle, default=True, help="also run 10× the data")
    parser.add_argument("--build", action=toggle, default=True, help="build and install first")
    options = parser.parse_args()
    if min(options.records, options.runs) < 1:
        parser.error("--records and --runs must be at least 1")
    if not shutil.which("time"):
        sys.exit("GNU time is needed to measure memory; on Debian: apt install time")
    if options.build:
        build(options.programs)

    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as folder,
        subprocess.Popen([RELEASE / "bench-server"], stdin=pipe, stdout=pipe, text=True) as server,
    ):
        for cells in table(Bench(server, Path(folder)), options):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
