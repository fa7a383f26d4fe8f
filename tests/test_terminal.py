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


def test_data_and_file_names_cannot_steer_the_terminal(firehaul, tmp_path):
    def shown(*arguments):
        with pexpect.spawn(firehaul, list(arguments), cwd=tmp_path, encoding="utf-8") as job:
            return job.read()

    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text(r'{"__name__":"a","t":"x\u001b]0;y\u009b2Jz"}')
    (tmp_path / "in/.x\x1b]0;y\x9b2J\nDone").touch()
    for arguments in [[], ["--format", "csv"], ["--format", "csv", "--raw"]]:
        text = shown("export", "in", *arguments)
        assert text.count("]0;y") >= 2 and "2Jz" in text
        assert "\x1b]" not in text and "\x9b" not in text and "2J\r\nDone" not in text
