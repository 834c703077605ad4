"""Runs the commands in a page of the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.command import QCC, ROOT

DOCS = ROOT / "docs"


def convert_to_regex(documented_output: str) -> str:
    """`...` matches any text within a line, or any number of lines if it is a whole line."""
    return "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in documented_output.splitlines()
    )


def run_documented_commands(page: Path, directory: Path) -> None:
    """Writes each `qrule` block to `directory`, and checks the output of each `console` command."""
    path = os.pathsep.join([str(QCC.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "QCC_CHECKOUT": str(ROOT)}
    blocks = re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)
    assert {kind for kind, _ in blocks} == {"qrule", "console"}
    for kind, text in blocks:
        if kind == "qrule":
            (directory / text.split()[1]).write_text(text)
            continue
        for command, documented_output in re.findall(
            r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE
        ):
            process = subprocess.run(
                command,
                shell=True,
                cwd=directory,
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            assert process.returncode == 0, f"{command}\n{process.stdout}"
            assert re.fullmatch(convert_to_regex(documented_output), process.stdout), (
                f"{command}\n{process.stdout}"
            )
