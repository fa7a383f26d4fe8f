"""Reading a selection as dicts or as a table."""

import copy
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, Unpack

from firehaul import _native
from firehaul._options import Keywords, ReadOptions
from firehaul._outcomes import UsageError
from firehaul._waiting import PerProcess

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


class Scan:
    """What `read` gives. Each iteration reads afresh. It can be pickled, and so can its parts.

    Threads can share any of its iterators, and each item then goes to one of them.
    """

    def __init__(self, address: str, **options: Unpack[ReadOptions]) -> None:
        self._address, self._options = address, options
        self._part: str | None = None
        self._opened: PerProcess[_native.RawScan] = PerProcess()
        self._raw()

    def _raw(self) -> _native.RawScan:
        def start() -> _native.RawScan:
            given = Keywords(self._options, ReadOptions)
            return _native.RawScan(given.target(self._address), given.selection(), given.qos())

        return self._opened.get(start)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Gives records, with `__name__` or `__key__`. Parts are read at once, and interleaved."""
        return self._raw().records(self._part)

    def to_arrow(self, schema: "pyarrow.Schema | None" = None) -> "pyarrow.Table":
        """Reads everything into a table, whose schema is inferred from it all unless given."""
        import pyarrow

        return pyarrow.table(self._raw().table(self._part, schema))

    def to_pandas(self) -> "pandas.DataFrame":
        """As `to_arrow`. Columns keep their Arrow types, so a gap makes no integer a float.

        Where a field is missing, or a type such as a reference has no dtype, a last column
        `__types__` says so. With it, the frame writes back exactly.
        """
        import pandas
        import pyarrow

        table = pyarrow.table(self._raw().frame(self._part))
        return table.to_pandas(types_mapper=pandas.ArrowDtype)

    def to_polars(self) -> "polars.DataFrame":
        """As `to_pandas`, and does not need pyarrow."""
        import polars

        return polars.DataFrame(self._raw().frame(self._part))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._raw().table(self._part, None).__arrow_c_stream__(requested_schema)

    def schema(self, sample: int | None = 1000) -> "pyarrow.Schema":
        """Infers a schema from at least `sample` records, or from all.

        One from a sample ends with the column `__rest__`, which holds as JSON what fits no other.
        """
        import pyarrow

        return pyarrow.schema(self._raw().schema(self._part, sample))

    def batches(self, schema: "pyarrow.Schema") -> "Iterator[pyarrow.RecordBatch]":
        """Reads in bounded memory, as record batches.

        Without a `__rest__` column, fields that the schema does not name are left out, and a value
        that does not fit its column is an error.
        """
        import pyarrow

        return map(pyarrow.record_batch, self._raw().tables(self._part, schema))

    def get(self, keys: Iterable[str | bytes]) -> Iterator[dict[str, Any]]:
        """Gives the records with these keys that exist, in any order."""
        if isinstance(keys, str | bytes):
            raise UsageError("expected several keys, not one; put it in a list")
        encoded = [key.encode() if isinstance(key, str) else key for key in keys]
        return self._raw().get(encoded)

    def metrics(self) -> dict[str, Any]:
        """What the requests of this scan and its parts have come to, in this process."""
        return self._raw().metrics()

    def plan(self, wanted: int) -> list[str]:
        """Cuts the scan into about `wanted` parts, or fewer, that cover it exactly once."""
        return self._raw().plan(wanted) if self._part is None else [self._part]

    def part(self, part: str) -> Self:
        """A scan of one part from `plan`, read in order. It shares this one's pace."""
        narrowed = copy.copy(self)
        narrowed._part = part
        return narrowed


def read(address: str, **options: Unpack[ReadOptions]) -> Scan:
    """Selects what is at an address. The options are checked now, and nothing is read yet."""
    return Scan(address, **options)
