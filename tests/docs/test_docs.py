"""The docs match the product: the tutorial's commands run, and the references are complete."""

import json
import re
import subprocess
import sys
from pathlib import Path

from support.command import QCC, ROOT, RULES, run_qcc
from support.documentation import DOCS, run_documented_commands


def test_tutorial_runs_as_written(tmp_path: Path) -> None:
    run_documented_commands(DOCS / "tutorial.md", tmp_path)


def test_reference_lists_every_builtin() -> None:
    tables = "".join(path.read_text() for path in ROOT.glob("runtime/engine/builtins/builtins_*.c"))
    builtins = set(re.findall(r'^    \{"(\w+)",\s+run_', tables, re.MULTILINE))
    listed = set(re.findall(r"`(\w+)[(` ]", (DOCS / "language.md").read_text()))
    assert len(builtins) > 50
    assert builtins - listed == set()


def test_table_of_operators_is_current() -> None:
    command = [sys.executable, ROOT / "tools/operator_table.py", QCC, RULES]
    table = subprocess.check_output(command, text=True)
    assert (DOCS / "operators.md").read_text() == table, "`./dev format` regenerates it"


def test_editor_grammar_lists_every_keyword() -> None:
    grammar = json.loads((ROOT / "editors/qrule.tmLanguage.json").read_text())
    patterns = [rule["match"] for rule in grammar["repository"]["keywords"]["patterns"]]
    keywords = re.findall(r'\{"(\w+)", TOKEN_', (ROOT / "grammar/scanner.l").read_text())
    keywords += re.findall(r'\[STAGE_\w+\] = "(\w+)"', (ROOT / "runtime/engine/ast.c").read_text())
    assert len(keywords) > 40
    assert [
        keyword for keyword in keywords if not any(re.match(p, f"{keyword} x") for p in patterns)
    ] == []


def test_documented_options_exist_and_are_tested():
    page = (ROOT / "docs/reference-options.md").read_text()
    usage = run_qcc("--help").stdout + run_qcc("calibrate", "--help").stdout
    options = run_qcc("check", RULES, "--options", "--json").stdout
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    for flag in set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", page)):
        assert flag in usage and flag in tests
    for option in set(re.findall(r"-D (\w+)", page)):
        assert json.dumps(option) in options and option in tests
