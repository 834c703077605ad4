"""AWQ, f16 block scales, sequential GPTQ and --size-budget, on generated decoder blocks."""

import json

import numpy as np
import onnx
import pytest

from support.command import RULES, quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import Graph, draw_gaussian, draw_samples
from support.inference import compute_min_sqnr, run_model
from support.inspection import count_operators

WIDTH, ROW_COUNT = 64, 128
NO_SEARCH = ["--min-sqnr", "off"]


def build_gated_blocks(block_count, quiet_blocks=()):
    """Pre-norm blocks whose normalizations have outlier channels. A quiet block adds little."""
    g = Graph()
    x = g.input("x", (ROW_COUNT, WIDTH))
    gains = np.where(np.arange(WIDTH) % 16 == 3, 8.0, 0.5)
    for index in range(block_count):
        normalized = g.op("LayerNormalization", x, g.const(gains))
        gate, up = (g.op("MatMul", normalized, g.matrix(WIDTH, 2 * WIDTH)) for _ in range(2))
        hidden = g.op("Mul", g.op("Sigmoid", gate), up)
        down = g.random(2 * WIDTH, WIDTH, std=1e-4 if index in quiet_blocks else 0.05)
        x = g.op("Add", x, g.op("MatMul", hidden, g.const(down)))
    g.output(x, (ROW_COUNT, WIDTH))
    return g.build_model()


def draw_input(rng):
    return {"x": draw_gaussian(rng, (ROW_COUNT, WIDTH))}


def measure_sqnr(original, quantized, **options):
    samples = draw_samples(draw_input, 4, seed=1)
    return compute_min_sqnr(run_model(original, samples), run_model(quantized, samples, **options))


@pytest.fixture
def model(tmp_path):
    return save_model(build_gated_blocks(4), tmp_path / "float.onnx")


@pytest.fixture
def calibration(tmp_path):
    return ["--calib", save_samples(draw_samples(draw_input, 32), tmp_path / "calib")]


def get_bit_widths(model):
    nodes = [node for node in onnx.load(model).graph.node if node.op_type == "MatMulNBits"]
    return [onnx.helper.get_node_attr_value(node, "bits") for node in nodes]


@pytest.mark.parametrize("has_samples", [False, True])
def test_awq_improves_sqnr_and_adds_no_node(model, calibration, has_samples):
    flags = ["--bits", 4, *([*calibration, *NO_SEARCH] if has_samples else [])]
    scaled = quantize_model(model, *flags)
    unscaled = quantize_model(model, *flags, "-D", "awq=false", name="unscaled")
    assert measure_sqnr(model, scaled) > measure_sqnr(model, unscaled) + 0.5
    assert count_operators(scaled) == count_operators(unscaled)


def test_awq_keeps_the_names_by_which_rules_and_flags_select_layers(model, tmp_path):
    up, down = [node for node in onnx.load(model).graph.node if node.op_type == "MatMul"][1:3]
    rules = tmp_path / "saved.qrule"
    rules.write_text(
        f"use std\ntune wide {{ match y = MatMul(...) when name(y) == {json.dumps(up.output[0])}"
        " set eight_bits = true }"
    )
    assert get_bit_widths(quantize_model(model, "--bits", 4, "-r", rules))[:3] == [4, 8, 4]
    excluded = quantize_model(model, "--bits", 4, "--exclude", down.name)
    assert count_operators(excluded)["MatMul"] == 1


def test_f16_scales_save_space_at_no_loss_even_without_optimization(model):
    narrow = quantize_model(model, "--bits", 4)
    wide = quantize_model(model, "--bits", 4, "-D", "f16_block_scales=false", name="wide")
    assert narrow.stat().st_size < 0.95 * wide.stat().st_size
    for optimize in False, True:
        assert measure_sqnr(model, narrow, optimize=optimize) > measure_sqnr(model, wide) - 0.3


@pytest.mark.parametrize("magnitude", [1e-9, 1e7])
def test_scales_outside_the_range_of_f16_stay_f32(tmp_path, magnitude):
    g = Graph()
    weight = g.const(g.random(WIDTH, WIDTH, std=magnitude))
    g.output(g.op("MatMul", g.input("x", (ROW_COUNT, WIDTH)), weight), (ROW_COUNT, WIDTH))
    original = save_model(g.build_model(), tmp_path / "float.onnx")
    assert measure_sqnr(original, quantize_model(original, "--bits", 4)) > 20


@pytest.mark.parametrize(("flags", "expected"), [([], 4.625), (["--plain"], 5.125)])
def test_summary_gives_the_bits_per_weight(model, flags, expected):
    process = run_qcc("-r", RULES, model, "--bits", 4, "--dry-run", "--json", *flags)
    assert json.loads(process.stdout)["bits_per_weight"] == expected
    assert f"{expected:.2f} per weight" in process.stderr


def test_sequential_rounding_corrects_the_error_of_earlier_layers(tmp_path, calibration):
    """The second layer is invertible, so it can undo much of the first one's error."""
    g = Graph()
    hidden = g.op("MatMul", g.input("x", (ROW_COUNT, WIDTH)), g.matrix(WIDTH, 2 * WIDTH))
    g.output(g.op("MatMul", hidden, g.matrix(2 * WIDTH, WIDTH), out="y"), (ROW_COUNT, WIDTH))
    original = save_model(g.build_model(), tmp_path / "float.onnx")
    rules = tmp_path / "last.qrule"
    rules.write_text("use std\ntune last { match y = MatMul(...) when is_output(y) set bits = 8 }")
    flags = ["--bits", 4, "-r", rules, *calibration, *NO_SEARCH]
    sequential = quantize_model(original, *flags)
    parallel = quantize_model(original, *flags, "-D", "refine_sequentially=false", name="parallel")
    assert measure_sqnr(original, sequential) > measure_sqnr(original, parallel) + 6


@pytest.mark.parametrize("has_samples", [False, True])
def test_size_budget_is_met_and_used(model, calibration, has_samples):
    sqnrs = []
    for budget in 50_000, 75_000, 100_000:
        flags = calibration if has_samples else []
        result = quantize_model(model, "--size-budget", f"{budget // 1000}kB", *flags)
        assert 0.95 * budget < result.stat().st_size <= budget
        sqnrs.append(measure_sqnr(model, result))
    assert sqnrs[0] + 3 < sqnrs[1] < sqnrs[2] - 2


def test_size_budget_goes_to_sensitive_weights_and_can_be_saved(tmp_path, calibration):
    original = save_model(build_gated_blocks(2, quiet_blocks=[0]), tmp_path / "float.onnx")
    rules = tmp_path / "formats.qrule"
    result = quantize_model(original, "--size-budget", "39kB", *calibration, "--save-rules", rules)
    assert get_bit_widths(result) == [2, 2, 2, 8, 8, 8]
    replayed = quantize_model(original, "-r", rules, name="replayed")
    assert get_bit_widths(replayed) == get_bit_widths(result)


def test_size_budget_saves_and_reports_overridden_formats(model, tmp_path):
    override, rules = tmp_path / "override.qrule", tmp_path / "formats.qrule"
    override.write_text(
        'use std\ntune t { match y = MatMul(Mul(_, _), _) set weight_format = "2/16" }'
    )
    result = tmp_path / "result.onnx"
    flags = "--size-budget", "1MB", "--block-size", "64", "--save-rules", rules, "--json"
    report = json.loads(run_qcc("-r", RULES, "-r", override, model, "-o", result, *flags).stdout)
    assert report["weight_formats"].keys() == {"2/64", "8/64"}
    replayed = quantize_model(model, "-r", rules, name="replayed")
    assert onnx.load(replayed).graph == onnx.load(result).graph


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--size-budget", "1MB", "-D", "budget_formats=4/32,5/32"], 2, "has '5/32'"),
        (["--bits", "4", "-D", "weight_format=4/48"], 2, "expected one of 2/16"),
        (["--size-budget", "1kB"], 3, "the smallest result has"),
        (["--size-budget", "large"], 2, "expected a real number"),
        (["--size-budget", "1MB", "--mode", "dynamic"], 2, "--size-budget"),
    ],
)
def test_invalid_size_budget_is_refused(model, tmp_path, flags, status, message):
    output = tmp_path / "output.onnx"
    assert message in run_qcc("-r", RULES, model, "-o", output, *flags, status=status).stderr
    assert not output.exists()
