"""The `interface` stage, tables and `adjust_scale`."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import ROOT, quantize_model, run_qcc
from support.inference import run_model
from support.transforming import (
    draw_float_inputs,
    get_input_names,
    get_output_names,
    get_transform_error,
    save_rules,
    save_text_model,
    transform_model,
)


@pytest.fixture
def model(tmp_path: Path) -> Path:
    return save_text_model(
        tmp_path,
        """g (float[n, 2] a, float[n, 2] b, float[n, 2] c) => (float[n, 2] y, float[n, 2] z) {
            hidden = Sub(a, b) y = Mul(hidden, c) z = Sin(y)
        }""",
    )


def format_renaming(op: str, old_name: str, new_name: str) -> str:
    node = "Input()" if op == "Input" else "Output(x)"
    return f"""interface rename_{old_name} {{
      match y = {node} {{ name: "{old_name}" }} rewrite y = {node} {{ name: "{new_name}" }}
    }}\n"""


def test_renaming_keeps_the_order_and_the_types(model: Path) -> None:
    rules = format_renaming("Input", "b", "second") + format_renaming("Output", "y", "first")
    result = transform_model(model, rules=rules)
    assert get_input_names(result) == ["a", "second", "c"]
    assert get_output_names(result) == ["first", "z"]
    original_graph, result_graph = onnx.load(model).graph, onnx.load(result).graph
    assert result_graph.input[1].type == original_graph.input[1].type
    assert result_graph.output[0].type == original_graph.output[0].type
    sample = draw_float_inputs(model)
    renamed_sample = dict(zip(get_input_names(result), sample.values(), strict=True))
    np.testing.assert_array_equal(run_model(result, [renamed_sample]), run_model(model, [sample]))


def test_one_rule_renames_every_output_once(model: Path) -> None:
    rules = """interface prefix {
      match y = Output(x) { name } rewrite y = Output(x) { name: text("out_", name) } }"""
    assert get_output_names(transform_model(model, rules=rules)) == ["out_y", "out_z"]


def test_inner_tensor_and_input_become_outputs(model: Path) -> None:
    rules = """interface expose {
      match   y = Sub(a, b)
      let     difference = Sub(a, b)
      let     _ = [Output(difference) { name: "difference" }, Output(a) { name: "a_copy" }]
      rewrite y = difference
    }"""
    result = transform_model(model, rules=rules)
    sample = draw_float_inputs(model)
    outputs = dict(zip(get_output_names(result), run_model(result, [sample])[0], strict=True))
    assert list(outputs) == ["y", "z", "difference", "a_copy"]
    np.testing.assert_array_equal(outputs["difference"], sample["a"] - sample["b"])
    np.testing.assert_array_equal(outputs["a_copy"], sample["a"])


def test_input_is_replaced_by_a_constant(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path, "g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }"
    )
    rules = 'interface bind { match w = Input() { name: "w" } rewrite w = [2, 3] }'
    result = transform_model(model, rules=rules)
    assert run_model(result, [{"x": np.ones(2, np.float32)}])[0][0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (format_renaming("Input", "a", "b"), "'b', which is empty or already in use"),
        (format_renaming("Output", "y", "a"), "rule `rename_y` names a graph input or output 'a'"),
        (format_renaming("Output", "y", ""), "'', which is empty or already in use"),
        ("interface r { match y = Output(x) { ... } rewrite y = x }", "leave the model no output"),
        (
            'interface r { match y = Output(x) { name: "z" } rewrite y = Abs(x) }',
            "rule `r` replaces the output 'z' with the result of Abs; pass that to an Output node",
        ),
        (
            'prepare r { match y = Sin(_) rewrite y = graph_input("w", shaped(f32, [1, 2])) }',
            "only an `interface` rule can",
        ),
        (
            """prepare r { match y = Sin(x) let _ = Output(x) { name: "w" } rewrite y = Cos(x) }""",
            "only an `interface` rule can",
        ),
        (
            'interface r { match y = Sin(_) rewrite y = graph_input("w", f32) }',
            "`type` needs an element type and a shape",
        ),
    ],
    ids=range(8),
)
def test_invalid_interface_is_an_error(model: Path, rules: str, message: str) -> None:
    assert message in get_transform_error(model, rules=rules)


def test_interface_rules_run_before_quantization(tmp_path: Path) -> None:
    digits = tmp_path / "digits.onnx"
    digits.write_bytes((ROOT / "examples/digits.onnx").read_bytes())
    rules = save_rules(tmp_path, format_renaming("Input", get_input_names(digits)[0], "renamed"))
    assert get_input_names(quantize_model(digits, "-r", rules)) == ["renamed"]


def test_table_looks_up_keys_globs_and_indices(tmp_path: Path) -> None:
    (tmp_path / "data.json").write_text(
        '{"layer*": 1, "layer2": 2.5, "nested": {"sizes": [3, 4], "on": true}, "empty": null}'
    )
    rules = """table data = "data.json"
    example "lookups" for transform {
      input x: f32[2] graph y = Neg(x)
      expect data("layer1") == 1, data("layer2") == 2.5, data("other") == none
      expect data("nested", "sizes") == [3, 4], data("nested", "sizes", 1) == 4
      expect data("nested", "on"), data("empty") == none, data("nested", "sizes", 2) == none
      expect data("nested") == ["sizes", "on"], length(data) == 4
    }"""
    run_qcc("test", save_rules(tmp_path, rules))


@pytest.mark.parametrize(
    ("contents", "message"), [(None, "data.json"), ('{"a": }', "is not valid JSON")]
)
def test_unreadable_table_is_a_diagnostic(
    tmp_path: Path, contents: str | None, message: str
) -> None:
    if contents:
        (tmp_path / "data.json").write_text(contents)
    error = run_qcc("check", save_rules(tmp_path, 'table data = "data.json"'), status=1).stderr
    assert "own.qrule:2:14: error: " in error and message in error


@pytest.mark.parametrize(
    "body", ["scale * 0", "-scale", "scale / 0", "none", "fill([7, 7], 1) + sum_of(scale)"]
)
def test_invalid_adjusted_scale_is_an_error(tmp_path: Path, body: str) -> None:
    rules = save_rules(tmp_path, f"override def adjust_scale(scale) = {body}")
    process = run_qcc("-r", rules, ROOT / "examples/digits.onnx", "--dry-run", status=1)
    assert "`adjust_scale` must give a finite, positive number" in process.stderr
