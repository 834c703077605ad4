"""Static modes write the same constants as ONNX Runtime's quantizer, and accept its models."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as reference

from support.command import RULES, run_qcc
from support.graph_builder import create_gaussian_feed, draw_samples
from support.inference import compute_min_sqnr, run_model
from support.inspection import load_constants
from support.text_models import FORCE, FORMATS, Case, Result, create_samples, draw_uniform, f32, i64

TYPES = {"u8": reference.QuantType.QUInt8, "s8": reference.QuantType.QInt8}


class Reader(reference.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def quantize_with_onnxruntime(model, samples, mode, activations, weights, per_channel, **extra):
    output = model.with_name("reference.onnx")
    reference.quantize_static(
        model,
        output,
        Reader(samples),
        reference.QuantFormat.QDQ if mode == "qdq" else reference.QuantFormat.QOperator,
        activation_type=TYPES[activations],
        weight_type=TYPES[weights],
        per_channel=per_channel,
        extra_options=extra,
    )
    return output


# Identical constants

IMAGES, ROWS = create_samples(1, 4, 6, 6, low=-0.7, high=2), create_samples(4, 16, low=-0.7, high=2)


def create_weight(*shape):
    return draw_uniform(*shape, low=-0.6) * draw_uniform(shape[0], *[1] * (len(shape) - 1), low=0.1)


OPERATORS = {
    "Conv": Case("y = Conv(x, W, b)", IMAGES, W=create_weight(6, 4, 3, 3), b=draw_uniform(6)),
    "Conv_depthwise": Case(
        "y = Conv<group = 4>(x, W, b)", IMAGES, W=create_weight(4, 1, 3, 3), b=draw_uniform(4)
    ),
    "ConvTranspose": Case(
        "y = ConvTranspose(x, W, b)", IMAGES, W=create_weight(4, 6, 2, 2), b=draw_uniform(6)
    ),
    "Gemm": Case("y = Gemm(x, W, b)", ROWS, W=create_weight(16, 6), b=draw_uniform(6)),
    "Gemm_transposed": Case(
        "y = Gemm<transB = 1>(x, W, b)", ROWS, W=create_weight(6, 16), b=draw_uniform(6)
    ),
    "MatMul": Case("y = MatMul(x, W)", ROWS, W=create_weight(16, 6)),
    "Add": Case("y = Add(x, c)", ROWS, c=create_weight(16)),
    "Mul": Case("y = Mul(x, c)", ROWS, c=create_weight(16)),
    "Concat": Case("y = Concat<axis = 0>(x, c)", ROWS, c=2 * create_weight(8, 16)),
    "Where": Case(
        "y = Where(m, x, c)",
        create_samples(4, 16, m=draw_uniform(4, 16) > 0),
        c=create_weight(4, 16),
    ),
    "Gather": Case("y = Gather(E, i)", [{"i": np.arange(16)}], E=create_weight(16, 8)),
    "LayerNormalization": Case(
        "y = LayerNormalization(x, g, b)", ROWS, g=draw_uniform(16, low=0.5), b=draw_uniform(16)
    ),
    "InstanceNormalization": Case(
        "y = InstanceNormalization(x, g, b)", IMAGES, g=draw_uniform(4, low=0.5), b=draw_uniform(4)
    ),
}
PRODUCT_OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def list_configurations():
    for name in OPERATORS:
        op = name.split("_")[0]
        only_qdq = op == "ConvTranspose" or op.endswith("Normalization")
        for mode in ["qdq"] if only_qdq else FORMATS:
            for types in ("u8-s8", "s8-s8", "u8-u8"):
                yield name, mode, types, "per-tensor"
                # With a scale for each channel, the reference makes u8 weights s8 or symmetric.
                if op in PRODUCT_OPERATORS and types != "u8-u8":
                    yield name, mode, types, "per-channel"


def collect_quantized_constants(path):
    """Returns the bytes of the quantized constants, and of their and the input's scales."""
    constants, graph = load_constants(path), onnx.load(path).graph
    large = {name: array for name, array in constants.items() if array.size > 1}
    tables = {node.output[0] for node in graph.node if node.op_type == "Gather"}
    entries = {(array.dtype.name, array.shape, array.tobytes()) for array in large.values()}
    for node in graph.node:
        for input_index, name in enumerate(node.input[:-2]):
            scale, zero_point = (constants.get(node.input[input_index + i]) for i in (1, 2))
            is_quantized = name in tables or (name in large and constants[name].dtype.kind != "f")
            if (is_quantized or name == "x") and scale is not None and scale.dtype.kind == "f":
                entries.add(("parameters", scale.tobytes(), zero_point.tobytes()))
    return entries


@pytest.mark.parametrize(("name", "mode", "types", "granularity"), list(list_configurations()))
def test_constants_are_bit_identical(name, mode, types, granularity, tmp_path):
    """The operator reads the model's input, so both quantizers see the same range."""
    case, (activations, weights) = OPERATORS[name], types.split("-")
    flags = ["--activation-type", activations, "--weight-type", weights, f"--{granularity}"]
    extra = {"ForceQuantizeNoInputCheck": True}
    if mode == "qoperator" and types == "s8-s8" and name.split("_")[0] not in PRODUCT_OPERATORS:
        # In QOperator format only, the reference treats every constant as a weight.
        extra["WeightSymmetric"] = False
    qcc_output = case.quantize(tmp_path, mode, *FORCE, "--target", "cpu-vnni", *flags).path
    reference_output = quantize_with_onnxruntime(
        qcc_output.with_name("float.onnx"),
        case.samples,
        mode,
        activations,
        weights,
        granularity == "per-channel",
        **extra,
    )
    expected = collect_quantized_constants(reference_output)
    assert {"int8", "uint8"} & {entry[0] for entry in expected}
    assert collect_quantized_constants(qcc_output) == expected


# Lowering the reference's QDQ models without samples


def draw_normal(*shape, seed):
    fan_in = np.prod(shape[1:]) if len(shape) == 4 else shape[0]
    return f32(np.random.default_rng(seed).standard_normal(shape) / np.sqrt(fan_in))


CNN = Case(
    """
    a = Conv<pads = [1, 1, 1, 1]>(x, W1, b1); b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<pads = [1, 1, 1, 1]>(c, W2, b2); e = Relu(d)
    f = Conv<pads = [1, 1, 1, 1], group = 8>(e, W3)
    g = Add(f, c); h = Relu(g)
    i = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(h)
    j = Sigmoid(i); k = Mul(i, j); l = Concat<axis = 1>(k, i)
    m = GlobalAveragePool(l); n = Flatten(m)
    y = Gemm<transB = 1>(n, W4, b4)
    """,
    draw_samples(create_gaussian_feed((4, 3, 16, 16)), 8),
    W1=draw_normal(8, 3, 3, 3, seed=1),
    W2=draw_normal(8, 8, 3, 3, seed=2),
    W3=draw_normal(8, 1, 3, 3, seed=3),
    W4=draw_normal(40, 16, seed=4),
    b1=draw_normal(8, seed=5),
    b2=draw_normal(8, seed=6),
    b4=draw_normal(40, seed=7),
)

TRANSFORMER = Case(
    """
    n = LayerNormalization(x, gain, shift)
    all = MatMul(n, Wqkv); biased = Add(all, bqkv); heads = Reshape(biased, by_head)
    turned = Transpose<perm = [1, 0, 2]>(heads); q, k, v = Split<axis = 2>(turned)
    kt = Transpose<perm = [0, 2, 1]>(k); scores = MatMul(q, kt); scaled = Mul(scores, factor)
    p = Softmax(scaled); mixed = MatMul(p, v)
    back = Transpose<perm = [1, 0, 2]>(mixed); merged = Reshape(back, flat)
    o = MatMul(merged, Wo); r = Add(o, x)
    up = MatMul(r, Wup); positive = Relu(up); down = MatMul(positive, Wdown); y = Add(down, r)
    """,
    draw_samples(create_gaussian_feed((16, 32)), 8),
    gain=draw_uniform(32, low=0.5),
    shift=draw_normal(32, seed=1),
    Wqkv=draw_normal(32, 96, seed=2),
    bqkv=draw_normal(96, seed=3),
    Wo=draw_normal(32, 32, seed=4),
    Wup=draw_normal(32, 64, seed=5),
    Wdown=draw_normal(64, 32, seed=6),
    by_head=i64([16, 2, 48]),
    flat=i64([16, 32]),
    factor=f32(0.25),
)

CONVERSIONS = {"QuantizeLinear", "DequantizeLinear"}
DATA_MOVEMENT_OPERATORS = {"MaxPool", "Flatten", "Reshape", "Transpose", "Split"}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", TYPES)
@pytest.mark.parametrize(
    ("case", "float_operators"),
    [(CNN, set()), (TRANSFORMER, {"LayerNormalization"})],
    ids=["cnn", "transformer"],
)
def test_qdq_is_lowered_without_samples(case, float_operators, activations, per_channel, tmp_path):
    original, _ = case.write(tmp_path)
    reference_output = quantize_with_onnxruntime(
        original, case.samples, "qdq", activations, "s8", per_channel
    )
    qcc_output = original.with_name("lowered.onnx")
    process = run_qcc(
        "-r", RULES, reference_output, "-o", qcc_output, "--mode", "qoperator", "--json"
    )
    onnx.checker.check_model(qcc_output, full_check=True)
    result = Result(case, qcc_output, json.loads(process.stdout), process.stderr)

    other_operators = {op for op in result.operators if not op.startswith(("QLinear", "QGemm"))}
    assert other_operators - CONVERSIONS - DATA_MOVEMENT_OPERATORS == float_operators
    assert result.operators["QuantizeLinear"] <= 3
    expected = run_model(original, case.samples)
    reference_sqnr = compute_min_sqnr(expected, run_model(reference_output, case.samples))
    assert reference_sqnr > 15
    assert result.measure_sqnr() >= reference_sqnr - 0.5
