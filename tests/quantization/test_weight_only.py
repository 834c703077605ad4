"""--mode weights: bit-identical to ONNX Runtime's quantizer, and correct where that one fails."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from support.command import RULES, quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import (
    FLOAT16,
    INT64,
    Graph,
    build_matmul_model,
    create_gaussian_feed,
    draw_gaussian,
    draw_samples,
)
from support.inference import compute_min_sqnr, measure_accuracy, run_model
from support.inspection import count_operators, load_constants

FLOAT_COMPUTE = ("-D", "accuracy_level=0")  # so that only the weights are rounded
STANDARD = ("-D", "standard_ops=true")
MIN_SQNR = {2: 7, 4: 19, 8: 43}
F32_SCALES = ["-D", "f16_block_scales=false"]  # which need no Cast
FORMS = pytest.mark.parametrize("form", [FLOAT_COMPUTE, STANDARD], ids=["contrib", "standard"])


def find_nodes(path, op_type):
    return [node for node in onnx.load(path).graph.node if node.op_type == op_type]


def get_attribute(node, name):
    return onnx.helper.get_node_attr_value(node, name)


def get_bit_widths(path):
    return [get_attribute(node, "bits") for node in find_nodes(path, "MatMulNBits")]


def create_token_feed(vocabulary_size):
    return lambda rng: {"ids": rng.integers(-vocabulary_size, vocabulary_size, (2, 9))}


# Against the reference


def create_edge_case_weight(rows, dtype):
    rng = np.random.default_rng(0)
    weight = draw_gaussian(rng, (rows, 70)) * np.geomspace(1e-3, 1e3, 70)
    weight[:, 0], weight[:, 1], weight[:, 2] = 0, abs(weight[:, 1]), -abs(weight[:, 2])
    weight[:, 3] = rng.integers(-16, 15, rows) / 2  # ties
    return weight.astype(dtype)


def build_typed_matmul(weight):
    g = Graph()
    element_type = onnx.helper.np_dtype_to_tensor_dtype(weight.dtype)
    x = g.input("x", ("rows", weight.shape[0]), element_type)
    g.output(
        g.op("MatMul", x, g.const(weight, weight.dtype)), ("rows", weight.shape[1]), element_type
    )
    return g.build_model()


def load_packed_bytes(path, rows, bits):
    """Returns the quantized weight without padding, the scales, and any zero points."""
    (node,), constants = find_nodes(path, "MatMulNBits"), load_constants(path)
    quantized_values, *parameters = (constants[name] for name in node.input[1:])
    quantized_values = np.unpackbits(
        quantized_values.reshape(len(quantized_values), -1), axis=1, bitorder="little"
    )
    return [array.tobytes() for array in (quantized_values[:, : rows * bits], *parameters)]


@pytest.mark.parametrize(
    ("rows", "block", "dtype"),
    [
        (256, 32, np.float32),
        (131, 16, np.float32),
        (600, 256, np.float32),
        (200, 64, np.float16),
        (384, 128, ml_dtypes.bfloat16),
    ],
)
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_plain_blocks_are_bit_identical_to_onnxruntime(
    bits, symmetric, rows, block, dtype, tmp_path
):
    original = save_model(
        build_typed_matmul(create_edge_case_weight(rows, dtype)), tmp_path / "float.onnx"
    )
    flags = ["--symmetric"] if symmetric else []
    qcc_output = quantize_model(original, "--plain", "--bits", bits, "--block-size", block, *flags)

    reference = MatMulNBitsQuantizer(str(original), bits, block, symmetric)
    reference.process()
    reference_output = save_model(reference.model.model, tmp_path / "reference.onnx")
    assert load_packed_bytes(qcc_output, rows, bits) == load_packed_bytes(
        reference_output, rows, bits
    )


# Accuracy


@pytest.mark.parametrize("flags", [(), ("--symmetric",)], ids=["asymmetric", "symmetric"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_scale_search_is_more_accurate_than_minmax(bits, flags, tmp_path):
    weight = draw_gaussian(np.random.default_rng(0), (200, 96))
    original = save_model(build_matmul_model(weight), tmp_path / "float.onnx")
    identity = [{"x": np.eye(200, dtype=np.float32)}]
    searched, nearest = (
        measure_accuracy(
            original,
            quantize_model(original, "--bits", bits, *FLOAT_COMPUTE, *flags, *plain),
            identity,
        )
        for plain in ([], ["--plain"])
    )
    assert searched > max(nearest, MIN_SQNR[bits])


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_default_kernel_is_accurate(bits, tmp_path):
    weight = np.random.default_rng(0).choice([-1, 1], (256, 64)) * np.linspace(0.9, 1, 256)[:, None]
    original = save_model(build_matmul_model(weight), tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", bits)
    assert get_attribute(find_nodes(quantized, "MatMulNBits")[0], "accuracy_level") == 4
    # Both operands are at their maximum, which would saturate a 16-bit accumulator.
    samples = [{"x": np.sign(weight.T).astype(np.float32)}]
    assert measure_accuracy(original, quantized, samples) > min(MIN_SQNR[bits], 35)


@FORMS
@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_in_every_layout(transposed, form, tmp_path):
    g = Graph()
    shape = (72, 5) if transposed[0] else (5, 72)
    weight = g.matrix(40, 72) if transposed[1] else g.matrix(72, 40)
    inputs = g.input("x", shape), weight, g.const(g.random(40))
    y = g.op("Gemm", *inputs, alpha=0.5, beta=2.0, transA=transposed[0], transB=transposed[1])
    g.output(y, (5, 40))
    original = save_model(g.build_model(21, 10), tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", 4, *form)
    assert (
        count_operators(quantized)["DequantizeLinear" if form == STANDARD else "MatMulNBits"] == 1
    )
    assert measure_accuracy(original, quantized, draw_samples(create_gaussian_feed(shape), 4)) > 19


@FORMS
@pytest.mark.parametrize("flags", [(), ("--symmetric",)], ids=["asymmetric", "symmetric"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("columns", [160, 138])
def test_embedding_tables(columns, bits, flags, form, tmp_path):
    g = Graph()
    rows = g.op("Gather", g.matrix(4100, columns), g.input("ids", (2, 9), INT64))
    g.output(rows, (2, 9, columns))
    original = save_model(g.build_model(21, 10), tmp_path / "float.onnx")
    quantized = quantize_model(
        original, "--mode", "weights", "-D", f"table_bits={bits}", *flags, *form
    )
    assert quantized.stat().st_size < original.stat().st_size * (bits + 2) / 32
    assert (
        measure_accuracy(original, quantized, draw_samples(create_token_feed(4100), 4))
        > MIN_SQNR[bits]
    )


@FORMS
def test_model_in_f16_stays_in_f16(form, tmp_path):
    model = build_typed_matmul(draw_gaussian(np.random.default_rng(0), (96, 32)).astype(np.float16))
    model.opset_import[0].version = 21
    original = save_model(model, tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", 4, *form)
    assert not count_operators(quantized)["Cast"]
    assert (
        measure_accuracy(
            original, quantized, draw_samples(create_gaussian_feed((3, 96), np.float16), 4)
        )
        > 19
    )


def test_float_type_f16_matches_an_f16_input_model(tmp_path):
    weight = create_edge_case_weight(96, np.float32) / 8  # larger products could overflow f16
    f32_model = save_model(build_typed_matmul(weight), tmp_path / "f32.onnx")
    f16_model = save_model(build_typed_matmul(weight.astype(np.float16)), tmp_path / "f16.onnx")
    flags = ["--bits", 4, "-D", "awq=false"]  # AWQ would scale the weight before it is converted
    converted = quantize_model(f32_model, *flags, "--float-type", "f16", name="converted")
    assert load_packed_bytes(converted, 96, 4) == load_packed_bytes(
        quantize_model(f16_model, *flags), 96, 4
    )
    assert count_operators(converted) == {"Cast": 2, "MatMulNBits": 1}
    assert find_nodes(converted, "Cast")[0].attribute[0].i == FLOAT16


# Shared weights


def build_shared_weight_model():
    g = Graph()
    x, weight = g.input("x", (3, 64)), g.matrix(64, 64)
    g.output(g.op("MatMul", g.op("MatMul", x, weight), weight), (3, 64))
    return g.build_model(21, 10)


@FORMS
def test_weight_with_two_consumers_is_stored_once(form, tmp_path):
    original = save_model(build_shared_weight_model(), tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", 4, *form)
    assert sum(array.size >= 64 * 32 for array in load_constants(quantized).values()) == 1
    assert (
        measure_accuracy(original, quantized, draw_samples(create_gaussian_feed((3, 64)), 4)) > 16
    )


@FORMS
@pytest.mark.parametrize("head", ["MatMul", "Gemm"])
def test_tied_table_is_stored_once_in_8_bits(head, form, tmp_path):
    g = Graph()
    table = g.matrix(600, 96)
    x = g.op("Reshape", g.op("Gather", table, g.input("ids", (2, 9), INT64)), g.ints([18, 96]))
    operands = (g.op("Transpose", table), {}) if head == "MatMul" else (table, {"transB": 1})
    g.output(g.op(head, x, operands[0], **operands[1]), (18, 600))
    original = save_model(g.build_model(21, 10), tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", 4, *form)
    assert [array.size for array in load_constants(quantized).values() if array.size > 4000] == [
        600 * 96
    ]
    assert measure_accuracy(original, quantized, draw_samples(create_token_feed(600), 4)) > 40


def test_table_shared_with_a_matmul_on_its_other_axis(tmp_path):
    g = Graph()
    table = g.matrix(128, 128)
    g.output(
        g.op("MatMul", g.op("Gather", table, g.input("ids", (2, 9), INT64)), table), (2, 9, 128)
    )
    original = save_model(g.build_model(), tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", 4, *F32_SCALES)
    assert count_operators(quantized) == {"GatherBlockQuantized": 1, "MatMulNBits": 1}
    assert measure_accuracy(original, quantized, draw_samples(create_token_feed(128), 4)) > 19


# Node selection and options


def test_integer_table_is_not_quantized(tmp_path):
    g = Graph()
    table = g.const(g.rng.integers(0, 1000, (200, 128)), np.int64)
    g.output(g.op("Gather", table, g.input("ids", (2, 9), INT64)), (2, 9, 128), INT64)
    original = save_model(g.build_model(), tmp_path / "float.onnx")
    samples = draw_samples(create_token_feed(200), 2)
    assert (
        compute_min_sqnr(
            run_model(original, samples), run_model(quantize_model(original, "--bits", 4), samples)
        )
        > 200
    )


def test_standard_form_upgrades_the_other_nodes(tmp_path):
    g = Graph()
    g.output(g.op("ReduceMean", g.linear(g.input("x", (3, 64)), 64, 48), axes=[0]), (1, 48))
    original = save_model(g.build_model(13), tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", 4, *STANDARD)
    assert [(item.domain, item.version) for item in onnx.load(quantized).opset_import] == [("", 21)]
    assert (
        measure_accuracy(original, quantized, draw_samples(create_gaussian_feed((3, 64)), 8)) > 17
    )


def test_include_selects_nodes(tmp_path):
    original = save_model(build_shared_weight_model(), tmp_path / "float.onnx")
    quantized = quantize_model(original, "--bits", 4, "--include", "MatMul_1", *F32_SCALES)
    assert [node.op_type for node in onnx.load(quantized).graph.node] == ["MatMul", "MatMulNBits"]


def test_tune_rule_sets_the_bits_of_one_layer(tmp_path):
    original = save_model(build_shared_weight_model(), tmp_path / "float.onnx")
    rules = tmp_path / "last.qrule"
    rules.write_text(
        """tune last {
          match y = MatMul(_, _)
          when  named(y, "*_1")
          set   bits = 8
          set   symmetric = true
        }"""
    )
    quantized = quantize_model(original, "--bits", 4, "-r", rules)
    assert get_bit_widths(quantized) == [4, 8]
    assert [len(node.input) for node in find_nodes(quantized, "MatMulNBits")] == [4, 3]
    assert (
        measure_accuracy(original, quantized, draw_samples(create_gaussian_feed((3, 64)), 4)) > 19
    )


@pytest.mark.parametrize(
    ("flags", "head_bits"), [((), 8), (("--plain",), 4), (("-D", "head_bits=2"), 2)]
)
def test_head_bits_sets_the_output_head_width(flags, head_bits, tmp_path):
    g = Graph()
    hidden = g.op("Relu", g.linear(g.input("x", (3, 64)), 64, 1024))
    g.output(g.linear(g.linear(hidden, 1024, 64), 64, 1024), (3, 1024))
    original = save_model(g.build_model(), tmp_path / "float.onnx")
    assert get_bit_widths(quantize_model(original, "--bits", 4, *flags)) == [4, 4, head_bits]


@pytest.mark.parametrize("float_type", ["f32", "f16"])
@pytest.mark.parametrize(("flags", "expected"), [((), [4, 4]), (("--min-sqnr", 30), [8, 8])])
def test_layers_fall_back_to_8_bits_only_with_min_sqnr(flags, expected, float_type, tmp_path):
    original = save_model(build_shared_weight_model(), tmp_path / "float.onnx")
    calib = save_samples(draw_samples(create_gaussian_feed((3, 64)), 64), tmp_path / "calib")
    flags = ("--bits", 4, "--float-type", float_type, "--calib", calib, *flags)
    quantized = quantize_model(original, *flags)
    assert get_bit_widths(quantized) == expected
    assert (
        measure_accuracy(
            original, quantized, draw_samples(create_gaussian_feed((3, 64)), 4, seed=1)
        )
        > 16
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_weight_affects_only_its_column(value, tmp_path):
    weight = draw_gaussian(np.random.default_rng(0), (64, 64))
    weight[5, 7] = value
    original = save_model(build_matmul_model(weight), tmp_path / "float.onnx")
    ((y,),) = run_model(
        quantize_model(original, "--bits", 4), draw_samples(create_gaussian_feed((1, 64)), 1)
    )
    assert list(np.flatnonzero(~np.isfinite(y))) == [7]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--bits", 4, "--block-size", 24), "16, 32, 64, 128, 256"),
        (("--bits", 3), "2, 4, 8"),
        (("--bits", 2, *STANDARD), "no 2-bit type"),
        (("--bits", 4, "--mode", "dynamic"), "no effect"),
    ],
)
def test_invalid_options_are_rejected(flags, message, tmp_path):
    original = save_model(build_shared_weight_model(), tmp_path / "float.onnx")
    assert message in run_qcc("-r", RULES, original, *flags, status=2).stderr
