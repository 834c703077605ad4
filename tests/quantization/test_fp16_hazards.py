"""Conversion to f16 keeps in f32 what would overflow, underflow or lose its precision."""

import numpy as np
import pytest

from support.command import quantize_model, save_model, save_samples
from support.graph_builder import Graph, draw_gaussian, draw_samples
from support.hazard_models import (
    F16_HAZARDS,
    ROWS,
    TOKENS,
    WIDTH,
    add_dense,
    add_loop,
    add_scaled_dense,
    build_f16_hazard,
    feed_gaussian,
    finish_model,
)
from support.inference import compute_min_sqnr, run_model, run_reference_evaluator
from support.inspection import load_constants


def convert_and_check(case, directory, *flags, calibrates=False, min_sqnr=30):
    """Converts the model, checks it with every f16 tensor rounded, and returns its constants."""
    model, feed = case
    original, samples = save_model(model, directory / "float.onnx"), draw_samples(feed, 3)
    if calibrates:
        flags += ("--calib", save_samples(draw_samples(feed, 4, seed=1), directory / "calib"))
    result = quantize_model(original, "--mode", "fp16", *flags)
    actual = run_reference_evaluator(result, samples)
    assert compute_min_sqnr(run_model(original, samples), actual) > min_sqnr
    constants = load_constants(result).values()
    assert any(constant.dtype == np.float16 for constant in constants)
    return constants


@pytest.mark.parametrize("scope", ["graph", "If", "Loop"])
@pytest.mark.parametrize("name", F16_HAZARDS)
def test_hazard_is_found_without_samples(name, scope, tmp_path):
    convert_and_check(build_f16_hazard(name, scope), tmp_path)


@pytest.mark.parametrize("name", F16_HAZARDS)
def test_hazard_is_found_with_samples(name, tmp_path):
    convert_and_check(build_f16_hazard(name), tmp_path, calibrates=True)


@pytest.mark.parametrize("name", ["large_residual_stream", "log_of_complement", "large_positions"])
def test_hazard_is_found_for_tensorrt(name, tmp_path):
    convert_and_check(build_f16_hazard(name), tmp_path, "--target", "tensorrt")


@pytest.mark.parametrize("name", ["large_residual_stream", "decomposed_softmax", "large_positions"])
def test_f16_adds_little_error_to_4_bit_weights(name, tmp_path):
    model, feed = build_f16_hazard(name)
    original, samples = save_model(model, tmp_path / "float.onnx"), draw_samples(feed, 3)
    # AWQ's factors depend on the float type, so the two results would round differently.
    flags = ("--bits", 4, "-D", "standard_ops", "-D", "awq=false")
    expected = run_model(quantize_model(original, *flags, name="f32"), samples, optimize=False)
    result = quantize_model(original, *flags, "--float-type", "f16", name="f16")
    assert compute_min_sqnr(expected, run_reference_evaluator(result, samples)) > 15

    scaled = quantize_model(original, *flags[:-2], "--float-type", "f16", name="scaled")
    exact = run_model(original, samples, optimize=False)
    scaled_sqnr = compute_min_sqnr(exact, run_reference_evaluator(scaled, samples))
    assert scaled_sqnr > compute_min_sqnr(exact, expected) - 2


def build_standardized_input():
    g = Graph()
    centered = g.op("Sub", g.input("x", ROWS), g.const(np.full(WIDTH, 5e4)))
    y = add_dense(g, g.op("Div", centered, g.const(np.full(WIDTH, 4e4))))
    return finish_model(g, y), feed_gaussian(4e4, mean=5e4)


def build_float_mask_input():
    """The mask holds the lowest f32 number, and some rows are fully masked."""
    g = Graph()
    x = add_dense(g, g.input("x", ROWS))
    scores = g.op("Mul", g.op("MatMul", x, g.op("Transpose", x)), g.const(1 / 8))
    masked = g.op("Add", scores, g.input("mask", (TOKENS, TOKENS)))
    is_token = np.arange(TOKENS) < 5
    mask = np.float32(np.where(np.outer(is_token, is_token), 0, np.finfo(np.float32).min))
    model = finish_model(g, g.op("MatMul", g.op("Softmax", masked), x))
    return model, lambda rng: {"x": draw_gaussian(rng, ROWS), "mask": mask}


@pytest.mark.parametrize("calibrates", [False, True])
@pytest.mark.parametrize("build_case", [build_standardized_input, build_float_mask_input])
def test_input_may_exceed_the_range_of_f16(build_case, calibrates, tmp_path):
    convert_and_check(build_case(), tmp_path, calibrates=calibrates)


def test_layers_between_f32_nodes_store_f16_weights(tmp_path):
    g = Graph()
    hidden = g.input("x", ROWS)
    for _ in range(3):
        periodic = g.op("Pow", g.op("Sin", hidden), g.const(2))
        hidden = add_dense(g, g.op("Add", hidden, periodic))
    constants = convert_and_check((finish_model(g, hidden), feed_gaussian()), tmp_path)
    assert [weight.dtype for weight in constants if weight.ndim == 2] == [np.float16] * 3


def test_weight_of_an_f16_and_an_f32_layer_is_stored_once(tmp_path):
    g = Graph()
    weight = g.matrix(WIDTH, WIDTH)
    hidden = g.op("Relu", g.op("MatMul", g.input("x", ROWS), weight))
    y = g.op("MatMul", g.op("Mul", hidden, g.const(np.full(WIDTH, 1e5))), weight)
    constants = convert_and_check((finish_model(g, y), feed_gaussian()), tmp_path)
    assert [constant.dtype for constant in constants if constant.ndim == 2] == [np.float16]


@pytest.mark.parametrize("operators", [("Softmax", "Log", "Neg"), ("Neg", "Softmax", "Log")])
def test_sensitivity_crosses_the_boundary_of_a_loop(operators, tmp_path):
    """`operators` run before, inside and after the loop."""
    before, inside, after = operators
    g = Graph()
    logits = add_scaled_dense(g, g.input("x", ROWS), 6)
    state = add_loop(g, g.op(before, logits), lambda body, x: body.op(inside, x))
    model = finish_model(g, g.op(after, state))
    feed = feed_gaussian()
    convert_and_check((model, lambda rng: feed(rng) | {"flag": np.array(True)}), tmp_path)
