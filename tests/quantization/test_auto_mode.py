"""The default mode with samples: static convolutions and dynamic matrix products."""

import json

import numpy as np
import pytest

from support.command import quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import FLOAT, Graph
from support.inference import compute_min_sqnr, run_model
from support.inspection import count_operators

CHANNELS, SIZE, WIDTH = 64, 16, 256
DYNAMIC_OPERATORS = ("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")


def draw_samples(count, seed):
    generator = np.random.default_rng(seed)
    return [
        {"x": generator.standard_normal((1, CHANNELS, SIZE, SIZE), np.float32)}
        for _ in range(count)
    ]


@pytest.fixture
def job(tmp_path):
    """Returns a model with a convolutional stem and a perceptron, and its calibration samples."""
    g = Graph()
    x = g.input("x", [1, CHANNELS, SIZE, SIZE], FLOAT)
    for _ in range(2):
        weight = g.const(g.random(CHANNELS, CHANNELS, 3, 3) / 24)
        x = g.op("Relu", g.op("Conv", x, weight, pads=[1, 1, 1, 1]))
    x = g.op("Reshape", x, g.const([1, CHANNELS, WIDTH], np.int64))
    for _ in range(2):
        x = g.op("Tanh", g.op("MatMul", x, g.const(g.random(WIDTH, WIDTH) / 16)))
    g.output(x, [1, CHANNELS, WIDTH], FLOAT)
    model = save_model(g.build_model(17), tmp_path / "model.onnx")
    return model, save_samples(draw_samples(8, seed=1), tmp_path / "calib")


def count_dynamic_products(model):
    counts = count_operators(model)
    return sum(counts[name] for name in DYNAMIC_OPERATORS)


def test_convolutions_are_static_and_products_dynamic(job):
    model, calibration = job
    report = json.loads(run_qcc(model, "--calib", calibration, "--json").stdout)
    quantized = model.with_name("model.qdq.onnx")
    assert report["mode"] == "auto"
    assert count_dynamic_products(quantized) == 2
    assert count_operators(quantized)["DequantizeLinear"] >= 4
    samples = draw_samples(2, seed=2)
    assert compute_min_sqnr(run_model(model, samples), run_model(quantized, samples)) > 25


@pytest.mark.parametrize(
    "flags",
    [
        "--mode qdq",
        "--plain",
        "-D force",
        "--activation-type s8",
        "--target openvino",
        "-D activation_symmetric",
        "-D float_bias",
        "-D float_outputs=MatMul",
    ],
)
def test_a_request_for_a_static_form_gives_pure_qdq(job, flags):
    model, calibration = job
    quantized = quantize_model(model, "--calib", calibration, *flags.split())
    assert count_dynamic_products(quantized) == 0
    assert count_operators(quantized)["QuantizeLinear"] >= 4


@pytest.mark.parametrize(
    ("rule", "expected_mode"),
    [
        ('pin "Tanh_*" { range: [-2, 2] }', "qdq"),
        ("tune wide { match MatMul(...) set activation_type = u16 }", "qdq"),
        ("tune narrow { match MatMul(...) set weight_type = s4 }", "qdq"),
        ("tune coarse { match MatMul(...) set per_channel = false }", "auto"),
    ],
)
def test_an_override_of_static_parameters_selects_qdq(job, rule, expected_mode):
    model, calibration = job
    rules = model.with_name("overrides.qrule")
    rules.write_text(f"use std\n{rule}\n")
    flags = ("-r", rules, "--calib", calibration, "--min-sqnr", "off", "--json")
    assert json.loads(run_qcc(model, *flags).stdout)["mode"] == expected_mode


@pytest.mark.parametrize("target", ["openvino", "xnnpack"])
def test_auto_mode_is_refused_for_a_target_without_dynamic_kernels(job, target):
    model, calibration = job
    flags = ("--mode", "auto", "--target", target)
    assert "use --mode qdq" in run_qcc(model, "--calib", calibration, *flags, status=2).stderr
