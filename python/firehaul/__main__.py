"""The `firehaul` command."""

import signal
import sys

from firehaul import _native


def main() -> None:
    """Runs the command, and exits with its status."""
    # The command catches Ctrl-C itself where it can stop in good order, and dies of it elsewhere.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(["firehaul", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
