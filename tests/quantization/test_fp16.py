"""--mode fp16.

Results are also run in ONNX's reference evaluator, which computes in f16. ONNX Runtime's CPU
provider falls back to f32 where it has no f16 kernel, which hides overflow.
"""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.command import RULES, quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import (
    BOOL,
    FLOAT,
    FLOAT16,
    INT64,
    Graph,
    create_gaussian_feed,
    draw_gaussian,
    draw_samples,
)
from support.inference import compute_min_sqnr, measure_accuracy, run_model
from support.inspection import count_operators, load_constants

WIDTH = 64
SHAPE = (4, WIDTH)
SAMPLES = draw_samples(create_gaussian_feed(SHAPE), 3)


def convert_to_f16(model, directory, samples, *flags):
    """Checks the result, and returns its path and the reasons why nodes stayed in f32."""
    original = save_model(model, directory / "float.onnx")
    result = quantize_model(original, "--mode", "fp16", *flags)
    graph = onnx.load(result).graph
    assert (graph.input, graph.output) == (model.graph.input, model.graph.output)
    evaluator = ReferenceEvaluator(str(result))
    assert (
        compute_min_sqnr(
            run_model(original, samples), [evaluator.run(None, item) for item in samples]
        )
        > 40
    )
    assert measure_accuracy(original, result, samples) > 40
    process = run_qcc("-r", RULES, original, "--mode", "fp16", "--dry-run", "--json", *flags)
    report = json.loads(process.stdout)
    entries = report["float"] + report["stored"]
    reasons = {(entry["op"], entry["reason"]) for entry in entries}
    return result, "\n".join(f"{op}: {reason}" for op, reason in sorted(reasons))


def build_model_around(add_middle_nodes, gain=1):
    g = Graph()
    x = g.op("MatMul", g.input("x", SHAPE), g.const(g.random(WIDTH, WIDTH) * gain))
    g.output(g.linear(add_middle_nodes(g, x), WIDTH, WIDTH), SHAPE)
    return g.build_model()


def test_casts_are_only_at_inputs_and_outputs(tmp_path):
    model = build_model_around(lambda g, x: g.op("Mul", g.op("Add", g.op("Relu", x), x), x))
    result, _ = convert_to_f16(onnx.shape_inference.infer_shapes(model), tmp_path, SAMPLES)
    assert count_operators(result)["Cast"] == 2
    assert {array.dtype for array in load_constants(result).values()} == {np.dtype(np.float16)}
    assert {item.type.tensor_type.elem_type for item in onnx.load(result).graph.value_info} == {
        FLOAT16
    }


def add_layer_norm(g, x):
    centered = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centered, g.const(2)), axes=[-1])
    return g.op("Div", centered, g.op("Sqrt", g.op("Add", variance, g.const(1e-3))))


def add_rms_norm(g, x):
    power = g.op("ReduceMean", g.op("Mul", x, x), axes=[-1])
    return g.op("Mul", x, g.op("Div", g.const(1), g.op("Sqrt", g.op("Add", power, g.const(1e-3)))))


def add_l2_norm(g, x):
    return g.op("Div", x, g.op("Sqrt", g.op("ReduceSum", g.op("Mul", x, x), g.ints([-1]))))


@pytest.mark.parametrize("add_norm", [add_rms_norm, add_l2_norm])
def test_normalization_of_large_values_stays_in_f32(add_norm, tmp_path):
    result, reasons = convert_to_f16(build_model_around(add_norm, gain=1000), tmp_path, SAMPLES)
    assert "Sqrt: its estimated range is near the maximum of f16" in reasons
    assert count_operators(result)["Cast"] == 4


def test_fused_normalization_of_large_values_accumulates_in_f32(tmp_path):
    result, _ = convert_to_f16(build_model_around(add_layer_norm, gain=1000), tmp_path, SAMPLES)
    [node] = [node for node in onnx.load(result).graph.node if node.op_type == "LayerNormalization"]
    assert {item.name: item.i for item in node.attribute}.get("stash_type", FLOAT) == FLOAT
    assert count_operators(result)["Cast"] == 2


@pytest.mark.parametrize("position", ["first", "between", "last"])
@pytest.mark.parametrize("subtracts_mean", [True, False], ids=["layer", "rms"])
@pytest.mark.parametrize("opset", [13, 17, 18])
def test_runtime_can_fuse_a_normalization_beside_casts(opset, subtracts_mean, position, tmp_path):
    g = Graph()

    def add_mean(x):
        return (
            g.op("ReduceMean", x, g.ints([-1])) if opset > 17 else g.op("ReduceMean", x, axes=[-1])
        )

    x = g.input("x", SHAPE)
    x = x if position == "first" else g.linear(x, WIDTH, WIDTH)
    x = g.op("Sub", x, add_mean(x)) if subtracts_mean else x
    size = g.op("Sqrt", g.op("Add", add_mean(g.op("Pow", x, g.const(2))), g.const(1e-5)))
    x = g.op("Mul", g.op("Div", x, size), g.const(1 + g.random(WIDTH)))
    x = g.op("Add", x, g.const(g.random(WIDTH))) if subtracts_mean else x
    g.output(x if position == "last" else g.linear(x, WIDTH, WIDTH), SHAPE)
    convert_to_f16(g.build_model(opset), tmp_path, SAMPLES)


def test_tiny_epsilon_keeps_its_division_in_f32(tmp_path):
    def add_middle_nodes(g, x):
        positive = g.op("Relu", x)
        return g.op("Div", positive, g.op("Add", positive, g.const(1e-12)))

    _, reasons = convert_to_f16(build_model_around(add_middle_nodes), tmp_path, SAMPLES)
    assert "Div: its small values reach Log or a divisor" in reasons


def test_fully_masked_row_stays_finite(tmp_path):
    def add_middle_nodes(g, x):
        hidden = g.op("Sub", g.const(1), g.op("Cast", g.input("mask", SHAPE, INT64), to=FLOAT))
        return g.op("Softmax", g.op("Add", x, g.op("Mul", hidden, g.const(np.finfo("f").min))))

    mask = np.tri(*SHAPE, -1, np.int64)
    _, reasons = convert_to_f16(
        build_model_around(add_middle_nodes), tmp_path, [item | {"mask": mask} for item in SAMPLES]
    )
    assert "Softmax: its estimated range is near the maximum of f16" in reasons


def test_rotary_angles_of_large_positions_stay_in_f32(tmp_path):
    def add_middle_nodes(g, x):
        positions = g.op("Cast", g.input("positions", (4, 1), INT64), to=FLOAT)
        angles = g.op("MatMul", positions, g.const(np.geomspace(1, 1e-3, WIDTH)[None]))
        return g.op("Mul", x, g.op("Cos", angles))

    samples = [item | {"positions": np.arange(5001, 5005)[:, None]} for item in SAMPLES]
    _, reasons = convert_to_f16(build_model_around(add_middle_nodes), tmp_path, samples)
    assert "MatMul: it computes large angles for a periodic function" in reasons


def test_resize_keeps_its_scales(tmp_path):
    g = Graph()
    x = g.op("Conv", g.input("x", (1, 2, 6, 6)), g.const(g.random(2, 2, 1, 1)))
    x = g.op("Resize", x, "", g.const([1, 1, 2, 2]), mode="linear")
    g.output(g.op("Conv", x, g.const(g.random(2, 2, 1, 1))), (1, 2, 12, 12))
    result, _ = convert_to_f16(
        g.build_model(), tmp_path, draw_samples(create_gaussian_feed((1, 2, 6, 6)), 2)
    )
    assert count_operators(result)["Cast"] == 2


def test_calibration_detects_overflow(tmp_path):
    model = build_model_around(lambda g, x: g.op("Relu", x), gain=40000)
    calib = save_samples(draw_samples(create_gaussian_feed(SHAPE), 8, seed=1), tmp_path / "calib")
    _, reasons = convert_to_f16(model, tmp_path, SAMPLES, "--calib", calib)
    assert "MatMul: its calibrated range is near the maximum of f16" in reasons


def test_excluded_node_keeps_its_weight(tmp_path):
    model = build_model_around(lambda g, x: g.op("Relu", x))
    result, _ = convert_to_f16(model, tmp_path, SAMPLES, "--exclude", "MatMul_0")
    matrices = [array for array in load_constants(result).values() if array.ndim == 2]
    assert sorted(array.itemsize for array in matrices) == [2, 4]


def test_output_with_a_consumer_is_cast_once(tmp_path):
    g = Graph()
    first = g.linear(g.input("x", SHAPE), WIDTH, WIDTH)
    g.output(first, SHAPE)
    g.output(g.linear(first, WIDTH, WIDTH), SHAPE)
    result, _ = convert_to_f16(g.build_model(), tmp_path, SAMPLES)
    assert count_operators(result)["Cast"] == 3


def test_branches_read_outer_values_in_f16(tmp_path):
    g = Graph()
    x, weight = g.linear(g.input("x", SHAPE), WIDTH, WIDTH), g.matrix(WIDTH, WIDTH)
    branches = {}
    for name, activation in (("then_branch", "Relu"), ("else_branch", "Tanh")):
        body = Graph(f"{name}/")
        body.output(body.op("MatMul", body.op(activation, x), weight), SHAPE)
        branches[name] = body.build_graph()
    g.output(g.op("If", g.input("choice", (), BOOL), **branches), SHAPE)
    x = draw_gaussian(np.random.default_rng(0), SHAPE)
    samples = [{"x": x, "choice": np.array(choice)} for choice in (True, False)]
    result, _ = convert_to_f16(g.build_model(), tmp_path, samples)
    assert count_operators(result)["Cast"] == 3
    assert [array.dtype for array in load_constants(result).values() if array.ndim == 2] == [
        np.float16
    ] * 2


# The standard declaration has no attributes, so an example needs this one to build a valid node.
QUANTIZED_CACHE_EXAMPLES = """use std
op com.microsoft.GroupQueryAttention(q, k?, v?, past_k?, past_v?, others...)
  { num_heads: int, kv_num_heads: int, k_quant_type: string, v_quant_type: string,
    kv_cache_bit_width: int }
  -> y: q, present_k?: past_k ?? typed(q, 4), present_v?: past_v ?? typed(q, 4)

def build_cached_attention(x, cache, scale?, method?, bits?) =
  ms.GroupQueryAttention(MatMul(x, random(32, 32)), x, x, cache, cache, fill([1], 3, s32),
                         fill([], 4, s32), none, none, none, none, none, scale, scale)
    { num_heads: 2, kv_num_heads: 2, k_quant_type: method, v_quant_type: method,
      kv_cache_bit_width: bits }

example "attention with a quantized cache stays in f32" for fp16 {
  input  x: f32[1, 4, 32]
  input  cache: s8[1, 2, 4, 16]
  graph  y, keys, values = build_cached_attention(x, cache, fill([1], 0.01), "PER_TENSOR", 8)
  expect weighted_in_half, not uniform_in_half, dtype(operand(y, "q")) == f32, sqnr > 40
}

example "attention with a float cache is converted to f16" for fp16 {
  input  x: f32[1, 4, 32]
  graph  attended, _keys, _values = build_cached_attention(MatMul(x, random(32, 32)), none)
  graph  y = MatMul(attended, random(32, 32))
  expect uniform_in_half, dtype(attended) == f16, sqnr > 40
}
"""


def test_scales_of_a_quantized_attention_cache_stay_in_f32(tmp_path):
    (tmp_path / "cache.qrule").write_text(QUANTIZED_CACHE_EXAMPLES)
    process = run_qcc("test", tmp_path / "cache.qrule", status=None)
    assert process.returncode == 0, process.stdout + process.stderr
