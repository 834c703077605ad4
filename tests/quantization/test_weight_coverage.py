"""Large weights are quantized whatever reads them, and the summary names those that are not."""

import json

import numpy as np
import pytest

from support.command import quantize_model, run_qcc, save_model, save_samples
from support.coverage_models import CASES
from support.graph_builder import Graph, draw_samples
from support.inference import measure_accuracy
from support.inspection import load_constants

MIN_SQNR = {"dynamic": 25, "qdq": 25, "qoperator": 25, "weights": 15}


@pytest.mark.parametrize("mode", MIN_SQNR)
@pytest.mark.parametrize("name", CASES)
def test_no_large_weight_stays_float(name, mode, tmp_path):
    model, feed = CASES[name]()
    original = save_model(model, tmp_path / "float.onnx")
    flags = ["--mode", mode]
    if mode in ("qdq", "qoperator"):
        flags += ["--calib", save_samples(draw_samples(feed, 16), tmp_path / "calib")]
    quantized = quantize_model(original, *flags)

    constants = load_constants(quantized).items()
    assert [key for key, value in constants if value.dtype.kind == "f" and value.size >= 2048] == []
    assert quantized.stat().st_size < original.stat().st_size / 2
    assert measure_accuracy(original, quantized, draw_samples(feed, 4, seed=1)) >= MIN_SQNR[mode]


def make_fourier_basis():
    angles = np.outer(np.arange(64), np.arange(128)) * 2 * np.pi / 128
    return np.concatenate([np.cos(angles), np.sin(angles)]) * np.hanning(128)


GENERATED_CONSTANTS = {
    "fourier_basis": make_fourier_basis(),
    "filter_bank": np.maximum(0, 1 - np.abs(np.subtract.outer(range(128), range(128))) / 3),
    "angles": np.outer(np.arange(-64, 64), np.geomspace(1, 1e-4, 128)),
    "ids": np.random.default_rng(0).integers(-1, 900, (128, 128)),
    "masked_biases": np.random.default_rng(0).normal(size=(128, 128)) - 1e4 * np.tri(128),
}


@pytest.mark.parametrize("mode", ["dynamic", "weights"])
@pytest.mark.parametrize("name", GENERATED_CONSTANTS)
def test_generated_constant_is_unchanged(name, mode, tmp_path):
    g = Graph()
    constant = GENERATED_CONSTANTS[name].astype(np.float32)
    y = g.op("Einsum", g.input("x", (4, 128)), g.const(constant, name=name), equation="bi,oi->bo")
    g.output(y, (4, 128))
    quantized = quantize_model(save_model(g.build_model(), tmp_path / "float.onnx"), "--mode", mode)
    np.testing.assert_array_equal(load_constants(quantized)[name], constant)


def summarize_layers(column_counts, tmp_path, *flags):
    """Quantizes one MatMul for each entry of `column_counts`, which maps weight names to widths."""
    g = Graph()
    x = g.input("x", (4, 64))
    for name, column_count in column_counts.items():
        weight = g.const(g.random(64, column_count), name=name)
        g.output(g.op("MatMul", x, weight), (4, column_count))
    model = save_model(g.build_model(), tmp_path / "float.onnx")
    process = run_qcc(model, "--dry-run", "--json", *flags)
    return process.stderr, json.loads(process.stdout)


def test_summary_names_the_largest_float_weights(tmp_path):
    column_counts = {"quantized": 500} | {f"w\x1b{i}": 20 * i for i in range(1, 8)}
    text, report = summarize_layers(column_counts, tmp_path, "--include", "MatMul_0")

    assert "coverage      143.4 kB of 271.4 kB of weights (53%) stay float\n" in text
    assert "'w\\x1b7', 35.8 kB, in MatMul: it matches no --include\n" in text
    assert "and 2 more, 15.4 kB\n" in text and "w\\x1b2" not in text
    assert report["float_weights"] == {
        "bytes": 560 * 256,
        "total_bytes": 1060 * 256,
        "largest": [
            {
                "name": f"w\x1b{i}",
                "bytes": 20 * i * 256,
                "op": "MatMul",
                "reason": "it matches no --include",
            }
            for i in range(7, 0, -1)
        ],
    }


@pytest.mark.parametrize(("float_column_count", "is_reported"), [(20, False), (21, True)])
def test_summary_reports_more_than_five_percent(float_column_count, is_reported, tmp_path):
    column_counts = {"large": 400 - float_column_count, "small": float_column_count}
    text, report = summarize_layers(column_counts, tmp_path, "--exclude", "MatMul_1")
    assert ("stay float" in text, "float_weights" in report) == (is_reported, is_reported)


def test_f16_weights_are_not_reported_in_fp16_mode(tmp_path):
    _, report = summarize_layers({"w": 64}, tmp_path, "--mode", "fp16")
    assert "float_weights" not in report
