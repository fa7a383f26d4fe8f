"""Whole jobs: copy, update, delete and verify."""

import contextlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from firehaul import _native
from firehaul._options import Keywords, ReadOptions
from firehaul._outcomes import FirehaulError, Summary, UsageError
from firehaul._waiting import wait

File = str | os.PathLike[str]

_DIFFERENCES_KEPT = 1000


class _Resuming(TypedDict, total=False):
    checkpoint: File | None
    resume: bool | None


class VerifyOptions(ReadOptions, _Resuming, total=False):
    """The keywords of `verify`. They mean what the command's flags do."""


class _Writing(_Resuming, total=False):
    dead_letter: File | None
    overwrite: bool | None
    rehearse: bool | None


class JobOptions(ReadOptions, _Writing, total=False):
    """The keywords of `copy`, `update` and `delete`. They mean what the command's flags do."""


@dataclass(frozen=True, slots=True)
class Difference:
    """A key that only the first side has, that only the second has, or whose content differs."""

    kind: Literal["missing", "extra", "differs"]
    key: str
    field: str | None = None
    """The first field or column that differs."""
    first: str | None = None
    """What the first side has there, as JSON that is cut short if long."""
    second: str | None = None


@dataclass(frozen=True, slots=True)
class Verification:
    """How many keys came out each way. It is true if the two sides are equal."""

    read: int
    same: int
    missing: int
    extra: int
    different: int
    seconds: float
    differences: list[Difference]
    """The first thousand, in key order."""

    def __bool__(self) -> bool:
        return self.same == self.read


def copy(
    source: str,
    target: str,
    *,
    jq: str | None = None,
    keep_references: bool = False,
    from_emulator: str | None = None,
    to_emulator: str | None = None,
    **options: Unpack[JobOptions],
) -> Summary:
    """Writes what the options select at `source` to `target`, under the same keys."""
    ends = [
        _store(source, options, from_emulator, create_table=None),
        _store(target, options, to_emulator),
    ]
    return Summary(**_run("copy", ends, options, keep_references, jq=jq))


def update(address: str, jq: str, **options: Unpack[JobOptions]) -> Summary:
    """Applies a jq filter to each record in place, never twice, and writes what it changes."""
    return Summary(**_run("update", [_in_place(address, options)], options, jq=jq))


def delete(address: str, *, backup: File | None = None, **options: Unpack[JobOptions]) -> Summary:
    """Deletes what `read` would give, without asking. Each record is first saved in `backup`."""
    return Summary(**_run("delete", [_in_place(address, options)], options, backup=backup))


def verify(
    first: File,
    second: File,
    *,
    id: str | None = None,
    keep_references: bool = False,
    from_emulator: str | None = None,
    to_emulator: str | None = None,
    on_difference: Callable[[Difference], object] = lambda _: None,
    **options: Unpack[VerifyOptions],
) -> Verification:
    """Compares any two of file and address. `on_difference` hears of each, on this thread."""
    Keywords(options, VerifyOptions)
    kept: list[Difference] = []

    def end(side: File, emulator: str | None) -> _native.Target | File:
        if isinstance(side, str) and "://" in side and not side.startswith("gs://"):
            return _store(side, options, emulator)
        return side

    def hear(difference: Difference) -> None:
        if len(kept) < _DIFFERENCES_KEPT:
            kept.append(difference)
        on_difference(difference)

    ends = [end(first, from_emulator), end(second, to_emulator)]
    counts = _run("verify", ends, options, keep_references, hear, id=id)
    return Verification(**counts, differences=kept)


def _store(
    address: str, options: Mapping[str, Any], emulator: str | None = None, **changed: Any
) -> _native.Target:
    changed["emulator"] = emulator or options.get("emulator")
    return Keywords({**options, **changed}, JobOptions).target(address)


def _in_place(address: str, options: Mapping[str, Any]) -> _native.Target:
    if address.endswith("/"):
        raise UsageError(f"{address} ends with /, as if an id were missing; leave the / out")
    return _store(address, options)


def _run(
    verb: str,
    ends: Sequence[_native.Target | File],
    options: Mapping[str, Any],
    keep_references: bool = False,
    on_difference: Callable[[Difference], object] = lambda _: None,
    **own: Any,
) -> dict[str, Any]:
    given = Keywords(options, JobOptions)
    own |= {name: options.get(name) for name in _Writing.__annotations__}
    own = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in own.items()
        if value is not None
    }
    selection = given.selection() | {"keep_references": keep_references}

    def take_events() -> None:
        for event in job.take_events():
            if isinstance(event, str):
                logging.getLogger("firehaul").warning("%s", event)
            else:
                on_difference(Difference(*event))

    job = _native.RawJob(verb, ends, selection, given.qos(), own)
    try:
        wait(job.end(), take_events)
        take_events()
    except BaseException as error:
        job.interrupt()
        with contextlib.suppress(FirehaulError):
            wait(job.end())
        if verb != "verify":
            summary = Summary(**job.counts())
            error.add_note(f"The {verb} stopped at {summary}.")
            if isinstance(error, FirehaulError):
                error.summary = summary
        if job.can_resume():
            error.add_note("To go on from here, make the same call with resume=True.")
        raise
    return job.counts()
