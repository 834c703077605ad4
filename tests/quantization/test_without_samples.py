"""Without samples, qcc finds from a model's constants what int8 would break."""

import pytest

from support.command import quantize_model, save_model, save_samples
from support.graph_builder import draw_samples
from support.hazard_models import INTEGER_HAZARDS, build_long_reduction
from support.inference import measure_accuracy

# 4-bit weights alone limit a layer to about 20 dB.
MIN_SQNR = {"dynamic": 30, "weights": 15}
# Without samples, only dynamic mode smooths the output of a normalization.
CASES = [
    (name, mode)
    for name in INTEGER_HAZARDS
    for mode in MIN_SQNR
    if mode == "dynamic" or not name.startswith("outlier_channels")
]


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_hazard_does_not_break_the_model(name, mode, tmp_path):
    model, feed = INTEGER_HAZARDS[name]()
    original = save_model(model, tmp_path / "float.onnx")
    quantized = quantize_model(original, "--mode", mode)
    assert measure_accuracy(original, quantized, draw_samples(feed, 4)) >= MIN_SQNR[mode]
    if name.startswith(("outlier_channels", "large_padding")):
        assert quantized.stat().st_size < original.stat().st_size / 2


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "qoperator"])
@pytest.mark.parametrize("layer", ["MatMul", "Gemm", "Conv"])
def test_accumulator_does_not_overflow(layer, mode, tmp_path):
    model, feed = build_long_reduction(layer)
    original, samples = save_model(model, tmp_path / "float.onnx"), draw_samples(feed, 2)
    if mode == "dynamic":
        flags = ["-D", "conv_integer"]
    else:
        flags = ["--calib", save_samples(samples, tmp_path / "calib"), "--plain"]
    quantized = quantize_model(original, "--mode", mode, "--target", "cpu-vnni", *flags)
    assert measure_accuracy(original, quantized, samples, "cpu-vnni") > 35
