"""Prints docs/operators.md.

python tools/operator_table.py build/qcc rules
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

INTRODUCTION = """\
# Operators by mode

Generated from the standard rules by `./dev format`. A cell names the `quantize` rules that may take
the operator, in the order in which they are tried; `qcc explain` says which one did. A rule in
italics takes its node only where that saves conversions. Any other operator stays as it is.
`auto` mode has the rules of `qdq`, except that matrix products take those of `dynamic`.
"""


def format_cell(rules: list[dict[str, Any]], directory: Path) -> str:
    def format_link(rule: dict[str, Any]) -> str:
        text = f"[{rule['name']}](../rules/{Path(rule['file']).relative_to(directory)})"
        return f"*{text}*" if rule["follows"] else text

    return ", ".join(map(format_link, rules))


def main(program: str, directory: Path) -> None:
    command = [program, "check", str(directory), "--options", "--json"]
    declared = json.loads(subprocess.check_output(command))
    modes = [mode["name"] for mode in declared["modes"] if "base" not in mode]
    modes.remove("transform")
    rules = [rule for rule in declared["rules"] if rule["stage"] == "quantize"]

    print(INTRODUCTION)
    print("| Operator |", " | ".join(f"`{mode}`" for mode in modes), "|")
    print("|---" * (len(modes) + 1) + "|")
    for op in sorted({op for rule in rules for op in rule["operators"]}):
        operator_rules = [rule for rule in rules if op in rule["operators"]]
        cells = [
            format_cell([r for r in operator_rules if mode in r.get("for", modes)], directory)
            for mode in modes
        ]
        print(f"| {op} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
