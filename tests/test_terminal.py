"""What the command leaves on a terminal's screen."""

import contextlib
import os
import subprocess

import pexpect
import pyte


def test_logs_and_ctrl_c_leave_no_piece_of_the_bar(firehaul, tmp_path):
    (tmp_path / "in").write_text('{"n":1}\n' * 5000)
    arguments = "import in firestore://p/c --auto-id --rate 50 --throttle-duration 50ms -vv"
    with contextlib.ExitStack() as stack:
        serve = [firehaul, "sandbox", "--refused", "0.1"]
        sandbox = stack.enter_context(subprocess.Popen(serve, stdout=subprocess.PIPE, text=True))
        stack.callback(sandbox.kill)
        host = sandbox.stdout.readline().strip().partition("=")[2]
        env = os.environ | {"FIRESTORE_EMULATOR_HOST": host, "TERM": "xterm"}
        job = pexpect.spawn(
            firehaul,
            arguments.split(),
            cwd=tmp_path,
            env=env,
            dimensions=(200, 100),
            encoding="utf-8",
        )
        stack.callback(job.close)
        screen = pyte.Screen(100, 200)
        terminal = pyte.Stream(screen)
        for awaited in ["limited by", "not confirmed", "limited by"]:
            job.expect(awaited)
            terminal.feed(job.before + job.after)
        job.sendintr()
        terminal.feed(job.read())
    text = "\n".join(screen.display)
    assert "Interrupted: " in text and "not confirmed" in text
    assert "limited by" not in text
