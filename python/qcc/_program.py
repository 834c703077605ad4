"""Runs the executable in a child process, which isolates its memory use and its crashes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from qcc._errors import ERRORS, CrashError
from qcc._flags import File
from qcc._metric import RequestHandlers
from qcc._progress import Progress, ProgressCallback

# For each environment variable that qcc reads: a Python package, and its library.
LIBRARIES = {
    "QCC_ONNXRUNTIME": ("onnxruntime", "capi/libonnxruntime.so*"),
}
PROGRESS_PREFIX = "qcc: progress: "


def get_executable_path() -> str:
    return os.environ.get("QCC_PROGRAM") or str(Path(__file__).with_name("bin") / "qcc")


def build_environment() -> dict[str, str]:
    """Returns `os.environ`, with unset LIBRARIES variables pointing to the installed wheels."""
    variables = dict(os.environ)
    variables["QCC_PYTHON"] = variables.get("QCC_PYTHON") or sys.executable
    for variable, (package, pattern) in LIBRARIES.items():
        if not variables.get(variable) and (spec := find_spec(package)) and spec.origin:
            for library in Path(spec.origin).parent.glob(pattern):
                variables[variable] = str(library)
    return variables


def read_messages(
    lines: Iterable[str], on_progress: ProgressCallback, handlers: RequestHandlers
) -> str:
    """Handles progress lines and requests as they arrive, and returns the other lines."""
    messages = []
    for line in lines:
        if line.startswith(PROGRESS_PREFIX):
            on_progress(Progress(**json.loads(line.removeprefix(PROGRESS_PREFIX))))
        elif line in handlers:
            handlers[line]()
        else:
            messages.append(line)
    return "".join(messages)


def run_executable(
    arguments: Sequence[File],
    on_progress: ProgressCallback,
    handlers: RequestHandlers | None = None,
) -> tuple[str, str]:
    """Returns stdout and stderr, also after an error that the executable reported on stdout."""
    with (
        tempfile.TemporaryFile() as stdout,
        subprocess.Popen(
            [get_executable_path(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=build_environment(),
            encoding="utf-8",
            errors="replace",
        ) as child,
    ):
        try:
            messages = read_messages(child.stderr or (), on_progress, handlers or {})
            status = child.wait()
        except BaseException:
            # Unlike SIGKILL, SIGTERM lets qcc finish renaming its output files.
            child.terminate()
            child.communicate()
            raise
        stdout.seek(0)
        output = stdout.read().decode(errors="replace")

    if status and not (status in ERRORS and output):
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise CrashError(f"qcc ended early: {cause}\n{messages}".strip())
    return output, messages
