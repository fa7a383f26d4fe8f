"""The embedded sandbox."""

from datetime import timedelta
from typing import Any, Self

from firehaul import _native


class Sandbox:
    """Serves both stores on loopback from this process, with the real limits and chosen faults.

    The settings are the flags of `firehaul sandbox`, with underscores: `capacity=500`,
    `latency="20ms"`, `lost=0.01`. `outage=True` refuses every request until it is turned off.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._raw = _native.RawSandbox(*_flags(**settings))
        self.address = self._raw.address()
        """What to give as `emulator`."""

    def configure(self, **settings: Any) -> None:
        """Changes these settings while it runs. `None` restores a default."""
        self._raw.configure(*_flags(**self._settings | settings))
        self._settings |= settings

    def stats(self) -> dict[str, int]:
        """How many requests it has had, and how many writes it has applied and refused."""
        return self._raw.stats()

    def close(self) -> None:
        """Stops serving, and forgets the data."""
        self._raw.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _flags(outage: bool | None = None, **settings: Any) -> tuple[list[str], bool]:
    flags = []
    for name, value in settings.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, timedelta):
            value = f"{value // timedelta(microseconds=1)}us"
        if value is not None and value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags, bool(outage)
