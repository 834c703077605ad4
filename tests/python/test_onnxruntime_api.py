"""`qcc.onnxruntime`, compared with `onnxruntime.quantization`."""

import inspect
import sys
from importlib import import_module

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as reference

import qcc
from qcc import onnxruntime as qcc_quantization
from qcc.onnxruntime import CalibrationMethod, MatMulNBitsQuantizer, QuantFormat, QuantType
from support.command import ROOT, save_model
from support.digits import DIGITS, load_batches, load_validation_samples, save_calibration_samples
from support.inference import measure_accuracy
from support.inspection import count_operators, load_constants

# For each script, an operator that its output must contain.
SCRIPTS = {
    "dynamic": "MatMulInteger",
    "static": "QuantizeLinear",
    "qoperator": "QLinearConv",
    "overrides": "QuantizeLinear",
    "four_bits": "MatMulNBits",
    "qdq_config": "QuantizeLinear",
    "qnn": "QuantizeLinear",
    "loss_debug": "QuantizeLinear",
}

# The functions and classes of each submodule.
INTERFACE = {
    "": """DynamicQuantConfig StaticQuantConfig create_calibrator get_qdq_config load_tensors_data
        quant_pre_process quantize quantize_dynamic quantize_static save_tensors_data
        write_calibration_table""",
    ".execution_providers.qnn": "get_qnn_qdq_config qnn_preprocess_model",
    ".matmul_nbits_quantizer": """DefaultWeightOnlyQuantConfig GPTQWeightOnlyQuantConfig
        HQQWeightOnlyQuantConfig KQuantWeightOnlyQuantConfig MatMulNBitsQuantizer
        RTNWeightOnlyQuantConfig""",
    ".preprocess": "quant_pre_process",
    ".qdq_loss_debug": """collect_activations compute_activation_error compute_weight_error
        compute_signal_to_quantization_noice_ratio create_activation_matching
        create_weight_matching modify_model_output_intermediate_tensors""",
}


class Reader(qcc_quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"pairs": batch} for batch in load_batches(training=True)[:16])

    def get_next(self):
        return next(self.feeds, None)


def quantize_digits(tmp_path, **arguments):
    return qcc_quantization.quantize_static(
        DIGITS, tmp_path / "out.onnx", Reader(), **arguments
    ).output


def get_quantization_parameters(path, node_op, input_index):
    """Returns the quantized values, scale and zero point at an input of the last `node_op` node."""
    graph, constants = onnx.load(path).graph, load_constants(path)
    name = [node for node in graph.node if node.op_type == node_op][-1].input[input_index]
    return [constants.get(x) for node in graph.node if name in node.output for x in node.input]


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_runs_after_changing_only_its_import(name, tmp_path, monkeypatch):
    original = (ROOT / f"tests/python/scripts/{name}.py").read_text()
    ported = original.replace("from onnxruntime.quantization", "from qcc.onnxruntime").replace(
        "from onnxruntime import quantization", "from qcc import onnxruntime as quantization"
    )
    assert "from onnxruntime" not in ported
    calib, scores = save_calibration_samples(tmp_path), {}
    model = onnx.load(DIGITS)
    model.ClearField("metadata_props")  # ONNX Runtime's qnn_preprocess_model fails on metadata
    float_model = save_model(model, tmp_path / "float.onnx")
    variables = {"reference": {}, "qcc": {}}
    for tool, script in {"reference": original, "qcc": ported}.items():
        output = tmp_path / f"{tool}.onnx"
        monkeypatch.setattr(sys, "argv", [name, str(float_model), str(calib), str(output)])
        exec(script, variables[tool])
        assert count_operators(output)[SCRIPTS[name]]
        scores[tool] = measure_accuracy(DIGITS, output, load_validation_samples())
    assert onnx.load(output).producer_name == "qcc"
    assert scores["qcc"] >= scores["reference"]
    if name == "loss_debug":
        expected, actual = variables.values()
        assert actual["weight_errors"].keys() == {"kernel1", "kernel2", "classes"}
        for weight, error in actual["weight_errors"].items():
            assert error == pytest.approx(expected["weight_errors"][weight], abs=10)
        for tensor in ("image", "features"):
            errors = [
                result["activation_errors"][tensor]["qdq_err"] for result in (actual, expected)
            ]
            assert errors[0] == pytest.approx(errors[1], abs=3)


@pytest.mark.parametrize("module", INTERFACE)
def test_signatures_match_onnxruntime(module):
    def get_default(parameter):
        return (
            None
            if parameter.default == {}
            else getattr(parameter.default, "name", parameter.default)
        )

    def get_defaults(function):
        return [
            (name, None if name in ("per_channel", "err_func") else get_default(p))
            for name, p in inspect.signature(function).parameters.items()
            if p.kind == p.POSITIONAL_OR_KEYWORD
        ]

    expected = import_module(f"onnxruntime.quantization{module}")
    actual = import_module(f"qcc.onnxruntime{module}")
    for name in INTERFACE[module].split():
        assert get_defaults(getattr(actual, name)) == get_defaults(getattr(expected, name)), name


def test_explicit_types_and_scales(tmp_path):
    path = quantize_digits(
        tmp_path,
        per_channel=False,
        reduce_range=True,
        activation_type=reference.QuantType.QInt16,
        extra_options={"ActivationSymmetric": True, "QuantizeBias": False},
    )
    quantized_values, scale, _ = get_quantization_parameters(path, "Conv", 1)
    assert (quantized_values.dtype, scale.size) == (np.int8, 1) and np.abs(
        quantized_values
    ).max() <= 64
    zero_point = get_quantization_parameters(path, "Conv", 0)[2]
    assert (zero_point.dtype, zero_point) == (np.int16, 0)
    assert load_constants(path)["bias2"].dtype == np.float32


def test_tensor_quant_overrides(tmp_path):
    scales = np.linspace(0.01, 0.02, 10, dtype=np.float32)
    overrides = {
        "features": [{"quant_type": QuantType.QUInt8, "scale": np.array(0.125), "zero_point": 3}],
        "classes": [{"axis": 1, "scale": scale, "zero_point": np.int8(0)} for scale in scales],
        "padded": [{"quant_type": QuantType.QUInt16, "rmin": 0, "rmax": 65535 / 1024}],
        "logits": [{"quant_type": QuantType.QInt16}],
    }
    path = quantize_digits(tmp_path, extra_options={"TensorQuantOverrides": overrides})
    assert get_quantization_parameters(path, "MatMul", 0)[1:] == [0.125, 3]
    assert np.array_equal(get_quantization_parameters(path, "MatMul", 1)[1], scales)
    assert get_quantization_parameters(path, "Conv", 0)[1:] == [1 / 1024, 0]
    assert load_constants(path)["logits_zero_point"].dtype == np.int16
    assert measure_accuracy(DIGITS, path, load_validation_samples()) > 15


@pytest.mark.parametrize(
    ("arguments", "quantized"),
    [
        ({"op_types_to_quantize": ["Conv", "LSTM"]}, {"Conv": 2}),
        ({"op_types_to_quantize": ["Conv"], "nodes_to_exclude": ["conv1", "absent"]}, {"Conv": 1}),
        (
            {"op_types_to_quantize": ["MatMul"], "nodes_to_quantize": ["conv1", "logits"]},
            {"MatMul": 1},
        ),
    ],
)
def test_node_selection_arguments(arguments, quantized, tmp_path):
    result = qcc_quantization.quantize_static(DIGITS, tmp_path / "out.onnx", Reader(), **arguments)
    assert {op: n for op, n in result.quantized.items() if op != "Relu"} == quantized


def test_enable_subgraph_option(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (bool c, float[1, 64] x) => (float[1, 64] y) {
            h = MatMul(x, W)
            y = If(c) <then_branch = a () => (float[1, 64] t) { t = MatMul(h, W) },
                       else_branch = b () => (float[1, 64] e) { e = Neg(h) }>
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype="f"), "W"))
    for enabled in (False, True):
        extra_options = {"EnableSubgraph": enabled, "ForceQuantizeNoInputCheck": True}
        qcc_quantization.quantize_dynamic(model, tmp_path / "out.onnx", extra_options=extra_options)
        assert count_operators(tmp_path / "out.onnx")["MatMulInteger"] == 1 + enabled


@pytest.mark.parametrize(
    "extra_options",
    [
        {"AddQDQPairToWeight": True},
        {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.5},
        {"CalibTensorRangeSymmetric": True},
        {"MinimumRealRange": 50},
        {"OpTypesToExcludeOutputQuantization": ["Conv", "MatMul"]},
        {"QDQKeepRemovableActivations": True},
        {"UseQDQContribOps": True},
        {"WeightSymmetric": False},
    ],
    ids=lambda options: next(iter(options)),
)
def test_extra_option_has_an_effect(extra_options, tmp_path):
    default_output = quantize_digits(tmp_path, plain=True).read_bytes()
    assert (
        quantize_digits(tmp_path, plain=True, extra_options=extra_options).read_bytes()
        != default_output
    )


def test_products_of_activations_and_dedicated_pairs(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (float[4, 8, 8] x) => (float[4, 8, 8] y) {
            h = MatMul(x, W)
            y = MatMul(h, x)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype="f"), "W"))

    def count_quantized_nodes(**extra_options):
        reader = Reader()
        reader.feeds = iter([{"x": np.linspace(-1, 1, 256).reshape(4, 8, 8)}])
        extra_options |= {"ForceQuantizeNoInputCheck": True, "SmoothQuant": False}
        # A product of two signed activations could saturate, and would stay float.
        options = {"extra_options": extra_options, "activation_type": QuantType.QUInt8}
        result = qcc_quantization.quantize_static(model, tmp_path / "o", reader, **options)
        return result.quantized["MatMul"], count_operators(result.output)["QuantizeLinear"]

    assert count_quantized_nodes() == (2, 2)
    assert count_quantized_nodes(MatMulConstBOnly=True) == (1, 1)
    assert count_quantized_nodes(DedicatedQDQPair=True) == (2, 3)


def test_calibration_cache_replaces_the_reader(tmp_path):
    arguments = {"calibration_cache_path": tmp_path / "cache", "nodes_to_exclude": ["conv1"]}
    first = quantize_digits(tmp_path, **arguments).read_bytes()
    assert (
        qcc_quantization.quantize_static(
            DIGITS, tmp_path / "b.onnx", **arguments
        ).output.read_bytes()
        == first
    )


def test_precision_fallback_warns(tmp_path):
    with pytest.warns(qcc.QccWarning, match="fell back"):
        quantize_digits(tmp_path, min_sqnr=50)


def build_override_arguments(name, *channels):
    return {"extra_options": {"TensorQuantOverrides": {name: list(channels)}}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"extra_options": {"SmoothQuant": True, "SmoothQuantAlpha": 0.8}}, "alpha of 0.5"),
        ({"extra_options": {"BlockSize": 32}}, "MatMulNBitsQuantizer"),
        ({"quant_format": QuantFormat.QOperator, "weight_type": QuantType.QInt4}, "kernels"),
        (
            build_override_arguments(
                "logits", {"convert": {"quant_type": QuantType.QUInt16, "scale": 1}}
            ),
            "convert",
        ),
        (build_override_arguments("logits", {"rmin": 0}), "together"),
        (build_override_arguments('ab"sent', {"symmetric": True}), 'ab"sent'),
    ],
)
def test_unsupported_arguments_raise(arguments, message, tmp_path):
    with pytest.raises(qcc.UsageError, match=message):
        quantize_digits(tmp_path, **arguments)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("is_edited", [False, True])
def test_saving_a_block_quantized_model(is_external, is_edited, tmp_path):
    quantizer = MatMulNBitsQuantizer(
        str(DIGITS), 8, 32, quant_format=QuantFormat.QDQ, op_types_to_quantize=("MatMul", "Gather")
    )
    quantizer.process()
    if is_edited:
        quantizer.model.model.doc_string = "edited"
    path = tmp_path / "out.onnx"
    quantizer.model.save_model_to_file(path, is_external)
    del quantizer
    assert (tmp_path / "out.onnx.data").exists() == is_external
    assert (onnx.load(path).doc_string == "edited") == is_edited
    assert (
        count_operators(path)["DequantizeLinear"]
        and measure_accuracy(DIGITS, path, load_validation_samples()) > 35
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"extra_options": {"NoSuchOption": 1}}, "NoSuchOption"),
        ({"calibration_providers": ["CUDAExecutionProvider"]}, "CUDAExecutionProvider"),
        ({"op_types_to_quantize": ["LSTM"]}, "no node"),
        (build_override_arguments("inked", {"symmetric": True}), "inked"),
    ],
)
def test_arguments_without_effect_warn(arguments, message, tmp_path):
    with pytest.warns(qcc.QccWarning, match=message) as caught:
        path = quantize_digits(tmp_path, plain=True, **arguments)
    assert caught[0].filename == __file__
    assert bool(count_operators(path)["DequantizeLinear"]) == (message != "no node")


@pytest.mark.filterwarnings("error")
def test_arguments_that_onnxruntime_ignores(tmp_path):
    def quantize_dynamic(**arguments):
        return qcc_quantization.quantize_dynamic(DIGITS, tmp_path / "out.onnx", **arguments).output

    options = {"QuantizeBias": False, "DedicatedQDQPair": True, "SmoothQuantAlpha": 0.8}
    static_options = {"ActivationSymmetric": True, "CalibMovingAverage": True}
    expected = quantize_dynamic().read_bytes()
    assert quantize_dynamic(extra_options=options | static_options).read_bytes() == expected
    qoperator = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
    expected = quantize_digits(tmp_path, plain=True, **qoperator).read_bytes()
    path = quantize_digits(
        tmp_path,
        plain=True,
        extra_options=options,
        calibrate_method=CalibrationMethod.Distribution,
        calibration_providers=[("CPUExecutionProvider", {})],
        **qoperator,
    )
    assert path.read_bytes() == expected


def test_preprocess_command(tmp_path, monkeypatch):
    flags = ["--input", str(DIGITS), "--output", str(tmp_path / "out.onnx"), "--auto_merge"]
    monkeypatch.setattr(sys, "argv", ["preprocess", *flags])
    import_module("qcc.onnxruntime.preprocess").main()
    assert onnx.load(tmp_path / "out.onnx") == onnx.load(DIGITS)
