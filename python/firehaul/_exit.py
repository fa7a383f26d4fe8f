"""Closing, as a process ends, the writers that its program left open."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable

_closers: set[Callable[[], object]] = set()


def register(close: Callable[[], object]) -> None:
    """Has `close` called when the process ends, unless it is unregistered first."""
    _closers.add(close)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        _add_finalizer(os.getpid())
        # A pool ends its workers with this signal as its `with` block ends.
        _replace_sigterm(signal.SIG_DFL, _close_and_die)


def unregister(close: Callable[[], object]) -> None:
    _closers.discard(close)
    if not _closers:
        _replace_sigterm(_close_and_die, signal.SIG_DFL)


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for close in list(_closers):
            stack.callback(close)


@functools.cache
def _add_finalizer(_process: int) -> None:
    """A child of `multiprocessing` runs that module's finalizers as it ends, and not `atexit`'s."""
    from multiprocessing.util import Finalize

    # Before its queues are closed, which a failure's handler may use.
    Finalize(None, _close_all, exitpriority=100)


def _replace_sigterm(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) is old:
        signal.signal(signal.SIGTERM, new)


def _close_and_die(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        _close_all()
    except Exception:
        traceback.print_exc()
    finally:
        signal.raise_signal(signal.SIGTERM)


os.register_at_fork(after_in_child=_closers.clear)
