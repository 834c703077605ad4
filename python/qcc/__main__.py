"""The `qcc` command: runs the executable with the libraries of this Python environment."""

import os
import signal
import sys

from qcc._program import build_environment, get_executable_path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and execve would keep that
    environment = build_environment()
    environment.pop("QCC_PROGRAM", None)  # it may name this command, which would run itself forever
    os.execve(get_executable_path(), ["qcc", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
