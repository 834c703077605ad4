"""Runs the modules that need PyTorch and transformers, in a separate virtual environment."""

import functools
import os
import subprocess
import sys

from support.command import ROOT

ENVIRONMENT_DIRECTORY = ROOT / ".cache/export"


@functools.cache
def prepare_interpreter() -> str:
    """Returns $QCC_EXPORT_PYTHON, or else installs requirements/export.txt."""
    if interpreter := os.environ.get("QCC_EXPORT_PYTHON"):
        return interpreter
    pip = ENVIRONMENT_DIRECTORY / "bin/pip"
    if not pip.exists():
        print("bench: installing requirements/export.txt", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT_DIRECTORY], check=True)
    flags = ["-q", "--disable-pip-version-check", "-r", str(ROOT / "requirements/export.txt")]
    subprocess.run([str(pip), "install", *flags], check=True)
    return str(pip.with_name("python"))


def run_module(name: str, *arguments: object) -> str:
    """Returns the standard output of the module `name`."""
    command = [prepare_interpreter(), "-m", name, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    return subprocess.check_output(command, env=environment, text=True)
