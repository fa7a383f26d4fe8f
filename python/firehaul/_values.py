"""Values that Firestore has and Python lacks. Google's classes of the same names work too."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class GeoPoint:
    """A place, in degrees."""

    latitude: float
    longitude: float


@dataclass(frozen=True, slots=True)
class Reference:
    """A document's path from the root of the database, or its full `projects/…` name."""

    path: str


@dataclass(frozen=True, slots=True)
class Vector:
    """An embedding."""

    values: tuple[float, ...]

    def __init__(self, values: Iterable[float]) -> None:
        object.__setattr__(self, "values", tuple(map(float, values)))

    def __iter__(self) -> Iterator[float]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> float:
        return self.values[index]


@dataclass(frozen=True, slots=True)
class Increment:
    """Adds to a number, or to an aggregate cell. It is never sent twice."""

    value: float


@dataclass(frozen=True, slots=True)
class Maximum:
    """Keeps the greater number."""

    value: float


@dataclass(frozen=True, slots=True)
class Minimum:
    """Keeps the lesser number."""

    value: float


@dataclass(frozen=True, slots=True)
class ArrayUnion:
    """Appends the values that the array lacks."""

    values: Sequence[Any]


@dataclass(frozen=True, slots=True)
class ArrayRemove:
    """Removes these values from the array."""

    values: Sequence[Any]


class _Marker(enum.Enum):
    SERVER_TIMESTAMP = {"__server_time__": True}  # noqa: RUF012
    DELETE_FIELD = {"__delete__": True}  # noqa: RUF012


SERVER_TIMESTAMP = _Marker.SERVER_TIMESTAMP
"""Stands for the service's clock."""

DELETE_FIELD = _Marker.DELETE_FIELD
"""Removes a field, a column or a family."""
