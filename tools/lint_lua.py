"""Runs luacheck over the .lua files and the `lua { }` blocks of the .qrule files under some paths.

    python tools/lint_lua.py rules examples

The files are checked together, since they share their globals.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / ".luacheckrc"


def extract_lua(rules: str) -> str:
    """Blanks everything but the Lua blocks, preserving line numbers and each block's scope."""
    lines, inside = [], False
    for line in rules.splitlines():
        if inside:
            inside = not line.startswith("}")
            lines.append(line if inside else "end")
        elif opening := re.match(r"lua\s*\{", line):
            inside = True
            lines.append(("do".ljust(opening.end()) + line[opening.end() :]).rstrip())
        else:
            lines.append("")
    return "\n".join(lines) + "\n"


def main(roots: list[Path]) -> int:
    candidates = (path for root in roots for path in (root, *root.rglob("*")))
    files = sorted(path for path in candidates if path.suffix in (".lua", ".qrule"))
    if not files:
        sys.exit("lint_lua: found no .lua or .qrule file")
    with tempfile.TemporaryDirectory() as directory:
        copies = {f"{directory}/{index}.lua": file for index, file in enumerate(files)}
        for copy, file in copies.items():
            text = file.read_text()
            Path(copy).write_text(extract_lua(text) if file.suffix == ".qrule" else text)
        command = ["luacheck", "--config", str(CONFIG), "--formatter", "plain", "--codes", *copies]
        process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    for line in process.stdout.splitlines():
        copy, _, finding = line.partition(":")
        print(f"{copies.get(copy, copy)}:{finding}")
    return process.returncode


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
