"""A way to run a program of its own against the sandbox."""

import subprocess
import sys
import textwrap

import pytest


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
