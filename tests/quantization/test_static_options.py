"""The types, options and overrides of the static modes, and their handling of subgraphs."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from support.command import RULES, run_qcc
from support.inspection import get_quantized_range, load_constants
from support.text_models import FORCE, FORMATS, Case, create_samples, draw_uniform, f32, i64

VNNI = ("--plain", "--target", "cpu-vnni")
X = create_samples(16, 8, low=-1, high=3)
W, V = draw_uniform(8, 8, low=-0.5), draw_uniform(8, 8, seed=1)

LINEAR = Case("y = Gemm(x, W, b)", X, W=W, b=draw_uniform(8))
LAYERS = Case("h = MatMul(x, W); r = Relu(h); y = MatMul(r, V)", X, W=W, V=V)
FORK = Case("h = MatMul(x, W); y = MatMul(h, V); z = MatMul(h, W)", X, "y z", W=W, V=V)
NETWORK = Case(
    """
    a = Conv(x, W, b); r = Relu(a); m = MaxPool<kernel_shape = [2, 2]>(r); p = Pad(m, pads)
    c = Conv(p, V); s = Add(c, p); u, v = Split<axis = 1>(s, sizes); g = Mul(u, v)
    f = Flatten(g); l = Gemm<transB = 1>(f, G, d); k = Clip(l, low, high)
    t = Transpose(k); y = MatMul(t, M)
    """,
    create_samples(4, 2, 6, 6),
    W=draw_uniform(4, 2, 3, 3),
    V=draw_uniform(4, 4, 1, 1) / 4,
    G=draw_uniform(6, 32) / 8,
    M=draw_uniform(4, 6),
    b=draw_uniform(4),
    d=draw_uniform(6),
    pads=i64([0, 0, 1, 1, 0, 0, 0, 0]),
    sizes=i64([2, 2]),
    low=f32(0),
    high=f32(6),
)


def get_opset(result):
    return result.report["opsets"][""]


# Types

TYPES = {
    "u8": TensorProto.UINT8,
    "s8": TensorProto.INT8,
    "u16": TensorProto.UINT16,
    "s16": TensorProto.INT16,
    "u4": TensorProto.UINT4,
    "s4": TensorProto.INT4,
    "f8e4m3": TensorProto.FLOAT8E4M3FN,
}


def get_element_type(array):
    return onnx.helper.np_dtype_to_tensor_dtype(array.dtype)


@pytest.mark.parametrize("flags", [(), ("-D", "force"), ("-D", "force", "--per-tensor")], ids=len)
@pytest.mark.parametrize(
    ("activations", "weights", "min_sqnr"),
    [
        ("u8", "u8", 28),
        ("u8", "s8", 28),
        ("s8", "s8", 28),
        ("s8", "u8", 28),
        ("u16", "s8", 33),
        ("s16", "u8", 33),
        ("u16", "u16", 70),
        ("s16", "s16", 70),
        ("u8", "s16", 28),
        ("u8", "s4", 10),
        ("u16", "u4", 10),
        ("u4", "s8", 6),
        ("s4", "s4", 6),
        ("f8e4m3", "f8e4m3", 15),
    ],
)
def test_activation_and_weight_types(activations, weights, min_sqnr, flags, tmp_path):
    types = ("--activation-type", activations, "--weight-type", weights)
    result = NETWORK.quantize(tmp_path, "qdq", "--plain", *types, *flags)
    assert get_element_type(result.get_constant_inputs("QuantizeLinear")[2]) == TYPES[activations]
    assert get_element_type(result.get_dequantize_inputs("Conv", 1)[0]) == TYPES[weights]
    assert result.measure_sqnr() >= min_sqnr


@pytest.mark.parametrize(
    ("mode", "flags", "message"),
    [
        ("dynamic", "--weight-type s4", "u8 or s8 weights"),
        ("qoperator", "--weight-type s4", "use --mode qdq for other types"),
        ("qoperator", "--activation-type u16", "use --mode qdq for other types"),
        ("qoperator", "--activation-type s8 --weight-type u8", "s8 with s8"),
        ("qdq", "--weight-type f8e4m3", "both be f8e4m3"),
        ("qdq", "--activation-type f32", "f8e4m3"),
        ("qdq", "--activation-type f8e4m3 -D reduce_range", "reduce_range"),
        ("qdq", "--activation-type f8e4m3 -D contrib_pairs", "contrib_pairs"),
        ("qdq", "--method median", "minmax"),
        ("qdq", "--method percentile -D percentile=120", "percentile"),
        ("qdq", "--method moving-average -D averaging=2", "averaging"),
        ("qdq", "-D min_range=-1", "min_range"),
        ("qdq", "--exclude nothing", "matches no node"),
        ("qdq", "--max-opset 13", "the model is at opset 17"),
        ("qoperator", "-D float_bias", "float_bias"),
    ],
)
def test_invalid_options_are_rejected(mode, flags, message, tmp_path):
    assert message in LINEAR.get_usage_error(tmp_path, mode, *flags.split())


@pytest.mark.parametrize("element", ["s4", "f8e4m3"])
def test_optimization_barriers_can_be_disabled(element, tmp_path):
    flags = ("--plain", "--activation-type", element)
    assert LINEAR.quantize(tmp_path, "qdq", *flags).operators["Sum"] == 4
    assert (
        "Sum" not in LINEAR.quantize(tmp_path, "qdq", *flags, "-D", "fence_pairs=false").operators
    )


def test_fp8_needs_opset_19(tmp_path):
    model, calib = LINEAR.write(tmp_path)
    flags = ("--calib", calib, "--activation-type", "f8e4m3", "--max-opset", 18)
    assert "requires opset 19" in run_qcc("-r", RULES, model, *flags, status=1).stderr


# Options


@pytest.mark.parametrize(
    ("flags", "scales", "zero_points", "expected_max"),
    [
        ("--per-channel", 8, {0}, 127),
        ("--per-tensor", 1, {0}, 127),
        ("-D reduce_range", 8, {0}, 64),
        ("--weight-type u8 -D weight_symmetric", 8, {128}, 255),
        ("--per-tensor -D weight_symmetric=false", 1, {-43}, 127),
    ],
)
def test_weight_options(flags, scales, zero_points, expected_max, tmp_path):
    weight = np.linspace(-0.5, 1, 64, dtype=np.float32).reshape(8, 8)
    result = Case("y = MatMul(x, W)", X, W=weight).quantize(tmp_path, "qdq", *VNNI, *flags.split())
    quantized_values, scale, zero_point = result.get_dequantize_inputs("MatMul", 1)
    assert (scale.size, set(zero_point.flat), quantized_values.max()) == (
        scales,
        zero_points,
        expected_max,
    )
    assert result.measure_sqnr() >= 30


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (-1, 3)),
        ("-D activation_symmetric", (-3, 3)),
        ("-D activation_symmetric --activation-type s8", (-3, 3)),
        ("-D min_range=10", (-1, 9)),
    ],
)
def test_activation_options(flags, expected, tmp_path):
    result = LINEAR.quantize(tmp_path, "qdq", "--plain", *flags.split())
    assert get_quantized_range(result.get_dequantize_inputs("Gemm", 0)) == pytest.approx(
        expected, abs=0.05
    )
    assert result.measure_sqnr() >= 25


@pytest.mark.parametrize(
    ("case", "option", "op", "default_count", "option_count"),
    [
        (LINEAR, "float_weights", "QuantizeLinear", 2, 3),
        (LINEAR, "float_bias", "DequantizeLinear", 4, 3),
        (LINEAR, "float_outputs=Gemm", "QuantizeLinear", 2, 1),
        (FORK, "float_outputs=Gemm,MatMul", "QuantizeLinear", 4, 2),
        (FORK, "dedicated_pairs", "QuantizeLinear", 4, 5),
        (LAYERS, "keep_activations", "Relu", 0, 1),
        (Case("h = MatMul(x, W); y = Tanh(h)", X, W=W), "force", "QuantizeLinear", 2, 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_qdq_options_change_operator_counts(
    case, option, op, default_count, option_count, tmp_path
):
    assert case.quantize(tmp_path, "qdq", "--plain").operators[op] == default_count
    result = case.quantize(tmp_path, "qdq", "--plain", "-D", option)
    assert result.operators[op] == option_count
    assert result.measure_sqnr() >= 30


@pytest.mark.parametrize(
    "option",
    ["float_weights", "float_bias", "dedicated_pairs", "keep_activations", "contrib_pairs"],
)
def test_options_on_a_whole_network(option, tmp_path):
    assert NETWORK.quantize(tmp_path, "qdq", *FORCE, "-D", option).measure_sqnr() >= 28


@pytest.mark.parametrize(
    ("flags", "domain", "version"),
    [
        ("", "", 21),
        ("-D contrib_pairs", "com.microsoft", 17),
        ("--max-opset 17", "com.microsoft", 17),
    ],
)
def test_16_bit_activations_use_opset_21_or_contrib_operators(flags, domain, version, tmp_path):
    result = LINEAR.quantize(tmp_path, "qdq", "--plain", "--activation-type", "u16", *flags.split())
    assert {node.domain for node in result.find_nodes("QuantizeLinear")} == {domain}
    assert get_opset(result) == version
    assert result.measure_sqnr() >= 35


@pytest.mark.parametrize(
    ("flags", "version", "scales"),
    [("", 13, 8), ("--max-opset 12", 12, 1), ("-D min_opset=18", 18, 8)],
)
def test_opset_flags_select_opset_and_granularity(flags, version, scales, tmp_path):
    case = Case("y = MatMul(x, W)", X, opset=11, W=W)
    result = case.quantize(tmp_path, "qdq", "--plain", *flags.split())
    assert (get_opset(result), result.get_dequantize_inputs("MatMul", 1)[1].size) == (
        version,
        scales,
    )
    assert result.measure_sqnr() >= 30


def test_range_tolerance(tmp_path):
    samples = [{"x": sample["x"] * f32([8] * 4 + [1] * 4)} for sample in X]
    case = Case("y, z = Split<axis = 1>(x)", samples, "y z")
    assert "differ too much to share a scale" in case.quantize(
        tmp_path, "qdq", *FORCE
    ).get_float_reason("Split")
    assert not case.quantize(tmp_path, "qdq", *FORCE, "-D", "range_tolerance=10").get_float_reason(
        "Split"
    )


@pytest.mark.parametrize(
    ("options", "is_quantized"),
    [("", False), ("min_stored_size=64", True), ("min_stored_size=64 min_stored_sqnr=60", False)],
)
def test_weight_only_size_and_sqnr_thresholds(options, is_quantized, tmp_path):
    case = Case("y = ConvTranspose(x, W)", create_samples(1, 4, 3, 3), W=draw_uniform(4, 4, 2, 2))
    result = case.quantize(tmp_path, "qoperator", "--plain", *(f"-D{o}" for o in options.split()))
    assert (
        any(array.dtype == np.int8 for array in load_constants(result.path).values())
        == is_quantized
    )
    assert result.measure_sqnr() >= 35


@pytest.mark.parametrize("mode", ["dynamic", *FORMATS])
@pytest.mark.parametrize(
    ("flags", "float_weights"),
    [
        ("--include MatMul_h", {"V"}),
        ("--exclude *_h", {"W"}),
        ("--include op:MatMul --exclude MatMul_y", {"V"}),
        ("--exclude op:MatMul", {"W", "V"}),
    ],
)
def test_include_and_exclude_select_nodes(flags, float_weights, mode, tmp_path):
    result = LAYERS.quantize(tmp_path, mode, "--plain", *flags.split())
    assert {"W", "V"} & set(load_constants(result.path)) == float_weights
    assert result.measure_sqnr() >= 30


# Overrides


def quantize_with_rules(tmp_path, rules, case=LAYERS, mode="qdq"):
    return case.quantize(tmp_path, mode, *VNNI, rules=rules)


def test_pin_parameters(tmp_path):
    result = quantize_with_rules(tmp_path, 'pin "x" { type: s8, scale: 0.03125, zero_point: -5 }')
    _, scale, zero_point = result.get_dequantize_inputs("MatMul", 0)
    assert (scale, zero_point, zero_point.dtype) == (0.03125, -5, np.int8)
    assert result.measure_sqnr() >= 30


@pytest.mark.parametrize(
    ("arguments", "expected"), [("range: [-2, 6]", (-2, 6)), ("symmetric: true", (-3, 3))]
)
def test_pin_range(arguments, expected, tmp_path):
    result = quantize_with_rules(tmp_path, f'pin "x" {{ {arguments} }}')
    assert get_quantized_range(result.get_dequantize_inputs("MatMul", 0)) == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.parametrize(
    ("arguments", "element", "scales", "expected_max"),
    [
        ("axis: none", "s8", 1, 127),
        ("reduced: true", "s8", 8, 64),
        ("type: u8, symmetric: false", "u8", 8, 255),
        ("type: s4", "s4", 8, 7),
        ("scale: 0.01", "s8", 1, np.rint(W.max() * 100)),
        ("scale: fill([8], 0.02), axis: 1", "s8", 8, np.rint(W.max() * 50)),
        ("range: [-2, 2]", "s8", 1, np.rint(W.max() * 63.5)),
    ],
)
def test_pin_weight(arguments, element, scales, expected_max, tmp_path):
    result = quantize_with_rules(tmp_path, f'pin "W" {{ {arguments} }}')
    quantized_values, scale, _ = result.get_dequantize_inputs("MatMul", 1)
    assert (get_element_type(quantized_values), scale.size) == (TYPES[element], scales)
    assert quantized_values.astype(int).max() == expected_max
    assert result.measure_sqnr() >= 15


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("element", ["s8", "u16"])
@pytest.mark.parametrize("name", ["x", "h", "r", "y"])
def test_pin_mixes_types(name, element, mode, tmp_path):
    result = quantize_with_rules(tmp_path, f'pin "{name}" {{ type: {element} }}', mode=mode)
    zero_points = {
        get_element_type(array) for array in load_constants(result.path).values() if array.ndim == 0
    }
    assert {TYPES[element], TYPES["u8"]} <= zero_points
    assert result.measure_sqnr() >= 30


def test_pin_that_matches_no_value_warns(tmp_path):
    assert "named 'absent'" in quantize_with_rules(tmp_path, 'pin "absent" { type: s8 }').messages


def test_pin_fixes_the_output_of_sigmoid(tmp_path):
    rules = 'pin "y" { scale: 1 / 256, zero_point: 0 }'
    case = Case("h = MatMul(x, W); y = Sigmoid(h)", X, W=W)
    result = case.quantize(tmp_path, "qoperator", *FORCE, rules=rules)
    assert result.get_constant_inputs("QLinearSigmoid")[3:] == [1 / 256, 0]


def test_pinned_scale_is_not_adjusted_for_the_bias(tmp_path):
    case = Case("y = Gemm(x, W, b)", X, W=W * f32(1e-8), b=draw_uniform(8))
    assert quantize_with_rules(tmp_path, 'pin "W" { scale: 1e-10 }', case).get_dequantize_inputs(
        "Gemm", 1
    )[1] == f32(1e-10)


def test_disabled_rule_leaves_activation_matmul_in_float(tmp_path):
    case = Case("h = MatMul(x, W); y = MatMul(h, x)", create_samples(8, 8), W=W)
    assert quantize_with_rules(tmp_path, "", case, "qoperator").operators["QLinearMatMul"] == 2
    result = quantize_with_rules(tmp_path, "disable matmul_of_activations", case, "qoperator")
    assert result.operators["QLinearMatMul"] == result.operators["MatMul"] == 1


def test_tune_requantizes_for_one_consumer(tmp_path):
    rules = 'tune wide { match y = MatMul(_, _) when named(y, "*_z") set activation_type = u16 }'
    result = quantize_with_rules(tmp_path, rules, FORK)
    constants = load_constants(result.path)
    types = {
        node.output[0]: constants[node.input[2]].dtype
        for node in result.find_nodes("DequantizeLinear")
    }
    assert [types[node.input[0]] for node in result.find_nodes("MatMul")] == [
        "uint8",
        "uint8",
        "uint16",
    ]
    assert result.measure_sqnr() >= 30


@pytest.mark.parametrize("mode", FORMATS)
def test_tune_one_operator(mode, tmp_path):
    rules = "tune coarse { match Conv(...) set per_channel = false }"
    result = quantize_with_rules(tmp_path, rules, NETWORK, mode)
    sizes = {name: array.size for name, array in load_constants(result.path).items()}
    assert (sizes["W_scale"], sizes["G_scale"]) == (1, 6)
    assert result.measure_sqnr() >= 28


# Subgraphs

LARGE = draw_uniform(64, 64) / 4
BODIES = {
    "If": """
        y = If(c) <then_branch = a () => (float[4, 64] t) { t = MatMul(x, W) },
                   else_branch = b () => (float[4, 64] e) { n = Neg(x) e = MatMul(n, V) }>""",
    "Loop": """
        y = Loop(count, "", x) <body = b (int64 i, bool go, float[4, 64] s)
                                      => (bool on, float[4, 64] t) {
            on = Identity(go) h = MatMul(s, W) r = Relu(h) t = MatMul(r, V) }>""",
    "Scan": """
        y = Scan(x) <num_scan_inputs = 1, body = b (float[64] row) => (float[64] t) {
            h = MatMul(row, W) t = MatMul(h, V) }>""",
}


def build_subgraph_case(op, conditions):
    samples = [
        {**x, "c": np.array(c)} for x, c in zip(create_samples(4, 64), conditions, strict=True)
    ]
    body = f"{BODIES[op]}; z = Reshape(y, flat)"
    return Case(body, samples, "z", W=LARGE, V=LARGE[::-1].copy(), count=i64(2), flat=i64([-1]))


def find_large_float_constants(result):
    return [
        n for n, a in load_constants(result.path).items() if a.size >= 4096 and a.dtype.kind == "f"
    ]


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("op", BODIES)
def test_subgraphs_are_calibrated(op, mode, tmp_path):
    result = build_subgraph_case(op, [True, False] * 2).quantize(tmp_path, mode, "--plain")
    assert result.report["rules"]["matmul"] == 2
    assert result.operators["QLinearMatMul"] == (2 if mode == "qoperator" else 0)
    assert not find_large_float_constants(result) and "no sample reached" not in result.messages
    assert result.measure_sqnr() >= 28


@pytest.mark.parametrize("mode", FORMATS)
def test_unreached_branch_has_only_its_weight_quantized(mode, tmp_path):
    result = build_subgraph_case("If", [True] * 4).quantize(tmp_path, mode, "--plain")
    assert result.report["rules"]["matmul"] == result.report["rules"]["matmul_storage"] == 1
    assert not find_large_float_constants(result)
    assert re.search("no sample reached 1 subgraph.*not evaluated", result.messages)
    assert result.measure_sqnr(build_subgraph_case("If", [False] * 4).samples) >= 40
