"""Dynamic quantization with a scale for each token."""

import numpy as np
import onnx
import pytest

from support.command import quantize_model, save_model
from support.graph_builder import FLOAT, FLOAT16, INT64, Graph, draw_gaussian
from support.inference import compute_sqnr, measure_accuracy, run_model
from support.inspection import count_operators, load_constants

WIDTH = 32
TOKEN_SCALES = ("-D", "activation_scales=token")


def quantize_layer(directory, *flags, rank=2, opset=17, dtype=np.float32, layer="MatMul"):
    """Returns the paths of a layer with dynamic leading axes, and of its quantized form."""
    g = Graph()
    element_type = FLOAT16 if dtype == np.float16 else FLOAT
    shape = [*(f"size_{axis}" for axis in range(rank - 1)), WIDTH]
    x, weight = g.input("x", shape, element_type), g.const(g.random(WIDTH, WIDTH), dtype)
    g.output(g.op(layer, x, weight), shape, element_type)
    original = save_model(g.build_model(opset), directory / "float.onnx")
    quantized = quantize_model(original, *TOKEN_SCALES, *flags)
    assert count_operators(quantized)["QuantizeLinear"] == 1
    return original, quantized


def assert_each_token_is_accurate(original, quantized, shape=(4, WIDTH), dtype=np.float32):
    """The magnitudes of the tokens span a factor of 1,000."""
    tokens = draw_gaussian(np.random.default_rng(0), shape).reshape(-1, WIDTH)
    x = (tokens * np.geomspace(0.1, 100, len(tokens))[:, None]).reshape(shape).astype(dtype)
    [[expected]] = run_model(original, [{"x": x}])
    for optimize in (True, False):
        [[actual]] = run_model(quantized, [{"x": x}], optimize)
        assert actual.shape == expected.shape
        rows = zip(expected.reshape(-1, WIDTH), actual.reshape(-1, WIDTH), strict=True)
        assert min(compute_sqnr(*pair) for pair in rows) > 30


@pytest.mark.parametrize("opset", [11, 13, 14, 18])
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_opsets_and_ranks(opset, rank, tmp_path):
    models = quantize_layer(tmp_path, rank=rank, opset=opset)
    assert_each_token_is_accurate(*models, shape=(2, 3, 4, WIDTH)[-rank:])


@pytest.mark.parametrize("layer", ["MatMul", "Gemm"])
@pytest.mark.parametrize("flags", [("--weight-type", "u8"), ("--per-tensor",)], ids=" ".join)
def test_weight_formats(flags, layer, tmp_path):
    assert_each_token_is_accurate(*quantize_layer(tmp_path, *flags, layer=layer))


@pytest.mark.parametrize("layer", ["MatMul", "Gemm"])
def test_f16_model(layer, tmp_path):
    models = quantize_layer(tmp_path, dtype=np.float16, layer=layer)
    assert_each_token_is_accurate(*models, dtype=np.float16)


def test_target_without_extension_operators(tmp_path):
    rules = tmp_path / "own.qrule"
    rules.write_text(
        'target standard "no extensions" { set domains = [] set pairs_saturate = true }'
    )
    original, quantized = quantize_layer(tmp_path, "-r", rules, "--target", "standard")
    assert {node.domain for node in onnx.load(quantized).graph.node} == {""}
    assert_each_token_is_accurate(original, quantized)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("shape", [(0, 3, WIDTH), (2, 0, WIDTH), (2, 3, WIDTH)], ids=str)
def test_empty_and_zero_inputs(shape, opset, tmp_path):
    _, quantized = quantize_layer(tmp_path, rank=3, opset=opset)
    zeros = np.zeros(shape, np.float32)
    [[actual]] = run_model(quantized, [{"x": zeros}])
    np.testing.assert_array_equal(actual, zeros, strict=True)


@pytest.mark.parametrize("largest_scale", [1, 30])
def test_tied_head_is_stored_once(largest_scale, tmp_path):
    g = Graph()
    table = g.const(g.random(256, WIDTH))
    rows = g.op("Gather", table, g.input("ids", (8,), INT64))
    hidden = g.op("LayerNormalization", rows, g.const([largest_scale] + [1] * (WIDTH - 1)))
    g.output(g.op("MatMul", hidden, g.op("Transpose", table)), (8, 256))
    original = save_model(g.build_model(), tmp_path / "float.onnx")
    quantized = quantize_model(original, *TOKEN_SCALES)
    constants = load_constants(quantized).values()
    assert [array.itemsize for array in constants if array.size == 256 * WIDTH] == [1]
    assert measure_accuracy(original, quantized, [{"ids": np.arange(8)}]) > 30


def test_tokens_are_dequantized_for_an_operator_without_an_integer_kernel(tmp_path):
    rules = tmp_path / "own.qrule"
    rules.write_text("quantize q { match y = Neg(x) rewrite y = Neg(annotate_tokens(x)) }")
    g = Graph()
    g.output(g.op("Neg", g.input("x", (4, WIDTH))), (4, WIDTH))
    original = save_model(g.build_model(), tmp_path / "float.onnx")
    quantized = quantize_model(original, "-r", rules)
    assert count_operators(quantized)["QuantizeLinear"] == 1
    assert_each_token_is_accurate(original, quantized)
