"""Models that ONNX Runtime's quantizer mishandles, and every branch of the core operators' rules.

Each case runs with default flags, and then with forced quantization and without the precision
search, which could hide an incorrect rule.
"""

import numpy as np
import pytest

from support.text_models import FORCE, FORMATS, Case, create_samples, draw_uniform, f32, i64

MIN_SQNR = 30

EYE = np.eye(8, dtype=np.float32)
UNEVEN = f32(np.logspace(-2, 0, 8))
PADS = i64([0, 1, 0, 1])
X = create_samples(4, 8)
F16_SAMPLES = [{"x": sample["x"].astype(np.float16)} for sample in X]
TABLE = draw_uniform(64, 32)
ROWS = [{"i": np.arange(63)}]


def build_quantized_input_case(body, samples=X, outputs="y", **arguments):
    """`h` equals `x`, but its producer is an operator that is always quantized."""
    return Case(f"h = MatMul(x, I); {body}", samples, outputs, I=EYE, **arguments)


def expect_rules(case, *rules, lowered=None, float_op=None):
    """With FORCE, `rules` apply, `lowered` applies in QOperator, and `float_op` stays float."""
    return case, set(rules), lowered, float_op


def expect_pad(case):
    return expect_rules(case, "pad_keeps_scale", lowered="pad_codes")


def expect_pad_before_pool(value):
    body = "g = Pad(h, p, c); y = MaxPool<kernel_shape = [3]>(g)"
    return expect_pad(
        build_quantized_input_case(
            body, create_samples(1, 4, 8), p=i64([0, 0, 1, 0, 0, 1]), c=f32(value)
        )
    )


TWO_PADS = "g = MatMul(x, J); y = Pad(h, p, c); z = Pad(g, p, c)"
PREQUANTIZED = "q = QuantizeLinear(x, s, zp); h = DequantizeLinear(q, s, zp);"
PREQUANTIZED_PARAMETERS = {"s": f32(0.01), "zp": np.array(128, np.uint8)}

PAD = {
    "no_value": expect_pad(build_quantized_input_case("y = Pad(h, p)", p=PADS)),
    "zero": expect_pad(build_quantized_input_case("y = Pad(h, p, c)", p=PADS, c=f32(0))),
    "value_in_range": expect_pad(
        build_quantized_input_case("y = Pad(h, p, c)", p=PADS, c=f32(0.5))
    ),
    "value_out_of_range": expect_pad(
        build_quantized_input_case("y = Pad(h, p, c)", p=PADS, c=f32(5))
    ),
    "value_of_rank_1": expect_pad(
        build_quantized_input_case("y = Pad(h, p, c)", p=PADS, c=f32([2]))
    ),
    "value_in_a_node": expect_pad(
        build_quantized_input_case("c = Constant<value = float {2}>(); y = Pad(h, p, c)", p=PADS)
    ),
    "value_far_away": expect_rules(
        build_quantized_input_case("y = Pad(h, p, c)", p=PADS, c=f32(1e3)), float_op="Pad"
    ),
    "value_at_run_time": expect_pad(
        build_quantized_input_case("y = Pad(h, p, c)", create_samples(4, 8, c=f32(5)), p=PADS)
    ),
    "quantized_value": expect_pad(
        build_quantized_input_case(
            "c = Mul(s, k); y = Pad(h, p, c)", create_samples(4, 8, s=f32(1)), p=PADS, k=f32(0.5)
        )
    ),
    "shared_value": expect_pad(
        build_quantized_input_case(TWO_PADS, X, "y z", J=10 * EYE, p=PADS, c=f32(0.5))
    ),
    "shared_value_at_run_time": expect_pad(
        build_quantized_input_case(
            TWO_PADS, create_samples(4, 8, c=f32(0.5)), "y z", J=10 * EYE, p=PADS
        )
    ),
    "value_also_read_by_sub": expect_pad(
        build_quantized_input_case("y = Pad(h, p, c); z = Sub(x, c)", X, "y z", p=PADS, c=f32(0.5))
    ),
    "minus_infinity_before_max_pool": expect_pad_before_pool(-np.inf),
    "lowest_float_before_max_pool": expect_pad_before_pool(-3.4e38),
    "minus_infinity_before_softmax": expect_rules(
        build_quantized_input_case("g = Pad(h, p, c); y = Softmax(g)", p=PADS, c=f32(-np.inf)),
        float_op="Pad",
    ),
    "axes": expect_pad(
        build_quantized_input_case('y = Pad(h, p, "", a)', opset=18, p=i64([1, 1]), a=i64([1]))
    ),
    "negative_pads": expect_pad(build_quantized_input_case("y = Pad(h, p)", p=i64([0, -1, 0, 2]))),
    **{
        f"attributes_at_opset_{opset}": expect_pad(
            build_quantized_input_case("y = Pad<pads = [0, 1, 0, 1], value = 5.0>(h)", opset=opset)
        )
        for opset in (9, 10)
    },
    **{
        f"{mode}_with_unused_value": expect_pad(
            build_quantized_input_case(
                f'y = Pad<mode = "{mode}">(h, p, c)', opset=19, p=PADS, c=f32(1e9)
            )
        )
        for mode in ("reflect", "edge", "wrap")
    },
    "prequantized_input": expect_pad(
        Case(f"{PREQUANTIZED} y = Pad(h, p)", X, p=PADS, **PREQUANTIZED_PARAMETERS)
    ),
    "value_outside_prequantized_range": expect_rules(
        Case(f"{PREQUANTIZED} y = Pad(h, p, c)", X, p=PADS, c=f32(3), **PREQUANTIZED_PARAMETERS)
    ),
    "integers": expect_rules(
        build_quantized_input_case(
            "y = Pad(k, p)", create_samples(4, 8, k=i64([[1, 2]])), "y h", p=PADS
        ),
        float_op="Pad",
    ),
    "then_relu": expect_pad(build_quantized_input_case("a = Pad(h, p); y = Relu(a)", p=PADS)),
}


def expect_split(case):
    return expect_rules(case, "split_keeps_scale", lowered="split_codes")


UNEVEN_SAMPLES = [{"x": sample["x"] * f32([100] * 4 + [0.1] * 4)} for sample in X]

SPLIT = {
    "even": expect_split(build_quantized_input_case("y, z = Split<axis = 1>(h)", X, "y z")),
    "sizes": expect_split(
        build_quantized_input_case("y, z = Split<axis = -1>(h, s)", X, "y z", s=i64([3, 5]))
    ),
    "sizes_as_attribute": expect_split(
        build_quantized_input_case("y, z = Split<axis = 1, split = [3, 5]>(h)", X, "y z", opset=11)
    ),
    "num_outputs": expect_split(
        build_quantized_input_case(
            "y, z, w = Split<axis = 1, num_outputs = 3>(h)", X, "y z w", opset=18
        )
    ),
    "unused_output": expect_split(
        build_quantized_input_case("y, z = Split<axis = 1>(h)", UNEVEN_SAMPLES)
    ),
    "float_input": expect_split(Case("y, z = Split<axis = 1>(x)", X, "y z")),
    "outputs_with_different_ranges": expect_rules(
        Case("y, z = Split<axis = 1>(x)", UNEVEN_SAMPLES, "y z"), float_op="Split"
    ),
    "prequantized_input": expect_split(
        Case(f"{PREQUANTIZED} y, z = Split<axis = 1>(h)", X, "y z", **PREQUANTIZED_PARAMETERS)
    ),
    "then_relu": expect_split(
        build_quantized_input_case("a, z = Split<axis = 1>(h); y = Relu(a)", X, "y z")
    ),
    "of_a_weight": expect_rules(
        Case("y = MatMul(x, W); a, z = Split<axis = 1>(W)", X, "y z", W=draw_uniform(8, 8)),
        "matmul",
    ),
}


def build_masked_softmax(value):
    samples = create_samples(8, 8, low=-4, high=4, m=np.tril(np.ones((8, 8), bool)))
    return build_quantized_input_case("w = Where(m, h, c); y = Softmax(w)", samples, c=f32(value))


def expect_where(case):
    return expect_rules(case, "where", lowered="qlinear_where")


MASKED_SAMPLES = create_samples(4, 8, m=draw_uniform(4, 8) > 0)

WHERE = {
    "one_branch_quantized": expect_where(
        build_quantized_input_case("y = Where(m, h, x)", MASKED_SAMPLES)
    ),
    "both_branches_quantized": expect_where(
        build_quantized_input_case(
            "g = MatMul(x, J); y = Where(m, h, g)", MASKED_SAMPLES, J=-2 * EYE
        )
    ),
    "branch_is_an_output": expect_where(
        build_quantized_input_case("y = Where(m, h, x)", MASKED_SAMPLES, "y h")
    ),
    "constant_first": expect_where(
        build_quantized_input_case("y = Where(m, c, h)", MASKED_SAMPLES, c=f32(2))
    ),
    "constant_zero": expect_where(
        build_quantized_input_case("y = Where(m, h, c)", MASKED_SAMPLES, c=f32(0))
    ),
    "broadcast": expect_where(
        build_quantized_input_case(
            "y = Where(m, h, c)", create_samples(4, 8, m=draw_uniform(4, 1) > 0), c=draw_uniform(8)
        )
    ),
    "mild_mask": expect_where(build_masked_softmax(-10)),
    **{
        f"mask_of_{-c:g}": expect_rules(build_masked_softmax(c), float_op="Where")
        for c in (-1e4, -3.4e38, -np.inf)
    },
    "integers": expect_rules(
        Case(
            "k = Where(m, a, b); g = Cast<to = 1>(k); y = MatMul(g, I)",
            [{"m": draw_uniform(4, 8) > 0}],
            I=EYE,
            a=i64(1),
            b=i64(0),
        ),
        float_op="Where",
    ),
}


def expect_table_gather(case, *rules):
    return expect_rules(case, "gather_table", "gather_rows", *rules)


def build_tied_weight_case(body, indices):
    return Case(body, create_samples(4, 64, i=i64(indices)), "y z", E=TABLE * np.repeat(UNEVEN, 4))


def expect_activation_gather(case):
    return expect_rules(case, "gather_keeps_scale", lowered="gather_codes")


GATHER = {
    "table": expect_table_gather(Case("y = Gather(E, i)", ROWS, E=TABLE)),
    "columns": expect_table_gather(Case("y = Gather<axis = -1>(E, i)", ROWS, E=TABLE.T.copy())),
    "one_large_row": expect_table_gather(
        Case("y = Gather(E, i)", ROWS, E=TABLE * f32([[1]] * 63 + [[1e3]]))
    ),
    "scalar_index": expect_table_gather(Case("y = Gather(E, i)", [{"i": i64(-2)}], E=TABLE)),
    "small_table": expect_rules(
        build_quantized_input_case("y = Gather(I, i)", create_samples(4, 8, i=i64([1])), "y h"),
        float_op="Gather",
    ),
    "then_relu": expect_table_gather(Case("a = Gather(E, i); y = Relu(a)", ROWS, E=TABLE)),
    "tied_matmul_first": expect_table_gather(
        build_tied_weight_case("y = MatMul(x, E); z = Gather(E, i)", [0, 3, 5]), "matmul"
    ),
    "tied_gather_first": expect_table_gather(
        build_tied_weight_case("z = Gather(E, i); y = MatMul(x, E)", [[0, 3, 5]]), "matmul"
    ),
    "tied_to_transposed_gemm": expect_table_gather(
        Case(
            "z = Gather(E, i); y = Gemm<transB = 1>(x, E)",
            create_samples(4, 32, i=i64([0, 3, 63])),
            "y z",
            E=TABLE * np.repeat(UNEVEN, 8)[:, None],
        ),
        "gemm",
    ),
    "data": expect_activation_gather(
        build_quantized_input_case("y = Gather<axis = 1>(h, i)", i=i64([0, 3, 5]))
    ),
    "elements": expect_activation_gather(
        build_quantized_input_case("y = GatherElements(h, i)", i=i64([[0, 1, 2, 3] * 2] * 2))
    ),
    "small_part_of_data": expect_rules(
        Case("y = Gather<axis = 1>(x, i)", UNEVEN_SAMPLES, i=i64([5])), float_op="Gather"
    ),
    "integers": expect_rules(
        Case(
            "k = Gather(E, i); g = Cast<to = 1>(k); y = MatMul(g, W)",
            ROWS,
            E=np.arange(2048).reshape(64, 32),
            W=draw_uniform(32, 8, low=0),
        ),
        float_op="Gather",
    ),
}


def expect_matmul(weight, samples=X, **arguments):
    case = Case("y = MatMul(x, W)", samples, W=weight, **arguments)
    return expect_rules(case, "matmul", lowered="qlinear_matmul")


def expect_gemm(body, samples=X, outputs="y", **constants):
    return expect_rules(Case(body, samples, outputs, **constants), "gemm", lowered="qgemm")


SQUARE = draw_uniform(8, 8) * UNEVEN
BIAS = f32([1, -1, 2, -2])
AFFINE = "y = Gemm(x, W, b)"

MATMUL = {
    **{
        f"weight_{'x'.join(map(str, shape))}": expect_matmul(
            draw_uniform(*shape), create_samples(2, 4, 8)
        )
        for shape in ((8,), (8, 4), (2, 8, 4), (2, 8, 8), (1, 8, 8))
    },
    "vector_input": expect_matmul(SQUARE, create_samples(8)),
    "weight_first": expect_rules(
        Case("y = MatMul(W, x)", create_samples(8, 4), W=SQUARE),
        "matmul_weight_first",
        lowered="qlinear_matmul",
    ),
    "two_activations": expect_rules(
        Case("y = MatMul(x, b)", create_samples(2, 4, 8, b=draw_uniform(8, 4))),
        "matmul_of_activations",
        lowered="qlinear_matmul",
    ),
    "one_activation_twice": expect_rules(
        Case("y = MatMul(x, x)", create_samples(8, 8)), "matmul_of_activations"
    ),
    "integers": expect_rules(
        build_quantized_input_case(
            "y = MatMul(k, K)", create_samples(4, 8, k=i64([[1, 2]])), "y h", K=i64([[3], [4]])
        ),
        "matmul",
    ),
    "one_weight_two_axes": expect_gemm(
        "y = MatMul(x, W); z = Gemm<transB = 1>(x, W)", X, "y z", W=SQUARE
    ),
    "one_weight_transposed_twice": expect_gemm(
        "y = Gemm<transB = 1>(x, W); n = Neg(x); z = Gemm<transB = 1>(n, W)", X, "y z", W=SQUARE
    ),
    "zero_weight": expect_rules(Case("h = MatMul(x, W); y = Add(h, x)", X, W=0 * EYE), "matmul"),
    "zero_column_with_bias": expect_gemm(
        AFFINE,
        create_samples(4, 8, low=-100, high=100),
        W=draw_uniform(8, 4) * f32([0, 1e-3, 1e-3, 1e-3]),
        b=f32([0.1, 0, 0, 0]),
    ),
    "tiny_column_with_bias": expect_gemm(
        AFFINE, W=draw_uniform(8, 4) * f32([1e-8, 1, 1, 1]), b=BIAS
    ),
    "tiny_weight_with_bias": expect_gemm(AFFINE, W=draw_uniform(8, 4) * f32(1e-8), b=BIAS),
    "bias_leaves_room_for_products": expect_gemm(
        AFFINE,
        create_samples(4, 256, low=0),
        W=draw_uniform(256, 2, low=0.5) * f32(1e-5),
        b=f32([2, 1]),
    ),
    "alpha": expect_gemm("y = Gemm<alpha = 2.0>(x, W, b)", W=draw_uniform(8, 4), b=BIAS),
    "beta": expect_gemm("y = Gemm<beta = 2.0>(x, W, b)", W=draw_uniform(8, 4), b=BIAS),
    "bias_at_run_time": expect_gemm(
        "y = Gemm<beta = 2.0>(x, W, b)", create_samples(4, 8, b=BIAS), W=draw_uniform(8, 4)
    ),
    "shared_bias": expect_gemm(
        f"{AFFINE}; z = Gemm(x, V, b)",
        X,
        "y z",
        W=draw_uniform(8, 4) / 10,
        V=draw_uniform(8, 4),
        b=BIAS,
    ),
    "f16": expect_matmul(SQUARE.astype(np.float16), F16_SAMPLES, opset=19),
    "f16_small_weight": expect_matmul(
        (draw_uniform(8, 8) / 200).astype(np.float16), F16_SAMPLES, opset=19
    ),
    "opset_12": expect_matmul(SQUARE, opset=12),
    "opset_10_positive_input": expect_matmul(
        draw_uniform(8, 8, low=0), create_samples(4, 8, low=1, high=2), opset=10
    ),
}

BRANCHES = """
    y = If(c) <then_branch = a () => (float[4, 8] t) { t = Neg(h) },
               else_branch = b () => (float[4, 8] e) { e = Abs(h) }>"""

OTHERS = {
    "relu": expect_rules(
        build_quantized_input_case("y = Relu(h)"), "clip_sets_range", "drop_redundant_relu"
    ),
    "relu_after_reshape": expect_rules(
        build_quantized_input_case("a = Reshape(h, s); y = Relu(a)", s=i64([-1]))
    ),
    "relu_of_an_output": expect_rules(
        build_quantized_input_case("y = Relu(h)", X, "h y"), lowered="relu_codes"
    ),
    "relu_and_another_consumer": expect_rules(
        build_quantized_input_case("y = Relu(h); z = Neg(h)", X, "y z"), lowered="relu_codes"
    ),
    "clip_above_zero": expect_rules(
        build_quantized_input_case("y = Clip(h, a, b)", a=f32(0.5), b=f32(1)),
        lowered="clip_codes",
    ),
    "branch_consumes_quantized_value": expect_rules(
        build_quantized_input_case(BRANCHES, create_samples(4, 8, c=np.array(True))), "matmul"
    ),
}

GROUPS = {"pad": PAD, "split": SPLIT, "where": WHERE, "gather": GATHER, "matmul": MATMUL}
CASES = OTHERS | {f"{op}_{name}": row for op, rows in GROUPS.items() for name, row in rows.items()}


def parametrize_cases(*names):
    return pytest.mark.parametrize("case", [CASES[name][0] for name in names], ids=names)


@pytest.mark.parametrize("mode", ["dynamic", *FORMATS])
@parametrize_cases(*CASES)
def test_case_is_accurate_with_default_flags(case, mode, tmp_path):
    assert case.quantize(tmp_path, mode).measure_sqnr() >= MIN_SQNR


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("name", CASES)
def test_forced_case_is_accurate_and_applies_its_rules(name, mode, tmp_path):
    case, rules, lowered, float_op = CASES[name]
    result = case.quantize(tmp_path, mode, *FORCE)
    assert result.measure_sqnr() >= MIN_SQNR
    assert rules <= result.rules
    assert not lowered or (lowered in result.rules) == (mode == "qoperator")
    assert float_op not in result.report["quantized"]


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("flags", ["--per-tensor", "--weight-type u8", "--activation-type s8"])
@parametrize_cases(
    "matmul_tiny_column_with_bias",
    "matmul_tiny_weight_with_bias",
    "matmul_bias_leaves_room_for_products",
    "matmul_one_weight_two_axes",
    "relu",
)
def test_case_is_accurate_with_other_types(case, flags, mode, tmp_path):
    assert case.quantize(tmp_path, mode, *FORCE, *flags.split()).measure_sqnr() >= MIN_SQNR


@pytest.mark.parametrize("mode", ["dynamic", *FORMATS])
@parametrize_cases("gather_table", "gather_then_relu", "gather_tied_to_transposed_gemm")
def test_per_tensor_embedding_table(case, mode, tmp_path):
    result = case.quantize(tmp_path, mode, "--plain", "--per-tensor")
    assert "gather_per_tensor_table" in result.rules
    assert result.measure_sqnr() >= MIN_SQNR


@pytest.mark.parametrize("mode", FORMATS)
def test_gather_elements_of_a_constant_table(mode, tmp_path):
    case = Case("y = GatherElements(E, i)", [{"i": np.arange(64).reshape(2, 32)}], E=TABLE)
    result = case.quantize(tmp_path, mode, "--plain", "--per-tensor")
    assert "gather_elements_table" in result.rules
    assert result.measure_sqnr() >= MIN_SQNR


@pytest.mark.parametrize("mode", FORMATS)
@parametrize_cases("relu", "split_then_relu")
def test_relu_is_kept_with_symmetric_activations(case, mode, tmp_path):
    result = case.quantize(tmp_path, mode, *FORCE, "-D", "activation_symmetric")
    assert "drop_redundant_relu" not in result.rules
    assert result.measure_sqnr() >= MIN_SQNR


@pytest.mark.parametrize("mode", FORMATS)
@parametrize_cases("split_float_input")
def test_unprofitable_operator_is_not_quantized(case, mode, tmp_path):
    assert case.quantize(tmp_path, mode).operators == {"Split": 1}


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("op", ["Pad", "Split", "Where", "Gather", "MatMul"])
def test_force_does_not_override_exclusions(op, mode, tmp_path):
    body = "a = Where(m, h, x); b = Pad(a, p); c, d = Split<axis = 1>(b); y = Gather(c, i)"
    case = build_quantized_input_case(body, MASKED_SAMPLES, "y d", p=PADS, i=i64([0, 1, 3]))
    result = case.quantize(tmp_path, mode, *FORCE, "--exclude", f"{op}_*")
    assert set(result.report["quantized"]) == {"Pad", "Split", "Where", "Gather", "MatMul"} - {op}
    assert result.measure_sqnr() >= MIN_SQNR


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize(
    ("op", "weight_shape", "input_shape"),
    [
        ("Conv", (8, 8, 1, 1), (2, 8, 4, 4)),
        ("ConvTranspose", (8, 8, 1, 1), (2, 8, 4, 4)),
        ("Gemm", (8, 8), (32, 8)),
    ],
)
def test_runtime_does_not_quantize_an_excluded_layer(op, weight_shape, input_shape, mode, tmp_path):
    """With a per-tensor scale, the large element would round all other weights to zero."""
    zeroing_weight, weight = EYE.copy(), draw_uniform(*weight_shape)
    zeroing_weight[0, 0], weight.flat[0] = 0, 1000
    body = f"a = {op}(x, S); b = {op}(a, W); y = {op}(b, I); z = Relu(y)"
    constants = {
        "S": zeroing_weight.reshape(weight_shape),
        "W": weight,
        "I": EYE.reshape(weight_shape),
    }
    case = Case(body, create_samples(*input_shape), "z", **constants)
    result = case.quantize(tmp_path, mode, *FORCE, "--exclude", f"{op}_b")
    assert result.measure_sqnr() >= MIN_SQNR


@parametrize_cases("matmul_two_activations")
def test_dynamic_product_of_activations(case, tmp_path):
    assert "MatMulInteger" not in case.quantize(tmp_path, "dynamic").operators
    result = case.quantize(tmp_path, "dynamic", "-D", "dynamic_products")
    assert result.operators["MatMulInteger"] == 1
    assert result.measure_sqnr() >= MIN_SQNR


@parametrize_cases("matmul_f16")
def test_f16_with_16_bit_activations(case, tmp_path):
    assert (
        case.quantize(tmp_path, "qdq", "--plain", "--activation-type", "u16").measure_sqnr()
        >= MIN_SQNR
    )


def test_fp8_weights_far_from_zero(tmp_path):
    case = Case("y = MatMul(x, W)", X, opset=19, W=draw_uniform(8, 8) / 100 + 1)
    assert (
        case.quantize(tmp_path, "qdq", "--plain", "--activation-type", "f8e4m3").measure_sqnr()
        >= 20
    )


def test_force_does_not_let_two_signed_activations_saturate(tmp_path):
    case = Case("p = Softmax(x); y = MatMul(p, x)", create_samples(8, 8))
    result = case.quantize(tmp_path, "qdq", "--plain", "-D", "force", "--activation-type", "s8")
    assert "may saturate" in result.get_float_reason("MatMul")


@pytest.mark.parametrize("mode", ["qdq", "qoperator"])
def test_subgraph_consumes_a_transposed_quantized_value(mode, tmp_path):
    """Without an optimization barrier, ONNX Runtime's optimizer aborts on this model."""
    body = """
        c = Conv(x, w)
        t = Transpose(c)
        y = If(flag) <then_branch = yes () => (float[6, 6, 4, 1] a) { a = Elu(t) },
                      else_branch = no () => (float[6, 6, 4, 1] b) { b = Neg(t) }>
    """
    case = Case(body, create_samples(1, 4, 6, 6, flag=np.array(True)), w=draw_uniform(4, 4, 1, 1))
    result = case.quantize(tmp_path, mode, "--plain")
    assert "barrier_against_propagation" in result.rules and result.measure_sqnr() > 30
