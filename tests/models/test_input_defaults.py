"""Graph inputs with an initializer: default values stay overridable, and listed weights do not."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from support.command import quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import Array, Graph, create_gaussian_feed, draw_gaussian, draw_samples
from support.inference import measure_accuracy
from support.inspection import count_operators

WIDTH = 64
ROWS = (8, WIDTH)
RNG = np.random.default_rng(1)

# For each: the operator that reads the input, its default value, and the value that overrides it.
DEFAULTS: dict[str, tuple[str, Array, Array]] = {
    "scalar": ("Div", np.array(1, np.float32), np.array(0.5, np.float32)),
    "vector": ("Mul", draw_gaussian(RNG, [WIDTH]), draw_gaussian(RNG, [WIDTH])),
    "zero_offset": ("Add", np.zeros(WIDTH, np.float32), draw_gaussian(RNG, [WIDTH])),
    "mask": ("Mul", np.tril(np.ones(ROWS, np.float32)), np.ones(ROWS, np.float32)),
    "zero_state": (
        "MatMul",
        np.zeros((WIDTH, WIDTH), np.float32),
        draw_gaussian(RNG, [WIDTH, WIDTH]),
    ),
    "identity": ("MatMul", np.eye(WIDTH, dtype=np.float32), draw_gaussian(RNG, [WIDTH, WIDTH])),
}


def list_initializers(g: Graph, *names: str) -> None:
    """Lists the named initializers as inputs; by default all of them."""
    for tensor in g.initializers:
        if not names or tensor.name in names:
            g.input(tensor.name, tensor.dims, tensor.data_type)


def get_input_names(path: Path) -> list[str]:
    return [value.name for value in onnx.load(path).graph.input]


def build_two_layers(op_type: str, default: Array) -> Graph:
    g = Graph()
    hidden = g.op("MatMul", g.input("x", ROWS), g.matrix(WIDTH, WIDTH))
    hidden = g.op(op_type, hidden, g.const(default, name="extra"))
    g.output(g.linear(hidden, WIDTH, WIDTH, out="y"), ROWS)
    return g


def build_convolutional_network() -> Graph:
    g = Graph()
    x = g.op(
        "Conv", g.input("x", (1, 16, 6, 6)), g.const(g.random(32, 16, 3, 3)), g.const([0] * 32)
    )
    statistics = [g.const(g.random(32) + offset) for offset in (1, 0, 0, 2)]
    x = g.op("Reshape", g.op("BatchNormalization", x, *statistics), g.ints([1, 512]))
    x = g.op("MatMul", x, g.op("Transpose", g.matrix(WIDTH, 512)))
    g.output(g.op("Add", x, g.const(g.random(WIDTH)), out="y"), (1, WIDTH))
    return g


@pytest.mark.parametrize("lists_weights", [False, True])
@pytest.mark.parametrize("kind", DEFAULTS)
def test_default_value_stays_overridable(tmp_path: Path, kind: str, lists_weights: bool) -> None:
    op_type, default, override = DEFAULTS[kind]
    g = build_two_layers(op_type, default)
    list_initializers(g, *([] if lists_weights else ["extra"]))
    original = save_model(g.build_model(), tmp_path / "model.onnx")
    samples = draw_samples(create_gaussian_feed(ROWS), 2)
    overriding = [sample | {"extra": override} for sample in samples]
    for mode in "dynamic", "fp16":
        result = quantize_model(original, "--mode", mode)
        assert get_input_names(result) == ["x", "extra"]
        assert measure_accuracy(original, result, samples) > 25
        assert measure_accuracy(original, result, overriding) > 25
    result = quantize_model(original, "-D", "activation_scales=tensor")
    assert count_operators(result)["MatMulInteger"] == 2


@pytest.mark.parametrize("ir_version", [3, 8])
def test_listed_weights_are_quantized_like_unlisted_ones(tmp_path: Path, ir_version: int) -> None:
    g = build_convolutional_network()
    expected = quantize_model(save_model(g.build_model(), tmp_path / "plain.onnx"), name="expected")
    list_initializers(g)
    actual = quantize_model(
        save_model(g.build_model(ir_version=ir_version), tmp_path / "listed.onnx")
    )
    assert get_input_names(actual) == ["x"]
    assert count_operators(actual) == count_operators(expected)
    assert "BatchNormalization" not in count_operators(actual)


def test_removed_inputs_are_reported_and_can_be_kept(tmp_path: Path) -> None:
    g = build_two_layers(*DEFAULTS["scalar"][:2])
    list_initializers(g)
    original = save_model(g.build_model(), tmp_path / "model.onnx")
    assert "inputs 'const_0', 'const_2', 'const_3' became constant" in run_qcc(original).stderr
    result = quantize_model(
        original, "-D", "overridable_inputs=const_0", "-D", "constant_inputs=extra"
    )
    assert get_input_names(result) == ["x", "const_0"]
    assert "matches no input" in run_qcc(original, "-D", "constant_inputs=x", status=2).stderr


def test_one_listed_matrix_among_unlisted_weights_stays_overridable(tmp_path: Path) -> None:
    g = build_two_layers("MatMul", draw_gaussian(RNG, [WIDTH, WIDTH]))
    list_initializers(g, "extra")
    original = save_model(g.build_model(), tmp_path / "model.onnx")
    assert get_input_names(quantize_model(original)) == ["x", "extra"]
    assert "overridable input 'extra' cannot be quantized" in run_qcc(original).stderr


def test_state_keeps_its_symbolic_shape(tmp_path: Path) -> None:
    g = Graph()
    state = g.input(g.const(g.random(1, WIDTH), name="state"), ("batch", WIDTH))
    weight = g.input(g.matrix(WIDTH, WIDTH), (WIDTH, WIDTH))
    g.output(g.op("MatMul", state, weight, out="y"), ("batch", WIDTH))
    g.output(g.op("Shape", state, out="shape"), (2,), onnx.TensorProto.INT64)
    original = save_model(g.build_model(), tmp_path / "model.onnx")
    result = quantize_model(original)
    expected_input = helper.make_tensor_value_info(
        "state", onnx.TensorProto.FLOAT, ("batch", WIDTH)
    )
    assert list(onnx.load(result).graph.input) == [expected_input]
    assert measure_accuracy(original, result, [{"state": draw_gaussian(RNG, ROWS)}]) > 25
    assert (
        "default value has a different"
        in run_qcc(original, "--shape", "state=2x64", status=2).stderr
    )


def test_samples_override_the_default_in_calibration_and_comparison(tmp_path: Path) -> None:
    op_type, default, override = DEFAULTS["zero_state"]
    g = build_two_layers(op_type, default)
    list_initializers(g)
    original = save_model(g.build_model(), tmp_path / "model.onnx")
    samples = [
        sample | {"extra": override} for sample in draw_samples(create_gaussian_feed(ROWS), 8)
    ]
    directory = save_samples(samples, tmp_path / "samples")
    result = quantize_model(original, "--calib", directory)
    assert get_input_names(result) == ["x", "extra"]
    assert measure_accuracy(original, result, samples) > 20
    report = run_qcc("compare", original, result, "--eval", directory, "--min-sqnr", 20, "--json")
    assert json.loads(report.stdout)["status"] == 0


def test_input_is_not_quantized_on_its_default_value_alone(tmp_path: Path) -> None:
    g = Graph()
    state = g.input(g.const(np.zeros(ROWS), name="state"), ROWS)
    terms = [g.op("MatMul", x, g.matrix(WIDTH, WIDTH)) for x in (g.input("x", ROWS), state)]
    g.output(g.op("Sub", *terms, out="y"), ROWS)
    original = save_model(g.build_model(), tmp_path / "model.onnx")
    samples = draw_samples(create_gaussian_feed(ROWS), 8)
    defaults = [sample | {"state": np.zeros(ROWS, np.float32)} for sample in samples]
    result = quantize_model(original, "--calib", save_samples(defaults, tmp_path / "samples"))
    overriding = [sample | {"state": draw_gaussian(RNG, ROWS)} for sample in samples]
    assert measure_accuracy(original, result, overriding) > 20


def test_fully_listed_model_is_converted_like_the_unlisted_one(tmp_path: Path) -> None:
    g = Graph()
    hidden = g.linear(g.input("x", ROWS), WIDTH, WIDTH)
    centered = g.op("Sub", hidden, g.op("ReduceMean", hidden, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centered, g.const(2)), axes=[-1])
    unit = g.op("Div", centered, g.op("Sqrt", g.op("Add", variance, g.const(1e-5))))
    scaled = g.op("Mul", unit, g.const(g.random(WIDTH)))
    hidden = g.op("Add", scaled, g.const(g.random(WIDTH)))
    names = [tensor.name for tensor in g.initializers]
    state = g.input(g.const(np.zeros((1, WIDTH)), name="state"), ("batch", WIDTH))
    g.output(g.op("Add", hidden, state, out="y"), ROWS)
    expected = quantize_model(
        save_model(g.build_model(), tmp_path / "plain.onnx"), "--mode", "fp16", name="expected"
    )
    list_initializers(g, *names)
    actual = quantize_model(save_model(g.build_model(), tmp_path / "listed.onnx"), "--mode", "fp16")
    assert get_input_names(actual) == ["x", "state"]
    assert count_operators(actual) == count_operators(expected)
    assert count_operators(actual)["LayerNormalization"] == 1


@pytest.mark.parametrize("is_supplied", [False, True])
def test_unsupplied_default_is_reported(tmp_path: Path, is_supplied: bool) -> None:
    op_type, default, override = DEFAULTS["scalar"]
    g = build_two_layers(op_type, default)
    list_initializers(g, "extra")
    samples = draw_samples(create_gaussian_feed(ROWS), 4)
    if is_supplied:
        samples[-1]["extra"] = override
    directory = save_samples(samples, tmp_path / "samples")
    messages = run_qcc(
        save_model(g.build_model(), tmp_path / "model.onnx"), "--calib", directory
    ).stderr
    assert messages.count("no sample supplies the overridable input") == (not is_supplied)
