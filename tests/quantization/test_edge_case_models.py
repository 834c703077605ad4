"""Every edge-case model gives a valid, accurate model with integer weights, in every mode."""

import onnx
import pytest

from support.command import quantize_model, save_model, save_samples
from support.edge_case_models import CASES
from support.graph_builder import draw_samples
from support.inference import measure_accuracy
from support.inspection import load_constants

MIN_SQNR = 25


def is_weight(tensor, mode):
    """Dynamic mode may leave small Conv kernels in float, but no matrix."""
    if mode == "dynamic":
        return tensor.ndim in (2, 3) and tensor.size >= 1024
    return sum(size > 1 for size in tensor.shape) >= 2 and tensor.size >= 128


def get_interface(path):
    graph = onnx.load(path).graph
    initializer_names = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in initializer_names]
    return [(value.name, value.type) for value in (*inputs, *graph.output)]


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "qoperator"])
@pytest.mark.parametrize("name", CASES)
def test_model_is_accurate_and_has_integer_weights(name, mode, tmp_path):
    model, feed = CASES[name]()
    original = save_model(model, tmp_path / "float.onnx")
    flags = ["--mode", mode]
    if mode != "dynamic":
        flags += ["--calib", save_samples(draw_samples(feed, 64), tmp_path / "calib")]
    quantized = quantize_model(original, *flags)

    assert get_interface(quantized) == get_interface(original)
    assert measure_accuracy(original, quantized, draw_samples(feed, 16, seed=1)) >= MIN_SQNR
    floats = {
        key: value for key, value in load_constants(quantized).items() if value.dtype.kind == "f"
    }
    assert [key for key, value in floats.items() if is_weight(value, mode)] == []
