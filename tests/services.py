"""Google's two emulators on loopback, Google's clients for them, and the sandbox.

Fixtures import what they need, since not every engine's virtualenv has Google's clients.
"""

import os
import shutil
import signal
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

START_SECONDS = 120


def find_in_sdk(name):
    gcloud = shutil.which("gcloud")
    program = gcloud and Path(gcloud).resolve().parents[1] / "platform" / name
    if not program or not program.exists():
        pytest.fail(f"{name} is missing: install the Google Cloud SDK and its emulators")
    return program


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def emulator(name, variable, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [find_in_sdk(name), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        # In a group of its own, because Firestore's is a script with Java as its child.
        process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{name} did not start:\n{log.read_text()}")
            time.sleep(0.1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(variable, f"127.0.0.1:{port}")
            yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session")
def emulators(tmp_path_factory):
    """Runs both, and points their variables at them."""
    logs = tmp_path_factory.mktemp("emulators")
    with (
        emulator(
            "cloud-firestore-emulator/cloud_firestore_emulator",
            "FIRESTORE_EMULATOR_HOST",
            logs / "firestore.log",
        ),
        emulator("bigtable-emulator/cbtemulator", "BIGTABLE_EMULATOR_HOST", logs / "bigtable.log"),
    ):
        yield


@pytest.fixture
def project(emulators):
    """A project that no other test uses."""
    return f"demo-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def db(project):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import firestore

    return firestore.Client(project=project, credentials=AnonymousCredentials())


@pytest.fixture
def table(project):
    """Table `t` of instance `i`, which does not exist yet."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigtable

    client = bigtable.Client(project=project, credentials=AnonymousCredentials(), admin=True)
    return client.instance("i").table("t")


@pytest.fixture
def sandbox(monkeypatch):
    """Both emulator variables point at it."""
    from firehaul import Sandbox

    with Sandbox() as sandbox:
        monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", sandbox.address)
        monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", sandbox.address)
        yield sandbox
