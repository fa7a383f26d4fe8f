"""The library's Firestore reads, whose tests are in Rust and need the emulator."""

import subprocess
from pathlib import Path


def test_reads_lose_and_repeat_nothing_when_streams_are_cut(emulators):
    command = ["cargo", "test", "--locked", "-p", "firehaul", "--test", "emulator"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=1800)
