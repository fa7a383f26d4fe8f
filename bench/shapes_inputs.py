"""Seeded records of shapes that nothing was tuned for."""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import inputs
from inputs import CITIES, WORDS, Record

# An input repeats this much of distinct records, each time under a new key.
DISTINCT_BYTES = 2 << 20

FIRESTORE, BIGTABLE = "firestore://p/orders", "bigtable://p/i/t"


def scalar(rng: random.Random, column: int) -> object:
    match column % 4:
        case 0:
            return rng.randrange(-(10**6), 10**6)
        case 1:
            return rng.choice(WORDS)
        case 2:
            return rng.randrange(10**5) / 100
        case _:
            return rng.random() < 0.5


def tiny(rng: random.Random) -> Record:
    return {"n": rng.randrange(1000)}


def many_fields(rng: random.Random) -> Record:
    return {f"field_{column}": scalar(rng, column) for column in range(400)}


def sparse(rng: random.Random) -> Record:
    return {f"field_{column}": scalar(rng, column) for column in rng.sample(range(3000), 40)}


def doubles(rng: random.Random) -> Record:
    return {"embedding": [rng.gauss(0, 0.05) for _ in range(768)]}


def escapes(rng: random.Random) -> Record:
    pieces = ['"', "\n", "\t", "\\", "é", "日本", "😀", *WORDS[:3], *CITIES[:2]]
    return {"text": "text" + "".join(rng.choices(pieces, k=400))}


def deep(rng: random.Random) -> Record:
    level = tiny(rng)
    for _ in range(18):
        level = tiny(rng) | {"child": level}
    return level


def large(rng: random.Random) -> Record:
    return {"text": " ".join(rng.choices(WORDS, k=140_000))[:900_000]}


def wide_row(rng: random.Random) -> Record:
    return {"cf": {f"column_{column:04}": f"{rng.getrandbits(32):08x}" for column in range(2000)}}


@dataclass(frozen=True)
class Shape:
    address: str
    make: Callable[[random.Random], Record]
    records: int  # in a large input
    rust_type: str  # in shapes_library/
    batch: int = 500  # the most that fit in one request to the real service

    @property
    def is_bigtable(self) -> bool:
        return self.address == BIGTABLE

    @cached_property
    def bodies(self) -> list[str]:
        rng, size = random.Random(0), 0
        bodies: list[str] = []
        while size < DISTINCT_BYTES and len(bodies) < inputs.DISTINCT_BODIES:
            # As Python writes by default, text outside ASCII is escaped.
            bodies.append(json.dumps(self.make(rng), separators=(",", ":")).removeprefix("{"))
            size += len(bodies[-1])
        return bodies

    def lines(self, count: int, keys: int = 2**80) -> Iterator[str]:
        """JSON lines under this many keys, in scattered order."""
        field, bodies = "__key__" if self.is_bigtable else "__name__", self.bodies
        stride = random.Random(0).getrandbits(80) | 1
        for index in range(count):
            yield f'{{"{field}":"k{index * stride % keys:020x}",{bodies[index % len(bodies)]}\n'


def write(path: Path, lines: Iterator[str]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(lines)
    return path


def write_small_files(folder: Path, lines: Iterator[str]) -> Path:
    """Ten records in each."""
    folder.mkdir()
    for number, ten in enumerate(iter(lambda: list(islice(lines, 10)), [])):
        write(folder / f"{number:06}.jsonl", iter(ten))
    return folder


SHAPES = {
    "orders": Shape(FIRESTORE, inputs.document, 160_000, "Order"),
    "tiny": Shape(FIRESTORE, tiny, 480_000, "Counter"),
    "400-fields": Shape(FIRESTORE, many_fields, 8_000, "Map"),
    "sparse": Shape(FIRESTORE, sparse, 40_000, "Map"),
    "768-doubles": Shape(FIRESTORE, doubles, 6_000, "Embedding"),
    "escapes": Shape(FIRESTORE, escapes, 40_000, "Text"),
    "deep": Shape(FIRESTORE, deep, 80_000, "Level"),
    "900-kb": Shape(FIRESTORE, large, 280, "Text", batch=11),
    "rows": Shape(BIGTABLE, inputs.row, 240_000, "Row"),
    "wide-rows": Shape(BIGTABLE, wide_row, 1_600, "Row", batch=50),
}
