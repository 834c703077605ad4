"""With equivalent settings, dynamic MatMul weights equal those of ONNX Runtime's quantizer."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from support.command import quantize_model, save_model
from support.graph_builder import build_matmul_model, draw_gaussian
from support.inspection import load_constants


def create_weight_with_zero_column(rng):
    weight = draw_gaussian(rng, (96, 64))
    weight[:, 5] = 0
    return weight


def create_weight_on_ties(rng):
    """The scale is exactly 1, and all other values are halfway between two integers."""
    weight = rng.integers(-127, 127, (64, 64)) + 0.5
    weight[0] = 127
    return weight


def create_weight_near_ties(rng):
    """Multiplying by the scale's reciprocal would round some of these the other way."""
    return create_weight_on_ties(rng) * rng.uniform(0.001, 3, 64)


WEIGHTS = {
    "gaussian": lambda rng: draw_gaussian(rng, (256, 128)),
    "odd_sizes": lambda rng: draw_gaussian(rng, (131, 67)),
    "many_tiles": lambda rng: draw_gaussian(rng, (1100, 1030)),
    "positive": lambda rng: rng.uniform(1, 2, (64, 80)),
    "negative": lambda rng: rng.uniform(-2, -1, (64, 80)),
    "uneven_columns": lambda rng: draw_gaussian(rng, (64, 96)) * np.geomspace(1e-12, 1e12, 96),
    "heavy_tails": lambda rng: rng.standard_cauchy((128, 64)),
    "zero_column": create_weight_with_zero_column,
    "on_ties": create_weight_on_ties,
    "near_ties": create_weight_near_ties,
}


def load_weight_parameters(path):
    """Returns the quantized weight, scales and zero points of the only MatMulInteger."""
    constants, nodes = load_constants(path), onnx.load(path).graph.node
    (product,) = (node for node in nodes if node.op_type == "MatMulInteger")
    factors = (name for node in nodes if node.op_type == "Mul" for name in node.input)
    (scales,) = (constants[name].ravel() for name in factors if name in constants)
    quantized_values = constants[product.input[1]]
    zero_point_name = product.input[3] if len(product.input) > 3 else ""
    zero_points = (
        constants[zero_point_name].ravel()
        if zero_point_name
        else np.zeros((), quantized_values.dtype)
    )
    return quantized_values, scales.view(np.uint32), np.broadcast_to(zero_points, scales.shape)


@pytest.mark.parametrize("granularity", ["per-tensor", "per-channel"])
@pytest.mark.parametrize("name", WEIGHTS)
def test_matmul_weights_are_bit_identical(name, granularity, tmp_path):
    original = save_model(
        build_matmul_model(WEIGHTS[name](np.random.default_rng(0))), tmp_path / "float.onnx"
    )
    qcc_output = quantize_model(original, "--plain", "--target", "cpu-vnni", f"--{granularity}")
    reference_output = tmp_path / "reference.onnx"
    quantize_dynamic(original, reference_output, per_channel=granularity == "per-channel")

    for actual, expected in zip(
        load_weight_parameters(qcc_output), load_weight_parameters(reference_output), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)
