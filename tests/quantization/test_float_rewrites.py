"""Float rewrites stay accurate after quantization and after conversion to f16.

Each model has a property that a rewrite must allow for, such as a large offset or a tiny factor.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.command import quantize_model, save_model
from support.inference import compute_min_sqnr, compute_sqnr, run_model
from support.inspection import count_operators
from support.text_models import Case, create_samples, draw_uniform, f32

CHANNELS = 32
IMAGE = (1, CHANNELS, 6, 6)
ONES = np.ones(CHANNELS, np.float32)
UNEVEN_FACTORS = f32(np.where(np.arange(CHANNELS) % 2, 1, 1e-3))  # alternating per-channel factors
NO_SEARCH = ("--min-sqnr", "off")  # the precision search would hide an unsound rewrite
NORMALIZE = "BatchNormalization<epsilon = 1e-30>(c, scale, shift, mean, variance)"


def create_filters(seed=0, gain=1.0):
    return draw_uniform(CHANNELS, CHANNELS, 3, 3, seed=seed) * np.float32(0.1 * gain)


def create_statistics(scale=1, shift=0, mean=0, variance=1):
    values = {"scale": scale, "shift": shift, "mean": mean, "variance": variance}
    return {name: f32(ONES * value) for name, value in values.items()}


def create_image_samples(center=0.0, radius=1.0):
    return create_samples(*IMAGE, low=center - radius, high=center + radius)


def measure_sqnr(case, directory, mode, *flags):
    """Returns the SQNR of the result. For fp16, qcc has no samples and every tensor is rounded."""
    if mode == "fp16":
        original, _ = case.write(directory)
        evaluator = ReferenceEvaluator(str(quantize_model(original, "--mode", mode, *flags)))
        with np.errstate(all="ignore"):
            actual = evaluator.run(None, case.samples[0])[0]
        return compute_sqnr(run_model(original, case.samples[:1])[0][0], actual)
    return case.quantize(directory, mode, *flags, *NO_SEARCH * (mode != "dynamic")).measure_sqnr()


def convert_case(case, element_type):
    """Changes every f32 input, output and initializer of `case` to `element_type`."""
    dtype, graph = helper.tensor_dtype_to_np_dtype(element_type), case.model.graph
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor).astype(dtype)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.elem_type = element_type
    case.samples = [{"x": sample["x"].astype(dtype)} for sample in case.samples]
    return case


def measure_f16_source_sqnr(case, directory):
    """Uses no graph optimizer, since that of ONNX Runtime folds factors into f16 weights itself."""
    result = convert_case(case, TensorProto.FLOAT16).quantize(directory, "dynamic")
    models = case.model.SerializeToString(), result.path
    return compute_min_sqnr(*(run_model(model, case.samples, optimize=False) for model in models))


# Offsets


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "qoperator"])
@pytest.mark.parametrize("center", [1e4, 295, 1, -0.01])
def test_offset_is_removed_before_a_quantized_conv(center, mode, tmp_path):
    samples = create_image_samples(center, abs(center) / 300)
    case = Case("a = Add(x, c); y = Conv(a, w)", samples, c=f32(-center), w=create_filters())
    assert measure_sqnr(case, tmp_path, mode) > 33


@pytest.mark.parametrize("node", ["Add(x, negated)", "Sub(x, c)", "Sub(c, x)"])
def test_offset_is_removed_before_the_conversion_to_f16(node, tmp_path):
    constants = {"c": f32(1e4), "negated": f32(-1e4), "w": create_filters()}
    case = Case(f"a = {node}; y = Conv(a, w)", create_image_samples(1e4), **constants)
    assert measure_sqnr(case, tmp_path, "fp16") > 50


def test_offset_is_removed_in_float_on_a_target_with_an_integer_add(tmp_path):
    body = "a = Add(x, c); y = Conv(a, w)"
    case = Case(body, create_image_samples(295), c=f32(-295), w=create_filters())
    assert measure_sqnr(case, tmp_path, "qdq", "-D", "force") > 33


@pytest.mark.parametrize("mode", ["qdq", "qoperator"])
@pytest.mark.parametrize("radius, offset", [(1, 300), (1, 1e5), (0.01, 3)])
@pytest.mark.parametrize("node", ["Add(c, k)", NORMALIZE])
def test_offset_is_not_quantized_with_a_result(node, radius, offset, mode, tmp_path):
    constants = create_statistics(shift=offset) | {"k": f32(offset), "w": create_filters()}
    body = f"c = Conv(x, w); a = {node}; y = Sub(a, k)"
    assert (
        measure_sqnr(Case(body, create_image_samples(radius=radius), **constants), tmp_path, mode)
        > 30
    )


def test_normalization_removes_a_large_mean_before_the_conversion_to_f16(tmp_path):
    body = f"c = Identity(x); n = {NORMALIZE}; y = Conv(n, w)"
    case = Case(body, create_image_samples(1e4), w=create_filters(), **create_statistics(mean=1e4))
    assert measure_sqnr(case, tmp_path, "fp16") > 50


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "fp16"])
def test_normalization_removes_a_large_mean_after_a_conv(mode, tmp_path):
    weight = create_filters()
    statistics = create_statistics(mean=1000 * weight.sum((1, 2, 3)))
    case = Case(
        f"c = Conv(x, w); y = {NORMALIZE}", create_image_samples(1000), w=weight, **statistics
    )
    assert measure_sqnr(case, tmp_path, mode) > 40


def test_offset_between_layers_stays_in_f32(tmp_path):
    body = "c = Conv(x, w); a = Add(c, k); s = Sub(a, k); y = Conv(s, w)"
    case = Case(body, create_image_samples(), k=f32(1000), w=create_filters())
    assert measure_sqnr(case, tmp_path, "fp16") > 50


# Extreme factors


@pytest.mark.parametrize("factor", [2**-23, -(2**-17), 2e-4, 3e4, 1e7])
@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, k); y = Conv(a, w)",
        "c = Conv(x, w); y = Mul(c, k)",
        "scaled = Mul(w, k); y = Conv(x, scaled)",
        f"c = Conv(x, w); y = {NORMALIZE}",
    ],
    ids=["before", "after", "on_weight", "normalization"],
)
def test_extreme_factor_is_accurate_after_conversion_to_f16(body, factor, tmp_path):
    constants = create_statistics(variance=factor**-2) | {"k": f32(factor), "w": create_filters()}
    case = Case(body, create_image_samples(radius=1 / abs(factor)), **constants)
    assert measure_sqnr(case, tmp_path, "fp16") > 45


def test_tiny_alpha_is_accurate_after_conversion_to_f16(tmp_path):
    case = Case(
        "y = Gemm<alpha = 1e-7>(x, w)",
        create_samples(4, 64, low=-1e7, high=1e7),
        w=draw_uniform(64, 64),
    )
    assert measure_sqnr(case, tmp_path, "fp16") > 45


@pytest.mark.parametrize("factor, gain, radius", [(2**-15, 0.02, 3e4), (3e4, 100, 1e-3)])
@pytest.mark.parametrize("body", ["a = Mul(x, k); y = Conv(a, w)", "c = Conv(x, w); y = Mul(c, k)"])
def test_factor_keeps_an_f16_weight_in_range(body, factor, gain, radius, tmp_path):
    case = Case(
        body, create_image_samples(radius=radius), k=f32(factor), w=create_filters(gain=gain)
    )
    assert measure_f16_source_sqnr(case, tmp_path) > 35


def test_tiny_variance_keeps_an_f16_weight_finite(tmp_path):
    constants = create_statistics(scale=100, variance=1e-6) | {"w": create_filters(gain=100)}
    case = Case(f"c = Conv(x, w); y = {NORMALIZE}", create_image_samples(radius=1e-4), **constants)
    assert measure_f16_source_sqnr(case, tmp_path) > 35


def test_large_beta_keeps_an_f16_bias_finite(tmp_path):
    constants = {"w": draw_uniform(16, 8), "b": draw_uniform(8) / 1000}
    case = Case("y = Gemm<beta = 1e5>(x, w, b)", create_samples(4, 16), **constants)
    assert measure_f16_source_sqnr(case, tmp_path) > 35


def test_beta_of_zero_ignores_an_infinite_addend(tmp_path):
    case = Case(
        "y = Gemm<beta = 0.0>(x, w, b)",
        create_samples(4, 32),
        w=draw_uniform(32, 32),
        b=ONES * np.inf,
    )
    assert measure_sqnr(case, tmp_path, "dynamic") > 33


# Per-channel factors


@pytest.mark.parametrize(
    "flags",
    [("qdq",), ("qdq", "--per-tensor"), ("dynamic", "--per-tensor"), ("dynamic", "-Dconv_integer")],
    ids=" ".join,
)
def test_uneven_factors_do_not_share_one_scale(flags, tmp_path):
    body = "c = Conv(x, w); a = Mul(c, k); y = Div(a, k)"
    case = Case(
        body, create_image_samples(), k=UNEVEN_FACTORS.reshape(-1, 1, 1), w=create_filters()
    )
    assert measure_sqnr(case, tmp_path, *flags) > 30


def test_uneven_variances_do_not_share_one_weight_scale(tmp_path):
    """The input channels differ by a factor of 1,000, which the normalization removes."""
    samples = [
        {"x": s["x"] * UNEVEN_FACTORS.reshape(-1, 1, 1)}
        for s in create_samples(1, CHANNELS, 12, 12)
    ]
    constants = create_statistics(variance=UNEVEN_FACTORS**2) | {
        "w": draw_uniform(CHANNELS, 1, 12, 12)
    }
    case = Case(f"c = Conv<group = {CHANNELS}>(x, w); y = {NORMALIZE}", samples, **constants)
    assert measure_sqnr(case, tmp_path, "dynamic", "--per-tensor", "-Dmin_stored_sqnr=20") > 30


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "fp16"])
@pytest.mark.parametrize("node", ["Mul(c, k)", NORMALIZE])
def test_zero_and_negative_factors_fold(node, mode, tmp_path):
    factors = f32(np.resize([0, -1, 2, -0.5], CHANNELS))
    constants = create_statistics(factors) | {"k": factors.reshape(-1, 1, 1), "w": create_filters()}
    case = Case(f"c = Conv(x, w); y = {node}", create_image_samples(), **constants)
    assert measure_sqnr(case, tmp_path, mode) > 30
    rules = case.quantize(tmp_path, mode).rules
    assert rules & {"fold_factor_after_conv", "fold_batch_norm_into_conv"}


# Equalization and smoothing


@pytest.mark.parametrize("mode", ["dynamic", "qdq"])
def test_equalization_ignores_a_channel_that_its_bias_deactivates(mode, tmp_path):
    bias = f32([-1e4] + [0] * (CHANNELS - 1))
    body = "c = Conv(x, w, b); r = Relu(c); y = Conv(r, v)"
    case = Case(body, create_image_samples(), w=create_filters(), b=bias, v=create_filters(1))
    assert measure_sqnr(case, tmp_path, mode) > 30


def test_equalization_allows_for_filters_that_compensate_their_inputs(tmp_path):
    scales = f32([1e4] + [1] * (CHANNELS - 1)).reshape(-1, 1, 1)
    samples = [{"x": sample["x"] / scales} for sample in create_image_samples()]
    body = f"c = Conv<group = {CHANNELS}>(x, w); r = Relu(c); y = Conv(r, v)"
    case = Case(
        body, samples, w=draw_uniform(CHANNELS, 1, 3, 3) * scales[:, None], v=create_filters()
    )
    assert measure_sqnr(case, tmp_path, "dynamic") > 33


def test_equalization_keeps_f16_activations_finite(tmp_path):
    sizes = f32([1] + [0.03] * (CHANNELS - 1)).reshape(-1, 1, 1)
    weights = {"w": create_filters(gain=0.1) * sizes[:, None], "v": create_filters(1, 3) / sizes}
    body = "c = Conv(x, w); r = Relu(c); y = Conv(r, v)"
    case = convert_case(
        Case(body, create_image_samples(radius=5e4), **weights), TensorProto.FLOAT16
    )
    result = case.quantize(tmp_path, "dynamic")
    assert "equalize_through_relu" in result.rules
    with np.errstate(all="ignore"):
        actual = ReferenceEvaluator(str(result.path)).run(None, case.samples[0])[0]
    assert compute_sqnr(run_model(case.model.SerializeToString(), case.samples)[0][0], actual) > 30


def test_smoothing_does_not_amplify_a_channel_that_no_sample_activates(tmp_path):
    sizes = f32([1] + [0.01] * 63)
    samples = [{"x": sample["x"] * sizes} for sample in create_samples(16, 64)]
    calibration = [{"x": sample["x"] * (np.arange(64) != 1)} for sample in samples]
    for sample in samples:
        sample["x"][:, 1] = 0.5
    weight = draw_uniform(64, 64) / sizes[:, None]
    weight[1] /= 100
    result = Case("y = MatMul(x, w)", calibration, w=weight).quantize(tmp_path, "qdq", *NO_SEARCH)
    assert "smooth_matmul" in result.rules and result.measure_sqnr(samples) > 22


def test_smoothing_does_not_amplify_a_channel_that_few_samples_activate(tmp_path):
    sizes = f32([1] + [0.01] * 63)
    samples = [{"x": draw_uniform(16, 64, seed=seed) * sizes} for seed in range(9)]
    calibration = [{"x": sample["x"] * (np.arange(64) != 1)} for sample in samples]
    calibration[0]["x"][0, 1] = 0.005
    for sample in samples:
        sample["x"][:, 1] = 0.5
    weight = draw_uniform(64, 64) / sizes[:, None]
    weight[1] /= 100
    result = Case("y = MatMul(x, w)", calibration, w=weight).quantize(tmp_path, "qdq", *NO_SEARCH)
    assert "smooth_matmul" in result.rules and result.measure_sqnr(samples) > 22


# Training mode


@pytest.mark.parametrize("target_opset", [0, 13, 21])
@pytest.mark.parametrize("opset", [7, 9, 13, 14, 15])
def test_normalization_in_training_mode_stays(opset, target_opset, tmp_path):
    node = "y, m, v, saved_m, saved_v = BatchNormalization"
    if opset >= 14:
        node = "y, m, v = BatchNormalization<training_mode = 1>"
    body = f"c = Conv(x, w); {node}(c, scale, shift, mean, variance)"
    constants = create_statistics(mean=1, variance=9) | {"w": create_filters()}
    case = Case(body, create_image_samples(), opset=opset, **constants)
    result = case.quantize(tmp_path, "dynamic", "-D", f"min_opset={target_opset}")
    assert result.report["opsets"][""] == max(opset, target_opset)
    assert result.operators["BatchNormalization"] == 1
    assert result.measure_sqnr() > 33


@pytest.mark.parametrize("is_test", [0, 1])
def test_is_test_decides_whether_a_normalization_folds(is_test, tmp_path):
    node = f"BatchNormalization<is_test = {is_test}>(c, scale, shift, mean, variance)"
    constants = create_statistics() | {"w": create_filters()}
    case = Case(f"c = Conv(x, w); y = {node}", create_image_samples(), opset=6, **constants)
    for mode in ("fp16", "dynamic"):
        result = quantize_model(case.write(tmp_path)[0], "--mode", mode)
        assert count_operators(result)["BatchNormalization"] == 1 - is_test


@pytest.mark.parametrize(
    "opset, node, count",
    [
        (6, "Dropout<is_test = 0>(c)", 1),
        (6, "Dropout<is_test = 1>(c)", 0),
        (10, "Dropout(c)", 0),
        (13, "Dropout(c, ratio, off)", 0),
        (13, "Dropout(c, ratio, on)", 1),
        (13, "Dropout(c, ratio, flag)", 1),
    ],
)
def test_dropout_stays_if_it_may_be_in_training_mode(opset, node, count, tmp_path):
    constants = {"ratio": f32(0.5), "on": np.array(True), "off": np.array(False)}
    samples = create_samples(*IMAGE, flag=np.array(False))
    case = Case(
        f"c = Conv(x, w); y = {node}", samples, opset=opset, w=create_filters(), **constants
    )
    assert case.quantize(tmp_path, "dynamic", "-Dmin_opset=13").operators["Dropout"] == count


# Empty tensors and types


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_upgraded_softmax_accepts_empty_tensors(op_type, axis, tmp_path):
    shapes = [(2, 2, 3, 4), (1, 0, 3, 64), (0, 2, 3, 4), (2, 3, 0, 4), (0, 2, 0, 0), (1, 1, 1, 1)]
    samples = [{"x": draw_uniform(*shape)} for shape in shapes]
    case = Case(f"y = {op_type}<axis = {axis}>(x)", samples, opset=11)
    result = case.quantize(tmp_path, "dynamic", "-Dmin_opset=13")
    assert "softmax_of_flattened_axes" in result.rules
    expected = run_model(case.model.SerializeToString(), samples)
    for optimize in (False, True):
        for actual, reference in zip(
            run_model(result.path, samples, optimize), expected, strict=True
        ):
            np.testing.assert_allclose(actual[0], reference[0], rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "node",
    [
        "Reshape(empty, sizes)",
        "Reshape<allowzero = 1>(empty, zero_first)",
        "Flatten<axis = 2>(empty)",
        "Transpose(empty)",
        "Tile(full, repeats)",
        "Expand(one, zero_first)",
        "Concat<axis = 1>(empty, full)",
        "Slice(full, two, zero)",
        "Gather(full, no_indices)",
        "ReduceSum(empty, two)",
        "ReduceL2<axes = [1]>(empty)",
        "Max(empty, one)",
    ],
)
def test_empty_constants_fold_correctly(node, tmp_path):
    integers = {"sizes": [3, 0, 2], "zero_first": [0, 6], "repeats": [1, 0, 2], "no_indices": []}
    integers |= {"two": [2], "zero": [0]}
    constants = {name: np.array(values, np.int64) for name, values in integers.items()}
    constants |= {
        "empty": draw_uniform(2, 0, 3),
        "full": draw_uniform(2, 4, 3),
        "one": draw_uniform(1),
    }
    case = Case(f"c = {node}; y = Add(c, x)", create_samples(1), **constants)
    actual = run_model(case.quantize(tmp_path, "dynamic").path, case.samples)[0][0]
    expected = run_model(case.model.SerializeToString(), case.samples)[0][0]
    np.testing.assert_allclose(actual, expected, strict=True)


@pytest.mark.parametrize("opset", [17, 22])
def test_bf16_hard_swish_is_fused_only_where_the_operator_has_that_type(opset, tmp_path):
    body = "a = Add(x, three); c = Clip(a, zero, six); m = Mul(x, c); y = Div(m, six)"
    case = Case(body, create_samples(4, 8), opset=opset, three=f32(3), zero=f32(0), six=f32(6))
    result = quantize_model(
        save_model(convert_case(case, TensorProto.BFLOAT16).model, tmp_path / "bf16.onnx")
    )
    assert count_operators(result)["HardSigmoid"] == (opset >= 22)


def test_statistics_by_element_keep_their_epsilon_in_f16(tmp_path):
    node = "BatchNormalization<spatial = 0, epsilon = 1e-10>(x, scale, shift, mean, variance)"
    samples = create_samples(4, CHANNELS, low=-0.1, high=0.1)
    case = Case(f"y = {node}", samples, opset=7, **create_statistics(variance=0))
    convert_case(case, TensorProto.FLOAT16)
    result = onnx.load(case.quantize(tmp_path, "dynamic").path)
    actual = ReferenceEvaluator(result).run(None, case.samples[0])[0]
    np.testing.assert_allclose(actual, case.samples[0]["x"].astype(float) * 1e5, rtol=2e-3)
