"""Targets: the models that each produces, the options that it rejects, and `qcc lint`."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization as reference

from support.command import ROOT, quantize_model, run_qcc, save_model, save_samples
from support.edge_case_models import build_branches_with_shared_weight
from support.graph_builder import INT64, Graph, draw_gaussian, draw_samples
from support.inference import (
    compute_min_sqnr,
    compute_sqnr,
    create_session,
    measure_accuracy,
    run_model,
)
from support.inspection import count_operators
from support.text_models import Case, create_samples, draw_uniform, f32
from support.version_cases import MODELS, make_cnn

TARGETS = ["cpu", "cpu-vnni", "arm64", "tensorrt", "qnn", "openvino", "xnnpack", "web"]
MODES = ["dynamic", "qdq", "qoperator", "weights", "fp16"]
UNSUPPORTED_MODES = {
    "tensorrt": ["dynamic", "qoperator"],
    "openvino": ["dynamic", "qoperator"],
    "qnn": ["dynamic", "qoperator", "weights", "fp16"],
    "xnnpack": ["dynamic", "weights", "fp16"],
}
SHAPE = ("--shape", "x=1x16x8x8", "--shape", "ids=1")


def build_network():
    """A residual block, a gate, a table and two matrix products."""
    g = Graph()

    def add_conv(x):
        return g.op("Conv", x, g.const(g.random(16, 16, 3, 3)), g.const(g.random(16)), pads=[1] * 4)

    x = g.op("Relu", add_conv(g.input("x", ("batch", 16, 8, 8))))
    x = g.op("Relu", g.op("Add", add_conv(x), x))
    x = g.op("Flatten", g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    row = g.op("Gather", g.const(g.random(100, 256)), g.input("ids", ("batch",), INT64))
    x = g.op("Sigmoid", g.linear(g.op("Add", x, row), 256, 128))
    g.output(g.op("Gemm", x, g.matrix(128, 32), g.const(g.random(32)), out="y"), ("batch", 32))
    return g.build_model()


def draw_sample(rng):
    return {"x": draw_gaussian(rng, (1, 16, 8, 8)), "ids": rng.integers(100, size=1)}


SAMPLES, VALIDATION_SAMPLES = draw_samples(draw_sample, 32), draw_samples(draw_sample, 8, seed=1)


@pytest.fixture
def model(tmp_path):
    save_samples(SAMPLES, tmp_path / "calib")
    return save_model(build_network(), tmp_path / "float.onnx")


def get_target_flags(model, target, mode):
    samples = ["--calib", model.with_name("calib")] if mode in ("qdq", "qoperator") else []
    return ["--target", target, "--mode", mode, *SHAPE, *samples]


def run_lint(model, target, status=None):
    report = json.loads(run_qcc("lint", model, "--target", target, "--json", status=status).stdout)
    return report["findings"]


def get_finding_rules(findings):
    return {finding.get("rule") for finding in findings}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", TARGETS)
def test_result_passes_lint_or_the_mode_is_rejected(model, target, mode):
    flags = get_target_flags(model, target, mode)
    if mode in UNSUPPORTED_MODES.get(target, []):
        assert f"--target {target}: it " in run_qcc(model, *flags, status=2).stderr
        return
    result = quantize_model(model, *flags)
    assert run_lint(result, target, status=0) == []
    assert result.stat().st_size < (0.7 if target == "tensorrt" else 0.55) * model.stat().st_size
    assert measure_accuracy(model, result, VALIDATION_SAMPLES, target) > (
        16 if mode == "weights" else 25
    )


@pytest.mark.parametrize(
    ("target", "flags", "reason"),
    [
        ("tensorrt", "--activation-type u8", "supports only the activation types"),
        ("tensorrt", "-D activation_symmetric=false", "does not support zero points"),
        ("tensorrt", "-D float_bias=false", "only float biases"),
        ("tensorrt", "--weight-type s4", "s4 weights only with block quantization"),
        ("xnnpack", "--weight-type u8", "the same type"),
        ("qnn", "--per-channel", "only s8 weights"),
        ("openvino", "--activation-type u16", "supports only the activation types"),
        ("openvino", "-D contrib_pairs", "does not support its domain"),
    ],
)
def test_unsupported_options_are_rejected(model, target, flags, reason):
    assert (
        reason
        in run_qcc(model, *get_target_flags(model, target, "qdq"), *flags.split(), status=2).stderr
    )


@pytest.mark.parametrize(
    ("target", "mode"), [("cpu", "dynamic"), ("tensorrt", "fp16"), ("openvino", "weights")]
)
def test_target_has_a_default_mode(model, target, mode):
    report = json.loads(run_qcc(model, "--target", target, "--json", "--dry-run").stdout)
    assert report["mode"] == mode


def test_custom_target_is_defined_in_a_rule_file(model):
    rules = model.with_name("npu.qrule")
    rules.write_text("""use std
        target npu "a custom NPU" {
          set activation_type = s8   set activation_types = [s8]
          set missing_operators = ["Sigm*"]
        }""")
    result = model.with_name("npu.onnx")
    process = run_qcc(model, "-r", rules, "-o", result, *get_target_flags(model, "npu", "qdq"))
    assert "Sigmoid" in process.stderr and "does not support this operator" in process.stderr
    linted = run_qcc("lint", "-r", rules, "--target", "npu", quantize_model(model), status=3)
    assert "error: Sigmoid" in linted.stdout


# Lint


class Reader(reference.CalibrationDataReader):
    def __init__(self):
        self.samples = iter(SAMPLES)

    def get_next(self):
        return next(self.samples, None)


def quantize_with_onnxruntime(model, **options):
    output = model.with_name("reference.onnx")
    reference.quantize_static(model, output, Reader(), **options)
    return output


def test_lint_finds_tensorrt_errors_in_onnxruntime_output(model):
    findings = run_lint(quantize_with_onnxruntime(model), "tensorrt", status=3)
    assert get_finding_rules(findings) >= {"nonzero_zero_point", "unsupported_quantized_bias"}
    operator_form = quantize_with_onnxruntime(
        model,
        quant_format=reference.QuantFormat.QOperator,
        activation_type=reference.QuantType.QUInt8,
    )
    messages = {finding["message"] for finding in run_lint(operator_form, "tensorrt", status=3)}
    assert messages >= {
        "the target does not support this operator",
        "the target does not support its domain",
    }


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "qoperator"])
def test_lint_finds_weights_that_can_saturate(model, mode):
    findings = run_lint(
        quantize_model(model, *get_target_flags(model, "cpu-vnni", mode)), "cpu", status=3
    )
    assert findings and all("can saturate" in finding["message"] for finding in findings)


def test_prequantized_model_is_reported_and_checked(model):
    flags = ("--target", "tensorrt", "--calib", model.with_name("calib"), "--json", "--dry-run")
    report = json.loads(run_qcc(quantize_with_onnxruntime(model), *flags).stdout)
    assert {"Conv", "Gemm"} <= {group["op"] for group in report["given"]}
    assert any("zero point is not 0" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    "flags", ["--bits 4 -D standard_ops", "--activation-type u16", "--target openvino"]
)
def test_branches_may_share_a_dequantized_weight(tmp_path, flags):
    shared, branch_feed = build_branches_with_shared_weight()
    samples = draw_samples(branch_feed, 16)
    calib = save_samples(samples, tmp_path / "calib")
    path = save_model(shared, tmp_path / "float.onnx")
    assert (
        measure_accuracy(path, quantize_model(path, "--calib", calib, *flags.split()), samples) > 18
    )


def test_performance_finding_is_a_warning(model):
    result = quantize_model(
        model,
        *get_target_flags(model, "cpu", "qdq"),
        "-D",
        "force",
        "-D",
        "float_outputs=Conv",
        "--exclude",
        "op:Relu",
        "--exclude",
        "op:Add",
    )
    assert "conv_without_quantized_output" in get_finding_rules(run_lint(result, "cpu", status=0))


def test_lint_finds_dynamic_shapes_and_unsupported_opsets(model):
    assert (
        "input 'x' needs a fixed shape"
        in run_qcc("lint", model, "--target", "qnn", status=3).stdout
    )
    assert "at opset 17" in run_qcc("lint", model, "--max-opset", 16, status=3).stdout


# Inputs and outputs


def test_target_with_static_shapes_requires_the_shape_flag(model):
    flags = ("--target", "qnn", "--calib", model.with_name("calib"))
    assert "pass --shape" in run_qcc(model, *flags, status=2).stderr
    inputs = create_session(quantize_model(model, *flags, *SHAPE)).get_inputs()
    assert [item.shape for item in inputs] == [[1, 16, 8, 8], [1]]


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ("x=1x16x8", "has 4 axes"),
        ("x=1x16x9x8", "fixes axis 2 at 8"),
        ("idz=1", "did you mean `ids`"),
        ("x=1x-16x8x8", "expected a form"),
        ("x=1x16x8x", "expected a form"),
        ("1x16x8x8", "expected a form"),
    ],
)
def test_invalid_shape_flag_is_rejected(model, shape, reason):
    assert reason in run_qcc(model, "--shape", shape, status=2).stderr


@pytest.mark.parametrize(
    ("target", "mode"), [("cpu", "qdq"), ("cpu", "qoperator"), ("tensorrt", "qdq"), ("qnn", "qdq")]
)
def test_integer_inputs_and_outputs(model, target, mode):
    result = model.with_name("integer_io.onnx")
    process = run_qcc(
        model, "-o", result, "--integer-io", "--json", *get_target_flags(model, target, mode)
    )
    x, y = json.loads(process.stdout)["codes"]
    assert (x["input"], y["output"]) == ("x", "y")
    onnx.checker.check_model(result, full_check=True)
    assert f"zero point {y['zero_point']}" in onnx.load(result).metadata_props[0].value

    dtype = {"u8": np.uint8, "s8": np.int8, "u16": np.uint16}[x["type"]]
    limits = np.iinfo(dtype)

    def quantize_sample(sample):
        quantized_values = np.rint(sample["x"] / x["scale"]) + x["zero_point"]
        return sample | {"x": quantized_values.clip(limits.min, limits.max).astype(dtype)}

    quantized_values = np.array(
        run_model(result, [quantize_sample(sample) for sample in VALIDATION_SAMPLES])
    )
    assert quantized_values.dtype == dtype
    actual = (quantized_values.astype(np.float32) - y["zero_point"]) * np.float32(y["scale"])
    assert compute_sqnr(np.array(run_model(model, VALIDATION_SAMPLES)), actual) > 25


# Running in OpenVINO


def run_openvino(path, samples):
    os.environ["CI"] = "true"  # no telemetry
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops()]
    precisions = [
        layer["runtimePrecision"].astype(str)
        for layer in layers
        if layer["layerType"].astype(str) in ("Convolution", "FullyConnected")
    ]
    return np.array([[compiled(sample)[0].copy()] for sample in samples]), precisions


def test_openvino_runs_its_result_on_integer_kernels(model):
    actual, precisions = run_openvino(
        quantize_model(model, *get_target_flags(model, "openvino", "qdq")), VALIDATION_SAMPLES
    )
    assert len(precisions) == 4 and set(precisions) <= {"u8", "i8"}
    assert compute_sqnr(np.array(run_model(model, VALIDATION_SAMPLES)), actual) > 25


@pytest.mark.parametrize("flags", ["--bits 8", "--bits 4", "--mode fp16"])
def test_openvino_runs_its_other_modes(model, flags):
    actual, _ = run_openvino(
        quantize_model(model, "--target", "openvino", *flags.split()), VALIDATION_SAMPLES
    )
    assert compute_sqnr(np.array(run_model(model, VALIDATION_SAMPLES)), actual) > 18


def test_example_model_passes_lint_for_every_target(tmp_path: Path):
    """Its Pad, Split, Where and Gather must not introduce unsupported operators."""
    digits = tmp_path / "digits.onnx"
    digits.write_bytes((ROOT / "examples/digits.onnx").read_bytes())
    inputs = create_session(digits).get_inputs()
    sizes = ["x".join(str(d if isinstance(d, int) else 1) for d in item.shape) for item in inputs]
    shapes = [f"--shape={item.name}={size}" for item, size in zip(inputs, sizes, strict=True)]
    for target in TARGETS:
        result = quantize_model(digits, "--target", target, "--calib", "random", *shapes)
        assert count_operators(result)["DequantizeLinear"] > 2
        assert run_lint(result, target, status=0) == []


# Limits of single targets


@pytest.mark.parametrize("block_size", [16, 32, 256])
def test_tensorrt_rejects_other_block_sizes(model, block_size):
    flags = ("--bits", 4, "--block-size", block_size)
    assert "64 or 128" in run_qcc(model, "--target", "tensorrt", *flags, status=2).stderr
    standard_form = quantize_model(model, *flags, "--symmetric", "-D", "standard_ops")
    assert "tensorrt_block_size" in get_finding_rules(run_lint(standard_form, "tensorrt", status=3))


def test_lint_finds_per_channel_s4_weights_for_tensorrt(model):
    result = quantize_model(model, *get_target_flags(model, "cpu", "qdq"), "--weight-type", "s4")
    assert "tensorrt_block_size" in get_finding_rules(run_lint(result, "tensorrt", status=3))


@pytest.mark.parametrize("op_type", ["Det", "Unique", "SplitToSequence", "Bernoulli"])
def test_lint_finds_operators_that_tensorrt_lacks(tmp_path, op_type):
    g = Graph()
    g.op(op_type, g.input("x", (4, 4)))
    g.output(g.op("Relu", "x"), (4, 4))
    (finding,) = run_lint(
        save_model(g.build_model(), tmp_path / "model.onnx"), "tensorrt", status=3
    )
    assert finding["nodes"] == [f"{op_type}_0"]


def test_calibration_cache_prints_a_note_on_tensorrt_11(model):
    flags = ("--calib", model.with_name("calib"), "--tensorrt-table", model.with_name("cache"))
    assert "TensorRT 11 and later cannot read" in run_qcc("calibrate", model, *flags).stderr


@pytest.mark.parametrize("flags", ["--bits 4", "--bits 4 --float-type f16", "--bits 8"])
@pytest.mark.parametrize("name", ["vocabulary", "tied_head"])
def test_web_uses_only_block_formats_that_both_gpu_providers_support(tmp_path, name, flags):
    source, samples = MODELS[name]()
    path = save_model(source, tmp_path / "float.onnx")
    assert run_lint(quantize_model(path, *flags.split()), "web", status=3)
    result = quantize_model(path, *flags.split(), "--target", "web")
    assert run_lint(result, "web", status=0) == []
    assert result.stat().st_size < 0.3 * path.stat().st_size
    assert measure_accuracy(path, result, samples) > 18


def test_qnn_output_has_no_float_node_in_a_gated_block(tmp_path):
    case = Case(
        """a = Conv(x, w); b = PRelu(a, slopes); c = ReduceMean<axes = [2, 3]>(b)
        d = HardSigmoid(c); e = Mul(b, d); f = Div(e, six); y = Conv(f, w)""",
        create_samples(1, 8, 6, 6),
        w=draw_uniform(8, 8, 1, 1),
        slopes=draw_uniform(8, 1, 1),
        six=f32(6),
    )
    result = case.quantize(tmp_path, "qdq", "--target", "qnn")
    assert result.report["float"] == []
    assert {"PRelu", "ReduceMean", "HardSigmoid", "Div"} <= set(result.report["quantized"])
    assert result.measure_sqnr() > 35


@pytest.mark.parametrize("activation_type", ["s8", "f8e4m3"])
def test_tensorrt_result_is_evaluated_without_graph_optimization(tmp_path, activation_type):
    """ONNX Runtime's optimizer would drop the Relu before an f8 pair, and reject the Clip."""
    case = Case(
        """a = MatMul(x, w); b = Relu(a); c = MatMul(b, w); d = Clip(c, low, high)
        e = MatMul(d, w); t = Transpose(e); y = MatMul(e, t)""",
        create_samples(8, 32),
        w=draw_uniform(32, 32) / 3,
        low=f32(0),
        high=f32(6),
    )
    model, calib = case.write(tmp_path)
    flags = ("--target", "tensorrt", "--activation-type", activation_type, "--min-sqnr", 20)
    result = quantize_model(model, *flags, "--calib", calib, "--eval", calib)
    nodes = onnx.load(result).graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    assert all(set(node.input) <= dequantized for node in nodes if node.op_type == "MatMul")
    actual = run_model(result, case.samples, optimize=False)
    assert compute_min_sqnr(run_model(model, case.samples), actual) > 20


# Models that compute in f16


def count_optimized_operators(path):
    """Counts the operators of the optimized graph that ONNX Runtime executes."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    ort.InferenceSession(path, options)
    return count_operators(path.with_name("optimized.onnx"))


def quantize_cnn(directory, *flags, **model_options):
    source, samples = make_cnn(**model_options)
    calib = save_samples(samples, directory / "calib")
    path = save_model(source, directory / "float.onnx")
    return path, quantize_model(path, "--mode", "qdq", "--calib", calib, *flags), samples


@pytest.mark.parametrize("opset", [13, 21])
def test_f16_model_runs_on_the_same_integer_kernels_as_an_f32_one(tmp_path, opset):
    counts = {}
    for half in (False, True):
        path, result, samples = quantize_cnn(tmp_path / str(half), half=half, opset=opset)
        assert measure_accuracy(path, result, samples) > 25
        counts[half] = count_optimized_operators(result)
    assert counts[True].pop("Cast") == 2
    assert counts[True] == counts[False] and counts[True]["QLinearConv"] == 2


def test_tensorrt_uses_f16_qdq_only_for_an_f16_model(tmp_path):
    path, result, samples = quantize_cnn(tmp_path / "f16", "--target", "tensorrt", half=True)
    assert "Cast" not in count_operators(result) and onnx.load(result).opset_import[0].version == 19
    assert measure_accuracy(path, result, samples) > 25
    _, result, _ = quantize_cnn(tmp_path / "f32", "--target", "tensorrt")
    assert onnx.load(result).opset_import[0].version == 17


def test_openvino_runs_an_f16_model_on_integer_kernels(tmp_path):
    path, result, samples = quantize_cnn(tmp_path, "--target", "openvino", half=True)
    actual, precisions = run_openvino(result, samples)
    assert len(precisions) == 4 and set(precisions) <= {"u8", "i8"}
    assert compute_sqnr(np.array(run_model(path, samples)), actual) > 25


# Operators whose definition changed at opset 11


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_one_hot_keeps_each_runtimes_result_for_negative_indices(tmp_path, dtype):
    sample = {"x": np.array([-3, -1, 0, 2], dtype)}
    case = Case(
        "y = OneHot(x, depth, values)", [sample], opset=9, depth=dtype(3), values=f32([0, 1])
    )
    path = save_model(case.model, tmp_path / "float.onnx")
    on_cpu = run_model(quantize_model(path, "-D", "min_opset=13"), [sample])
    assert np.array_equal(on_cpu, run_model(path, [sample])) and np.sum(on_cpu) == 4
    result = quantize_model(path, "--target", "openvino")
    assert onnx.load(result).opset_import[0].version == 21
    on_openvino, _ = run_openvino(result, [sample])
    assert np.array_equal(on_openvino, run_openvino(path, [sample])[0])
    assert np.sum(on_openvino) == 2


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("output_shape", ["", ", output_shape = [6, 6]"])
def test_conv_transpose_keeps_each_runtimes_side_of_padding(tmp_path, auto_pad, output_shape):
    body = f'y = ConvTranspose<strides = [2, 2], auto_pad = "{auto_pad}"{output_shape}>(x, w)'
    case = Case(body, create_samples(1, 2, 3, 3), opset=10, w=draw_uniform(2, 2, 3, 3))
    path = save_model(case.model, tmp_path / "float.onnx")
    result = quantize_model(path, "--target", "openvino")
    assert onnx.load(result).opset_import[0].version == 21
    assert np.array_equal(run_model(result, case.samples), run_model(path, case.samples))
    before, after = (run_openvino(item, case.samples)[0] for item in (path, result))
    assert np.array_equal(before, after)
    assert ("conv_transpose_padding_side" in get_finding_rules(run_lint(path, "cpu"))) == bool(
        output_shape
    )
