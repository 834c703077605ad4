"""`qcc transform`: its summary, `--shape`, `--inputs`, `--outputs` and `--verify`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import ROOT, run_qcc
from support.inference import create_session, run_model
from support.inspection import count_operators
from support.transforming import (
    assert_same_outputs,
    draw_float_inputs,
    get_input_names,
    get_output_names,
    get_transform_error,
    save_text_model,
    transform_model,
)

GRAPH = """g (float[n, 4] x, float[n, 4] u) => (float[n, 4] y, int64[2] size)
    <float[4] w = {1, 2, 3, 4}, float[4] unused = {0, 0, 0, 0}> {
    copy = Identity(x)
    a = Sin(copy)
    duplicate = Sin(copy)
    dead = Cos(a)
    b = Mul(a, w)
    c = Sub(b, duplicate)
    y = Add(c, u)
    sizes = Shape(c)
    size = Abs(sizes)
}"""


@pytest.fixture
def model(tmp_path: Path) -> Path:
    return save_text_model(tmp_path, GRAPH)


def test_summary_counts_nodes_before_and_after(model: Path) -> None:
    summary = json.loads(run_qcc("transform", model, "--json").stdout)
    result = model.with_name("model.transform.onnx")
    assert (summary["nodes_before"], summary["nodes_after"]) == (9, 6)
    assert count_operators(result) == dict.fromkeys(["Sin", "Mul", "Sub", "Add", "Shape", "Abs"], 1)
    assert_same_outputs(model, result)


def test_without_rules_a_model_comes_out_as_it_went_in(model: Path, tmp_path: Path) -> None:
    (tmp_path / "empty.qrule").touch()
    for source in (model, ROOT / "examples/digits.onnx"):
        run_qcc("transform", "-r", "empty.qrule", source, "-o", "out.onnx", cwd=tmp_path)
        expected, actual = onnx.load(source), onnx.load(tmp_path / "out.onnx")
        assert actual.graph == expected.graph
        assert actual.opset_import == expected.opset_import


def test_shape_fixes_inputs_and_folds_what_depends_on_them(model: Path) -> None:
    result = transform_model(model, "--shape", "x=3x4", "--shape", "u=3x4")
    session = create_session(result)
    shapes = [declared.shape for declared in session.get_inputs() + session.get_outputs()]
    assert shapes == [[3, 4], [3, 4], [3, 4], [2]]
    assert count_operators(result)["Shape"] == 0
    assert_same_outputs(model, result)


def test_outputs_cuts_the_end_and_drops_unused_inputs(model: Path) -> None:
    result = transform_model(model, "--outputs", "b,a")
    assert (get_input_names(result), get_output_names(result)) == (["x"], ["b", "a"])
    x = draw_float_inputs(model)["x"]
    b, a = run_model(result, [{"x": x}])[0]
    np.testing.assert_allclose([b, a], [np.sin(x) * [1, 2, 3, 4], np.sin(x)], rtol=1e-5)


def test_two_halves_compute_the_whole(model: Path, tmp_path: Path) -> None:
    first_half = transform_model(model, "--outputs", "c").rename(tmp_path / "first.onnx")
    second_half = transform_model(model, "--inputs", "c")
    assert sorted(get_input_names(second_half)) == ["c", "u"]
    sample = draw_float_inputs(model)
    c = run_model(first_half, [{"x": sample["x"]}])[0][0]
    actual = run_model(second_half, [{"c": c, "u": sample["u"]}])[0]
    for actual_array, expected_array in zip(actual, run_model(model, [sample])[0], strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-5)


def test_weight_becomes_an_input(model: Path) -> None:
    result = transform_model(model, "--inputs", "w", "--outputs", "b")
    x, w = np.ones((1, 4), np.float32), np.full(4, 5, np.float32)
    np.testing.assert_allclose(run_model(result, [{"x": x, "w": w}])[0][0], np.sin(x) * 5, 1e-5)


def test_shape_applies_to_a_new_input(model: Path) -> None:
    result = transform_model(model, "--inputs", "c", "--outputs", "size", "--shape", "c=7x4")
    assert count_operators(result)["Shape"] == 0
    assert run_model(result, [draw_float_inputs(result)])[0][0].tolist() == [7, 4]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--outputs", "duplicat"], "has no tensor 'duplicat'; did you mean `duplicate`?"),
        (["--inputs", "c", "--outputs", "b"], "no output depends on 'c'"),
        (["--shape", "x=3x5"], "--shape"),
        (["--shape", "missing=3x4"], "missing"),
    ],
)
def test_invalid_flag_is_a_usage_error(model: Path, flags: list[str], message: str) -> None:
    assert message in get_transform_error(model, *flags, status=2)


CORRECT_RULE = "prepare correct { match y = Sub(a, b) rewrite y = Sum(a, Neg(b)) }\n"


def test_verify_accepts_a_correct_rule(model: Path) -> None:
    result = transform_model(model, "--verify", rules=CORRECT_RULE)
    assert count_operators(result)["Sub"] == 0
    assert_same_outputs(model, result)


@pytest.mark.parametrize(
    "wrong_rule",
    [
        "match y = Sin(x) rewrite y = Tanh(x)",
        "match y = Add(a, b) rewrite y = Max(a, b)",
        "match y = Mul(a, b) rewrite y = Div(Max(a, b), 0)",
    ],
)
def test_verify_names_the_wrong_rule(model: Path, wrong_rule: str) -> None:
    error = get_transform_error(
        model, "--verify", rules=f"{CORRECT_RULE}prepare wrong {{ {wrong_rule} }}"
    )
    assert "own.qrule:3:" in error and "rule `wrong` changes the result" in error


def test_verify_works_on_a_cut_model(model: Path) -> None:
    transform_model(model, "--verify", "--inputs", "b", "--outputs", "c", rules=CORRECT_RULE)
