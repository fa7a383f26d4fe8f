"""What every Python test shares: options, loopback settings and the built command."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["services"]

# Each engine has a virtualenv and a network namespace of its own: see .ci/engines.
collect_ignore = ["engines"]

# Google's libraries look for a metadata server unless told otherwise.
os.environ.update(
    NO_GCE_CHECK="true",
    METADATA_SERVER_DETECTION="none",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
)

# A shell starts a background job with SIGINT ignored, and tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all-cities", action="store_true", help="import every city, not a sample")
    parser.addoption("--all-flights", action="store_true", help="move every flight, not a sample")


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    """Keeps checkpoints out of the home folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def firehaul():
    """The path of the command, built from this tree."""
    build = subprocess.run(
        ["cargo", "build", "-p", "firehaul-cli", "--message-format=json-render-diagnostics"],
        cwd=Path(__file__).parent.parent,
        stdout=subprocess.PIPE,
        check=True,
    )
    artifacts = map(json.loads, build.stdout.splitlines())
    return next(artifact["executable"] for artifact in artifacts if artifact.get("executable"))


@pytest.fixture(scope="session")
def samples():
    """The folder of other projects' test files, for the tests that are marked `samples`."""
    folder = os.environ.get("FIREHAUL_SAMPLES")
    assert folder, 'set FIREHAUL_SAMPLES, or leave these tests out with -m "not samples"'
    return Path(folder).resolve()
