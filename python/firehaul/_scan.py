"""Reading a selection as dicts or as a table."""

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Self, Unpack

from firehaul import _native
from firehaul._options import Keywords, ReadOptions
from firehaul._outcomes import UsageError
from firehaul._waiting import PerProcess


class Scan:
    """What `read` gives. Each iteration reads afresh. It can be pickled, and so can its parts."""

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
        return itertools.chain.from_iterable(self._raw().records(self._part))

    def get(self, keys: Iterable[str | bytes]) -> Iterator[dict[str, Any]]:
        """Gives the records with these keys that exist, in any order."""
        if isinstance(keys, str | bytes):
            raise UsageError("expected several keys, not one; put it in a list")
        encoded = [key.encode() if isinstance(key, str) else key for key in keys]
        return itertools.chain.from_iterable(self._raw().get(encoded))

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
