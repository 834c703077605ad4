"""A rule that depends on an unknown declines with a reason, and an invalid new node is an error."""

import subprocess
from pathlib import Path

import pytest

from support.command import run_qcc
from support.transforming import get_transform_error, save_rules, save_text_model


def run_example(
    directory: Path, rule: str, graph: str, mode: str
) -> subprocess.CompletedProcess[str]:
    """Runs an example that expects the rule `r` to fire, so a failure shows why it declined."""
    example = f"""example "e" for {mode} {{
      input a: f32[n, 4] input b: f32[1, 4] graph sine = Sin(Cos(a)) graph y = {graph} expect r
    }}"""
    return run_qcc("test", save_rules(directory, f"{rule}\n{example}"), status=1)


@pytest.mark.parametrize(
    ("clauses", "reason"),
    [
        ("when shape(a) == shape(b) rewrite y = a", "`shape(a) == shape(b)` depends on"),
        ("when shape(a) != shape(b) rewrite y = a", "`shape(a) != shape(b)` depends on"),
        ("when not (size(a) > 8) rewrite y = a", "`not (size(a) > 8)` depends on"),
        ("when 8 in shape(a) rewrite y = a", "`8 in shape(a)` depends on"),
        ("rewrite y = if size(a) > 8 then a else b", "its result depends on"),
        ("rewrite y = Elu(a) { alpha: number(b) }", "attribute `alpha` of Elu depends on"),
        ("rewrite y = Elu(a) { alpha: ceil(b) }", "attribute `alpha` of Elu depends on"),
        ("rewrite y = Transpose(a) { perm: shape(a) }", "perm of Transpose is not a compile-time"),
        ("rewrite y = Clip(a, abs_max_of(b))", "an input of a new node depends on"),
        ("rewrite y = Reshape(b, shape(a))", "of Reshape is unknown"),
    ],
)
def test_rewrite_that_depends_on_an_unknown_declines(
    tmp_path: Path, clauses: str, reason: str
) -> None:
    rule = f"prepare r {{ match y = Sub(a, b) {clauses} }}"
    process = run_example(tmp_path, rule, "Sub(a, b)", "transform")
    assert reason in process.stdout + process.stderr


def test_unknown_argument_of_an_annotation_declines(tmp_path: Path) -> None:
    rule = """quantize r { match y = MatMul(a, w)
      rewrite y = MatMul(dynamic(a), rounded(w, s8, axis: shape(a)[0])) }"""
    process = run_example(tmp_path, rule, "MatMul(Add(a, b), random(4, 4))", "dynamic")
    assert "`axis` of `rounded` depends on a size" in process.stdout + process.stderr


def test_unshared_inner_node_with_another_consumer_declines(tmp_path: Path) -> None:
    rule = "prepare r { match y = Add(Sin(shared Cos(a)), _) rewrite y = a }"
    process = run_example(tmp_path, rule, "Mul(Add(sine, b), sine)", "transform")
    assert "has a consumer outside it; `shared` allows that" in process.stdout + process.stderr


def test_known_facts_decide_conditions(tmp_path: Path) -> None:
    conditions = [
        "shape(x) == shape(y)",
        "shape(Concat(x, x) { axis: 0 })[0] == 2 * shape(x)[0]",
        "size(x) >= shape(x)[0]",
        "shape(x)[0] + 1 != shape(x)[0]",
        "shape(x) != [shape(x)[0], 5]",
        "not is_proven(size(x) > 8)",
        "size(x) > 8 or rank(x) == 2",
        "shape(x)[0] == none",
        "numbers(ceil(cast([1.5, -1.5], f32))) == [2, -1]",
        "floor(cast([1.5], f32)) == 1",
    ]
    clauses = " ".join(f"when {condition}" for condition in conditions)
    rules = f"""prepare r {{ match y = Neg(x) {clauses} rewrite y = Sub(0, x) }}
      example "fires" for transform {{ input x: f32[n, 4] graph y = Neg(x) expect r }}
      example "declines" for transform {{ input x: f32[4] graph y = Neg(x) expect not r }}"""
    run_qcc("test", save_rules(tmp_path, rules))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("Concat(x)", "this Concat is invalid: it needs the attribute `axis`"),
        ("Max(x, cast(1, s64))", "this Max is invalid: its input `parts` is s64, but must be f32"),
        ("Add(x, random(3))", "this Add is invalid: the sizes 4 and 3 do not broadcast"),
        ("Gemm(x, random(5, 4))", "this Gemm is invalid: "),
        ("MatMul(x, random(5, 4))", "this MatMul is invalid: "),
        ("Abs(Concat(x, random(4)) { axis: 0 })", "this Concat is invalid: "),
    ],
)
def test_invalid_new_node_is_an_error_at_its_line(
    tmp_path: Path, result: str, message: str
) -> None:
    model = save_text_model(tmp_path, "g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }")
    error = get_transform_error(
        model, rules=f"prepare r {{\n  match y = Relu(x)\n  rewrite y = {result}\n}}"
    )
    assert "own.qrule:4:" in error and message in error


def test_invalid_node_that_is_not_used_is_no_error(tmp_path: Path) -> None:
    model = save_text_model(tmp_path, "g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }")
    rules = "prepare r { match y = Relu(x) let _unused = Concat(x) rewrite y = Max(x, 0) }"
    run_qcc("transform", "-r", save_rules(tmp_path, rules), model, "--dry-run")
