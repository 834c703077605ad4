"""`qcc check`.

Each case in diagnostics.txt is checked after `use std`. Its lines that start with `>` are the
expected diagnostics.
"""

import json
from pathlib import Path

import pytest

from support.command import RULES, run_qcc

DIAGNOSTIC_CASES = Path(__file__).with_name("diagnostics.txt").read_text().split("\n\n")

RULES_WITH_MANY_ERRORS = """use std
def has_syntax_error(x) = rank(x) +* 1
prepare first {
  match   y = Relu(x
  rewrite y = x
}
mode odd "a mode with an error" {
  require 1 ==
  set plain = true
}
lua {
  function early( end
  function late() return true end
}
prepare second for odd {
  match   y = Abs(x)
disable first
prepare third for odd {
  match   y = Rleu(x)
  when    has_syntax_error(x) and late()
  rewrite y = x
}
"""


def get_diagnostics(directory: Path, **files: str) -> list[str]:
    for name, text in files.items():
        (directory / f"{name}.qrule").write_bytes(text.encode())
    path = f"{next(iter(files))}.qrule" if len(files) == 1 else "."
    process = run_qcc("check", "--json", path, status=None, cwd=directory)
    diagnostics = json.loads(process.stdout)["diagnostics"]
    assert process.returncode == any(item["severity"] == "error" for item in diagnostics)
    return ["{line}:{column}: {severity}: {message}".format(**item) for item in diagnostics]


def format_rule(head: str, pattern: str, result: str = "x") -> str:
    return f"use std\n{head} {{ match y = {pattern} rewrite y = {result} }}\n"


@pytest.mark.parametrize("case", DIAGNOSTIC_CASES, ids=range(len(DIAGNOSTIC_CASES)))
def test_invalid_rule_gives_the_expected_diagnostics(tmp_path: Path, case: str) -> None:
    text, *expected = case.rstrip().split("\n> ")
    assert expected
    assert get_diagnostics(tmp_path, a=f"use std\n{text}\n") == expected


def test_standard_rules_have_no_diagnostics() -> None:
    assert run_qcc("check", RULES).stderr.endswith(" rules, no errors, no warnings\n")
    assert run_qcc("check", RULES, "-q").stderr == ""


def test_error_recovery_reports_every_error_without_cascades(tmp_path: Path) -> None:
    assert [
        int(item.split(":")[0]) for item in get_diagnostics(tmp_path, a=RULES_WITH_MANY_ERRORS)
    ] == [2, 5, 9, 12, 17, 19]


def test_diagnostics_are_independent_of_crlf_bom_and_tabs(tmp_path: Path) -> None:
    expected = get_diagnostics(tmp_path, a=RULES_WITH_MANY_ERRORS)
    assert (
        get_diagnostics(
            tmp_path, a="\ufeff" + RULES_WITH_MANY_ERRORS.replace("\n", "\r\n").replace(" ", "\t")
        )
        == expected
    )


def test_diagnostic_shows_the_line(tmp_path: Path) -> None:
    (tmp_path / "a.qrule").write_text("use std\ndisable\tcnov\n")
    assert run_qcc("check", "a.qrule", status=1, cwd=tmp_path).stderr == (
        "a.qrule:2:9: error: there is no rule `cnov`; did you mean `conv`?\n"
        "    2 | disable\tcnov\n"
        "      |        \t^~~~\n"
        "qcc: error: the rules have 1 error\n"
    )


def test_overlapping_rules_in_one_rule_set_warn(tmp_path: Path) -> None:
    a, b = format_rule("prepare a", "Add(x, 0)"), format_rule("prepare b", "Add(1, x)")
    (warning,) = get_diagnostics(tmp_path, a=a, b=b)
    assert "`b` and `a` (./a.qrule:2) can match the same node" in warning


def test_option_set_twice_in_one_rule_set_warns(tmp_path: Path) -> None:
    (warning,) = get_diagnostics(
        tmp_path, a="use std set plain = true for qdq", b="set plain = false"
    )
    assert "`plain` is set twice" in warning


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (
            format_rule("prepare a for qdq", "Relu(x)"),
            format_rule("prepare b for dynamic", "Relu(x)"),
        ),
        (
            format_rule("prepare a until 12", "Relu(x)"),
            format_rule("prepare b since 13", "Relu(x)"),
        ),
        (format_rule("prepare a", "Relu(x: f16)"), format_rule("prepare b", "Relu(x: f32)")),
        (format_rule("prepare a", "Relu(Abs(x))"), format_rule("prepare b", "Relu(Neg(x))")),
        (format_rule("prepare a", "Sub(x, 0)"), format_rule("prepare b", "Sub(x, 1)")),
        (format_rule("prepare a", "Relu(x)"), format_rule("prepare b", "Relu(x: const)")),
        (
            format_rule("prepare a priority 1", "Elu(x)"),
            format_rule("prepare b", "Elu(x) { alpha: 2.0 }"),
        ),
        (format_rule("prepare a priority 1", "Add(x, x)"), format_rule("prepare b", "Add(x, _)")),
        (
            format_rule("quantize a priority 1", "MatMul(x, w)", "MatMul(act(x), weight(w))"),
            format_rule("quantize b", "MatMul(x, w)", "MatMul(x, weight(w))"),
        ),
    ],
    ids=range(9),
)
def test_unambiguous_rules_give_no_overlap_warning(tmp_path: Path, a: str, b: str) -> None:
    assert get_diagnostics(tmp_path, a=a, b=b) == []


def test_options_are_listed() -> None:
    listing = run_qcc("check", "--options").stdout
    assert all(part in listing for part in ("  qdq ", "  cpu-vnni ", "  plain: bool = false\n"))
    options = json.loads(run_qcc("check", "--options", "--json").stdout)["options"]
    assert {option["name"]: option["kind"] for option in options}["min_opset"] == "int"


def test_constraint_may_have_the_name_of_a_stage(tmp_path: Path) -> None:
    text = format_rule("def observe(x) = rank(x) == 2 prepare a", "Elu(x: f32 observe)")
    assert get_diagnostics(tmp_path, a=text) == []


@pytest.mark.parametrize(
    ("declaration", "kind"),
    [
        ('option min_sqnr: string = "90" "x"', "float"),
        ('option in_float: int = 1 "x"', "bool"),
        ('option max_opset: float = 12.5 "x"', "int"),
        ('option guard_steps: "a" | "b" = "a" "x"', "list"),
    ],
)
def test_option_that_the_engine_reads_has_a_fixed_kind(declaration, kind, tmp_path):
    (tmp_path / "own.qrule").write_text(declaration)
    assert f"its kind must be `{kind}`" in run_qcc("check", tmp_path, status=1).stderr


def test_list_that_the_engine_reads_holds_only_strings(tmp_path):
    (tmp_path / "own.qrule").write_text('use std\nset missing_operators = ["Erf", 3]')
    process = run_qcc("-r", tmp_path, RULES.parent / "examples/digits.onnx", "--dry-run", status=1)
    assert "`missing_operators` takes a list of strings, and 3 is not one" in process.stderr
