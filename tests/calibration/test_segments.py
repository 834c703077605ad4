"""Calibration, GPTQ and evaluation give the same result in segments as on the whole model."""

import json

import numpy as np
import pytest
from onnx import helper

from support.command import RULES, quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import FLOAT, Graph

WIDTH = 32
# Each weight has 4,096 bytes, so these give one, two or several layers to a segment.
SEGMENT_SIZES = ["1e-6", "0.009", "0.02"]


def add_layer(g, x):
    return g.op("Tanh", g.op("MatMul", x, g.const(g.random(WIDTH, WIDTH) / 4)))


def build_residual_model():
    """Has a skip connection over all layers, a late use of an input, and an early output."""
    g = Graph()
    x, late = g.input("x", ["rows", WIDTH], FLOAT), g.input("late", ["rows", WIDTH], FLOAT)
    first = y = add_layer(g, x)
    g.output(first, ["rows", WIDTH], FLOAT)
    for _ in range(5):
        y = g.op("Add", y, add_layer(g, y))
    y = g.op("Reshape", g.op("Mul", y, late), g.op("Shape", first))
    g.output(add_layer(g, g.op("Add", y, first)), ["rows", WIDTH], FLOAT)
    return g.build_model(17)


def build_control_flow_model():
    """Has a live sequence, and an If whose branches read values of earlier layers."""
    g = Graph()
    x, late = g.input("x", ["rows", WIDTH], FLOAT), g.input("late", ["rows", WIDTH], FLOAT)
    first = add_layer(g, x)
    second = add_layer(g, first)
    sequence = g.op("SequenceConstruct", second, late)
    y = add_layer(g, add_layer(g, second))
    y = add_layer(
        g, g.op("Add", y, g.op("ReduceSum", g.op("ConcatFromSequence", sequence, axis=0)))
    )
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node("MatMul", [value, g.const(g.random(WIDTH, WIDTH) / 4)], [name])],
            name,
            [],
            [helper.make_tensor_value_info(name, FLOAT, None)],
        )
        for name, value in (("then", first), ("else", y))
    }
    condition = g.op("Greater", g.op("ReduceSum", late, keepdims=0), g.const(0, np.float32))
    g.output(add_layer(g, g.op("If", condition, **branches)), ["rows", WIDTH], FLOAT)
    return g.build_model(17)


def save_job(directory, build_model):
    generator = np.random.default_rng(0)
    samples = [
        {name: generator.standard_normal((rows, WIDTH), np.float32) for name in ("x", "late")}
        for rows in range(20, 32)
    ]
    model = save_model(build_model(), directory / "model.onnx")
    return model, save_samples(samples, directory / "calib")


@pytest.mark.parametrize("build_model", [build_residual_model, build_control_flow_model])
@pytest.mark.parametrize(
    "flags",
    [
        "--mode qdq",
        "--mode qdq --method percentile",
        "--bits 4 --block-size 16 -D refine_memory=0.01",
    ],
)
def test_segments_do_not_change_the_result(tmp_path, build_model, flags):
    model, calibration = save_job(tmp_path, build_model)
    arguments = ("--calib", calibration, "--min-sqnr", "off", *flags.split())
    expected = quantize_model(model, *arguments).read_bytes()
    assert quantize_model(model, *arguments, "-D", "refine=false").read_bytes() != expected
    for size in SEGMENT_SIZES:
        actual = quantize_model(model, *arguments, "-D", f"segment_size={size}")
        assert actual.read_bytes() == expected, size


def test_dequantized_weights_are_not_stored_for_each_sample(tmp_path):
    """Copies for all samples would exceed the memory budget, and need the absent TMPDIR."""
    width, sample_count = 512, 40
    g = Graph()
    x = g.input("x", ["rows", width], FLOAT)
    weights = [
        g.op(
            "DequantizeLinear",
            g.const(g.rng.integers(-127, 128, (width, width)), np.int8),
            g.const(1e-3),
        )
        for _ in range(4)
    ]
    for weight in weights:
        x = g.op("Tanh", g.op("MatMul", x, weight))
    g.output(x, ["rows", width], FLOAT)
    model = save_model(g.build_model(17), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", g.random(sample_count, width))
    arguments = ("calibrate", model, "--calib", tmp_path / "x.npy", "-o")
    run_qcc(*arguments, tmp_path / "whole")
    environment = {"TMPDIR": str(tmp_path / "absent")}
    run_qcc(*arguments, tmp_path / "segmented", "-D", "segment_size=1e-6", env=environment)
    assert (tmp_path / "segmented").read_bytes() == (tmp_path / "whole").read_bytes()


def test_an_error_in_a_later_segment_names_the_sample(tmp_path):
    model, calibration = save_job(tmp_path, build_residual_model)
    zeros = np.zeros((5, WIDTH), np.float32)
    np.savez(calibration / "unequal_rows.npz", x=zeros, late=zeros[:3])
    flags = ("--calib", calibration, "-D", "segment_size=1e-6", "-o", tmp_path / "ranges")
    assert "unequal_rows.npz" in run_qcc("calibrate", model, *flags, status=1).stderr


def compare_to_json(model, quantized, samples, *flags):
    arguments = ("compare", "-r", RULES, model, quantized, "--eval", samples, "--json", *flags)
    return json.loads(run_qcc(*arguments).stdout)


def get_sqnr_by_name(comparison):
    scores = comparison["accuracy"]["scores"] + comparison["layers"]
    return {(index, score["name"]): score["sqnr"] for index, score in enumerate(scores)}


@pytest.mark.parametrize("build_model", [build_residual_model, build_control_flow_model])
@pytest.mark.parametrize("flags", ["--mode qdq -D force", "--bits 4 --block-size 16"])
def test_segments_do_not_change_a_comparison(tmp_path, build_model, flags):
    model, samples = save_job(tmp_path, build_model)
    quantized = quantize_model(model, "--calib", samples, "--min-sqnr", "off", *flags.split())
    expected = get_sqnr_by_name(compare_to_json(model, quantized, samples))
    assert len(expected) > 5
    for size in SEGMENT_SIZES:
        actual = compare_to_json(model, quantized, samples, "-D", f"segment_size={size}")
        assert get_sqnr_by_name(actual) == pytest.approx(expected, abs=0.01), size
        assert actual["accuracy"]["seconds"] > 0


def test_a_wrong_declared_shape_at_a_cut_is_ignored(tmp_path):
    """Only the declarations give the shapes after Compress and Reshape."""
    g = Graph()
    x, late = g.input("x", ["rows", WIDTH], FLOAT), g.input("late", ["rows", WIDTH], FLOAT)
    is_kept = g.op("Greater", g.op("Shape", late), g.ints(0))
    y = g.op("Reshape", x, g.op("Compress", g.op("Shape", x), is_kept, axis=0))
    for _ in range(3):
        y = add_layer(g, y)
    g.output(y, ["rows", WIDTH], FLOAT)
    model = g.build_model(17)
    for node in model.graph.node[4:-1]:
        if node.op_type in ("MatMul", "Tanh"):
            declaration = helper.make_tensor_value_info(node.output[0], FLOAT, ["a", "b", WIDTH])
            model.graph.value_info.append(declaration)
    path, samples = save_job(tmp_path, lambda: model)
    arguments = ("--calib", samples, "--bits", 8, "--block-size", 16)
    expected = quantize_model(path, *arguments).read_bytes()
    assert quantize_model(path, *arguments, "-D", "segment_size=1e-6").read_bytes() == expected


@pytest.mark.parametrize("activation_type", ["u8", "s8"])
def test_cuts_do_not_split_integer_kernels(tmp_path, activation_type):
    model, samples = save_job(tmp_path, build_residual_model)
    flags = ("--mode", "qdq", "-D", "force", "--activation-type", activation_type)
    quantized = quantize_model(model, "--calib", samples, "--min-sqnr", "off", *flags)
    arguments = ("lint", "-r", RULES, quantized)
    expected = run_qcc(*arguments, status=None).stdout
    assert run_qcc(*arguments, "-D", "segment_size=1e-6", status=None).stdout == expected
