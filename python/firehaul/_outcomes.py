"""What becomes of writes, and the exceptions. All of it can be pickled."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Summary:
    """A writer's counts. Once it has ended, `read` is `written + failed + in_doubt + unsent`."""

    read: int
    written: int
    failed: int
    in_doubt: int
    unsent: int
    retries: int
    seconds: float
    skipped: int = 0
    """Records that a job's filter dropped or left unchanged. They are outside `read`."""


@dataclass(frozen=True, slots=True)
class WriteSuccessSummary:
    """How many writes were confirmed, and their encoded size."""

    count: int
    bytes: int


@dataclass(frozen=True, slots=True)
class WriteFailure:
    """A write that failed for good, or that may or may not have been applied."""

    index: int
    """How many writes the writer took before this one."""
    key: str | None
    """The document's path from the root, or the row key, if it got as far as having one."""
    code: str
    """A gRPC code such as `INVALID_ARGUMENT`, or `IN_DOUBT`."""
    message: str
    record: dict[str, Any] | None = field(repr=False)
    """What was given, if it was a record and all its values could be converted."""
    write: bytes | None = field(repr=False)
    """The serialized `Write` or `Entry`, if it got as far as being one."""
    dead_letter: str = field(repr=False)
    """One line of JSON, which the command can import once it is mended."""

    @property
    def in_doubt(self) -> bool:
        """Whether it may have been applied. Check before sending it again."""
        return self.code == "IN_DOUBT"


class FirehaulError(Exception):
    """The root of every exception that firehaul raises."""

    summary: Summary | None = None
    """The writer's counts, if a writer raised it."""


class UsageError(FirehaulError, ValueError):
    """An address, an option or a request is wrong."""


class ClosedError(FirehaulError):
    """It was closed or aborted, or was opened in the parent of this process."""


class ServiceError(FirehaulError):
    """A fault of the whole job: the credentials, a missing database or table, a refused read."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class GaveUpError(ServiceError):
    """Nothing got through for as long as `give_up_after` allows."""


class FailedWritesError(FirehaulError):
    """Writes failed or are in doubt, and no handler took them."""

    def __init__(self, message: str, failures: Iterable[WriteFailure] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)

    @classmethod
    def of(cls, failures: Iterable[WriteFailure]) -> "FailedWritesError":
        """One whose message lists the first few of these failures."""
        failures = list(failures)
        shown = "".join(f"\n  {failure!r}" for failure in failures[:5])
        count = "1 write" if len(failures) == 1 else f"{len(failures)} writes"
        return cls(f"{count} failed:{shown}", failures)
