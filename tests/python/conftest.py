"""A sandbox for each test, and a way to run a program of its own against it."""

import subprocess
import sys
import textwrap

import firehaul
import pytest


@pytest.fixture
def sandbox(monkeypatch):
    """Both emulator variables point at it."""
    with firehaul.Sandbox() as sandbox:
        monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", sandbox.address)
        monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", sandbox.address)
        yield sandbox


@pytest.fixture
def start(sandbox):
    """Starts a Python program in which `firehaul` is imported and `USERS` is an address."""
    started = []

    def start(program):
        head = "import firehaul\nUSERS = 'firestore://demo/users'\n"
        command = [sys.executable, "-u", "-c", head + textwrap.dedent(program)]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True))
        return started[-1]

    yield start
    for child in started:
        child.kill()
        child.communicate()
