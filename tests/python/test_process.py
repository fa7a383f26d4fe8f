"""Signals, forks, the interpreter's exit, the command, and the README."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import firehaul
import pytest

USERS = "firestore://demo/users"

WAITS = {
    "room": "firehaul.write(USERS, iter(dict, None), auto_id=True, buffer_max_count=1)",
    "close": "firehaul.write(USERS, [{}], auto_id=True)",
    "bundle": "b = firehaul.worker.SharedWriter(USERS).bundle(); b.delete('a'); b.flush()",
    "read": "list(firehaul.read(USERS))",
    "plan": "firehaul.read(USERS).plan(9)",
    "table": "firehaul.read(USERS).to_polars()",
    "asyncio": """
async def main():
    async with firehaul.AsyncWriter(USERS) as writer:
        await writer.delete('a')
asyncio.run(main())""",
}


def names():
    return sorted(record["__name__"] for record in firehaul.read(USERS))


def finish(child):
    output, errors = child.communicate(timeout=60)
    assert (child.returncode, errors) == (0, "")
    return output


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(start, sandbox, wait):
    sandbox.configure(outage=True)
    child = start("import asyncio, firehaul.worker\n" + WAITS[wait])
    while sandbox.stats()["requests"] < 2:
        assert child.poll() is None, child.communicate()
    child.send_signal(signal.SIGINT)
    _, errors = child.communicate(timeout=20)
    assert child.returncode == -signal.SIGINT, errors
    assert ("unsent=1" in errors) == (wait in ("room", "close", "asyncio")), errors


def test_ctrl_c_ends_a_rate_limited_map(start):
    child = start("for n in firehaul.rate_limited(str, range(9), rate=0.001): print(n)")
    child.stdout.readline()
    child.send_signal(signal.SIGINT)
    assert child.wait(timeout=20) == -signal.SIGINT


def test_a_forked_child_has_writers_of_its_own_and_leaves_the_parents_alone(start):
    program = """
        import os, sys, warnings
        from firehaul.worker import SharedWriter
        warnings.simplefilter("ignore")
        writer, shared, scan = firehaul.Writer(USERS), SharedWriter(USERS), firehaul.read(USERS)
        writer.set("before", {})
        writer.flush()
        shared.bundle().flush()
        if os.fork() == 0:
            try:
                writer.set("inherited", {})
            except firehaul.ClosedError as error:
                print(error)
            del writer
            bundle = shared.bundle()
            bundle.set("child", {})
            bundle.flush()
            sys.exit(len(list(scan)) != 2)
        assert os.wait()[1] == 0
        writer.set("after", {})
        writer.close()
    """
    assert "open a new one in the child" in finish(start(program))
    assert names() == ["after", "before", "child"]


def test_a_writer_that_was_never_closed_is_flushed_at_exit(start, sandbox):
    sandbox.configure(latency="100ms")
    finish(start("firehaul.Writer(USERS).set('a', {})"))
    assert names() == ["a"]


POOL = """
import multiprocessing
import firehaul

def work(task):
    writer = firehaul.Writer("firestore://demo/users")
    writer.write_all({{"__name__": f"{{task}}-{{n}}"}} for n in range(1000))

if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        pool.map(work, range(4))
        {ending}
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("ending", ["pool.close(); pool.join()", "pool.terminate()"])
def test_a_pools_workers_flush_the_writers_that_they_never_closed(
    sandbox, tmp_path, method, ending
):
    sandbox.configure(latency="100ms")
    program = tmp_path / "pool.py"
    program.write_text(POOL.format(method=method, ending=ending))
    subprocess.run([sys.executable, program], check=True, timeout=60)
    assert len(names()) == 4000


def test_ctrl_c_with_an_open_writer_says_what_it_waits_for_and_a_second_gives_up(start, sandbox):
    sandbox.configure(outage=True)
    child = start("import time; firehaul.Writer(USERS).set('a', {}); print(); time.sleep(60)")
    child.stdout.readline()
    child.send_signal(signal.SIGINT)
    notice = next(line for line in child.stderr if line.startswith("firehaul"))
    assert f"waiting for 1 writes to {USERS}" in notice
    child.send_signal(signal.SIGINT)
    assert "unsent=1" in child.stderr.read()
    assert child.wait(timeout=20) == -signal.SIGINT


def test_a_failure_at_exit_is_reported(start):
    assert "has no key" in start("firehaul.Writer(USERS).write({})").communicate(timeout=60)[1]


def test_the_interpreter_exits_cleanly_while_work_goes_on(start, sandbox):
    sandbox.configure(outage=True)
    program = """
        import asyncio, threading
        threading.Thread(target=list, args=[firehaul.read(USERS)], daemon=True).start()
        async def main():
            limiter = firehaul.RateLimiter(rate=2000)
            for _ in range(50):
                (await limiter.acquire_async()).release()
        asyncio.run(main())
    """
    finish(start(program))


def test_the_command_runs_and_stops_in_good_order_on_a_signal():
    command = [sys.executable, "-m", "firehaul", "sandbox"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as child:
        assert child.stdout.readline().startswith("export FIRESTORE_EMULATOR_HOST=")
        child.send_signal(signal.SIGINT)
        _, errors = child.communicate(timeout=60)
    assert (child.returncode, "0 requests" in errors) == (0, True), errors


def test_the_commands_exit_status_reaches_the_shell():
    command = [sys.executable, "-m", "firehaul", "import", "-", USERS, "--rehearse"]
    done = subprocess.run(command, input=b"{}\n", capture_output=True, timeout=60)
    assert done.returncode == 3


def test_the_readmes_example_prints_what_it_says(tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert printed.splitlines() == re.findall(r"# (.*)", example)
