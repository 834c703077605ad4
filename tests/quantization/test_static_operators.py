"""Every operator with a static rule gives a valid, accurate model with each activation type."""

import re

import numpy as np
import onnx
import pytest

from support.inference import compute_min_sqnr, run_model
from support.text_models import FORCE, FORMATS, Case, create_samples, draw_uniform, f32, i64

CONSTANTS = {
    "I": np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1),
    "W": draw_uniform(4, 2, 3, 3),
    "channels": draw_uniform(4, low=0.5),
    "columns": draw_uniform(6, low=0.5),
    "factors": f32([1, 1, 2, 2]),
    "low": f32(-0.5),
    "high": f32(0.25),
    "zero": i64([0]),
    "two": i64([2]),
    "three": i64([3]),
    "last": i64(3),
    "flat": i64([4, -1]),
    "twos": i64([2, 1, 1, 1]),
    "pads": i64([0, 0, 1, 1, 0, 0, 1, 1]),
}

INTEGER_KERNEL_CALLS = [
    "Add(h, x)",
    "Mul(h, h)",
    "Sigmoid(h)",
    "LeakyRelu<alpha = 0.2>(h)",
    "Relu(h)",
    "Clip(h, low, high)",
    'Clip(h, "", high)',
    "Softmax<axis = 1>(h)",
    "Concat<axis = -1>(h, x, h)",
    "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(h)",
    "GlobalAveragePool(h)",
    "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(h)",
    'Resize(h, "", factors)',
    "Transpose(h)",
    "Reshape(h, flat)",
    "Flatten(h)",
    "Squeeze(h, zero)",
    "Unsqueeze(h, two)",
    "Expand(h, twos)",
    "Tile(h, twos)",
    "Slice(h, zero, three, two)",
    "Pad(h, pads, low)",
    "Gather<axis = 2>(h, three)",
    "Where(m, h, x)",
    "Conv<group = 2, pads = [1, 1, 1, 1]>(h, W, channels)",
]
FLOAT_KERNEL_CALLS = [
    "Sub(h, columns)",
    "Tanh(h)",
    "HardSigmoid(h)",
    "HardSwish(h)",
    "Gelu(h)",
    "CumSum(h, last)",
    "AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1>(h)",
    "AveragePool<kernel_shape = [2, 2], dilations = [2, 2]>(h)",
    'Resize<mode = "linear">(h, "", factors)',
    "DepthToSpace<blocksize = 2>(h)",
    "SpaceToDepth<blocksize = 2>(h)",
]
QDQ_ONLY_CALLS = [
    "ConvTranspose(h, W)",
    "ConvTranspose<group = 2>(h, W, channels)",
    "LayerNormalization(h, columns, columns)",
    "InstanceNormalization(h, channels, channels)",
]


def build_combined_case(calls):
    """Builds one model in which each call consumes a separate quantized input."""
    body = ""
    for i, call in enumerate(calls):
        body += re.sub(r"\b[hxy]\b", rf"\g<0>{i}", f"h = Conv(x, I); y = {call};")
    samples = [
        {"m": draw_uniform(6, 6) > 0} | {f"x{i}": sample["x"] for i in range(len(calls))}
        for sample in create_samples(1, 4, 6, 6, low=-1, high=2)
    ]
    return Case(body, samples, " ".join(f"y{i}" for i in range(len(calls))), opset=21, **CONSTANTS)


def find_inaccurate_calls(result, calls, min_sqnr):
    samples = result.case.samples
    expected = run_model(result.path.with_name("float.onnx"), samples)
    failures = {}
    for optimize in (False, True):
        actual = run_model(result.path, samples, optimize)
        for i, call in enumerate(calls):
            sqnr = compute_min_sqnr(
                [[sample[i]] for sample in expected], [[sample[i]] for sample in actual]
            )
            if sqnr < min_sqnr:
                failures[call, optimize] = sqnr
    return failures


@pytest.mark.parametrize("activations", ["u8", "s8"])
def test_every_operator_is_accurate_in_qoperator_mode(activations, tmp_path):
    calls = INTEGER_KERNEL_CALLS + FLOAT_KERNEL_CALLS
    flags = (*FORCE, "--activation-type", activations)
    result = build_combined_case(calls).quantize(tmp_path, "qoperator", *flags)
    assert result.report["float"] == []
    assert find_inaccurate_calls(result, calls, 30) == {}

    # On the paths to these outputs, only the model's inputs have a QuantizeLinear.
    producers = {node.output[0]: node for node in onnx.load(result.path).graph.node}
    for i, call in enumerate(INTEGER_KERNEL_CALLS):
        assert producers[f"y{i}"].op_type == "DequantizeLinear", call
        assert producers[producers[f"y{i}"].input[0]].op_type != "QuantizeLinear", call


@pytest.mark.parametrize(
    ("activations", "min_sqnr"),
    [("u8", 30), ("s8", 30), ("u16", 35), ("s16", 35), ("u4", 8), ("s4", 8), ("f8e4m3", 20)],
)
def test_every_operator_is_accurate_in_qdq_mode(activations, min_sqnr, tmp_path):
    calls = INTEGER_KERNEL_CALLS + FLOAT_KERNEL_CALLS + QDQ_ONLY_CALLS
    result = build_combined_case(calls).quantize(
        tmp_path, "qdq", *FORCE, "--activation-type", activations
    )
    too_coarse = ["Softmax"] if activations in ("u4", "s4") else []
    assert [entry["op"] for entry in result.report["float"]] == too_coarse
    assert find_inaccurate_calls(result, calls, min_sqnr) == {}


@pytest.mark.parametrize("mode", FORMATS)
def test_argmax_and_topk_keep_their_indices(mode, tmp_path):
    """The values differ by more than a quantization step, so their order is preserved."""
    samples = [{"x": f32(np.random.default_rng(i).permutation(32)).reshape(4, 8)} for i in range(4)]
    body = "h = MatMul(x, I); best = ArgMax<axis = 1>(h); top, indices = TopK(h, three)"
    case = Case(body, samples, "best top indices", I=np.eye(8, dtype=np.float32), three=i64([3]))
    result = case.quantize(tmp_path, mode, *FORCE)
    assert result.report["float"] == []
    assert result.measure_sqnr() >= 45
