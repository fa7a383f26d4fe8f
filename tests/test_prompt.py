"""The question that delete and update ask on a terminal."""

import subprocess

import pexpect
import pytest

USERS = "firestore://p/users"
ADA = '{"__name__":"ada","n":1}\n'


@pytest.fixture
def stored(firehaul, monkeypatch):
    """Gives what a sandbox holds, which starts as one document."""
    with subprocess.Popen([firehaul, "sandbox"], stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            host = sandbox.stdout.readline().strip().partition("=")[2]
            monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", host)
            subprocess.run([firehaul, "import", "-", USERS], input=ADA, text=True, check=True)
            yield lambda: subprocess.check_output([firehaul, "export", USERS], text=True)
        finally:
            sandbox.kill()


@pytest.mark.parametrize(
    ("command", "after"), [("delete", ""), ("update --jq .n+=1", ADA.replace("1", "2"))]
)
def test_only_a_yes_lets_the_job_start(firehaul, stored, command, after):
    def answer(keys):
        with pexpect.spawn(firehaul, [*command.split(), USERS], encoding="utf-8") as job:
            job.expect_exact("? [y/N] ")
            assert f"every document, subcollections included, at {USERS}" in job.before
            job.send(keys)
            job.expect(pexpect.EOF)
            return job.wait()

    assert [answer(keys) for keys in ["\n", "n\n", "yesterday\n", "\x04"]] == [1] * 4
    assert answer("\x03") != 0
    assert stored() == ADA
    assert answer("Y\n") == 0
    assert stored() == after
