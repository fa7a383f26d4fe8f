"""What the engines' tests share. The emulators and the sandbox come from tests/services.py."""

import signal
import socket
import threading
import time

import pytest

TIME_LIMIT_SECONDS = 300


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    """Beam and Flink open ports on every interface, whatever they are told."""
    if socket.if_nameindex() != [(1, "lo")]:
        pytest.fail("run these tests with .ci/engines, which gives them a loopback-only network")


@pytest.fixture(autouse=True)
def time_limit():
    """An engine that has lost a worker may wait for it for ever."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"not over in {TIME_LIMIT_SECONDS} s"))
    signal.alarm(TIME_LIMIT_SECONDS)
    yield
    signal.alarm(0)


class Meter(threading.Thread):
    """Notes each time that the sandbox's count of applied writes rises."""

    def __init__(self, sandbox):
        super().__init__()
        self.sandbox, self.over, self.rises = sandbox, threading.Event(), []

    def run(self):
        seen = 0
        while not self.over.wait(0.01):
            if (applied := self.sandbox.stats()["applied"]) > seen:
                self.rises.append((time.monotonic(), seen := applied))

    def rate(self):
        """Writes a second, between the first write and the last."""
        (start, first), (end, last) = self.rises[0], self.rises[-1]
        return (last - first) / (end - start)

    def peak(self, seconds):
        """The most writes a second in any span of at least this long."""
        return max(
            (last - first) / (end - start)
            for start, first in self.rises
            for end, last in self.rises
            if end - start >= seconds
        )


@pytest.fixture
def meter(sandbox):
    meter = Meter(sandbox)
    meter.start()
    yield meter
    meter.over.set()
    meter.join()
