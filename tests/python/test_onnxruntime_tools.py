"""The configurations, calibrators and debugging tools of `qcc.onnxruntime`."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as reference
from onnxruntime.quantization import matmul_nbits_quantizer as reference_blocks
from onnxruntime.quantization import qdq_loss_debug as reference_debug
from onnxruntime.quantization.CalTableFlatBuffers.TrtTable import TrtTable
from onnxruntime.quantization.execution_providers import qnn as reference_qnn

import qcc
from qcc import onnxruntime as quantization
from qcc.onnxruntime import CalibrationMethod, QuantType, qdq_loss_debug
from qcc.onnxruntime import matmul_nbits_quantizer as blocks
from qcc.onnxruntime.execution_providers import qnn
from support.command import save_model
from support.inference import measure_accuracy, run_model
from support.inspection import count_operators, load_constants

RANDOM = np.random.default_rng(0)
SAMPLES = [{"x": x} for x in RANDOM.standard_normal((16, 1, 8, 6, 6), "f")]
ROWS = [{"x": x} for x in RANDOM.standard_normal((16, 32, 4), "f") @ RANDOM.random((4, 64), "f")]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples=SAMPLES):
        self.samples, self.index = samples, 0

    def get_next(self):
        self.index += 1
        return self.samples[self.index - 1] if self.index <= len(self.samples) else None


def save_parsed_model(path, source, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {source}')
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype("f"), name))
    return save_model(model, path)


@pytest.fixture
def model(tmp_path):
    """The channels of `r` differ in magnitude, so qcc equalizes them."""
    random, gains = np.random.default_rng(1), np.geomspace(0.1, 10, 8)
    return save_parsed_model(
        tmp_path / "model.onnx",
        """g (float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, W1)
            r = Relu(a)
            b = Conv<pads = [1, 1, 1, 1]>(r, W2)
            s = Add(b, x)
            y = Sigmoid(s)
        }""",
        W1=random.normal(0, 0.1, (8, 8, 3, 3)) * gains[:, None, None, None],
        W2=random.normal(0, 0.1, (8, 8, 3, 3)) / gains[:, None, None],
    )


@pytest.fixture
def linear_model(tmp_path):
    weights = np.random.default_rng(2).standard_normal((2, 64, 64))
    source = "g (float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, W1) y = MatMul(h, W2) }"
    return save_parsed_model(tmp_path / "linear.onnx", source, W1=weights[0], W2=weights[1])


def get_operand_types(path, node_name):
    """Returns the quantized types of the node's inputs, followed by that of its output."""
    nodes, constants = onnx.load(path).graph.node, load_constants(path)
    [node] = [node for node in nodes if node.name == node_name]
    pairs = [pair for name in node.input for pair in nodes if name in pair.output]
    pairs += [pair for pair in nodes if node.output[0] in pair.input]
    return [constants[pair.input[2]].dtype.name for pair in pairs]


def get_output_scale(path):
    [node] = [node for node in onnx.load(path).graph.node if "y" in node.output]
    return load_constants(path)[node.input[1]]


# Configurations ----------------------------------------------------------------------------------


@pytest.mark.parametrize("module", [quantization, reference], ids=["qcc", "reference"])
def test_configs_give_the_same_model_as_arguments(module, model, linear_model, tmp_path):
    expected, actual = tmp_path / "expected.onnx", tmp_path / "actual.onnx"
    arguments = {"per_channel": False, "nodes_to_exclude": ["b_node", "y_node"]}
    quantization.quantize_static(model, expected, Reader(), **arguments)
    quantization.quantize(model, actual, module.StaticQuantConfig(Reader(), **arguments))
    assert actual.read_bytes() == expected.read_bytes()
    quantization.quantize_dynamic(linear_model, expected, **arguments)
    quantization.quantize(linear_model, actual, module.DynamicQuantConfig(**arguments))
    assert actual.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        {"activation_type": "QUInt16"},
        {"activation_type": "QInt16"},
        {"init_overrides": {"s": "QUInt16"}},
    ],
    ids=["u16", "s16", "mixed"],
)
def test_qnn_types_match_onnxruntime(arguments, model, tmp_path):
    results = []
    for module, provider in [(reference, reference_qnn), (quantization, qnn)]:
        overrides = {
            name: [{"quant_type": module.QuantType[type_name]}]
            for name, type_name in arguments.get("init_overrides", {}).items()
        }
        activation_type = module.QuantType[arguments.get("activation_type", "QUInt8")]
        config = provider.get_qnn_qdq_config(
            model, Reader(), activation_type=activation_type, init_overrides=overrides
        )
        module.quantize(model, output := tmp_path / "out.onnx", config)
        types = [get_operand_types(output, f"{name}_node") for name in "absy"]
        results.append((types, get_output_scale(output)))
    assert results[1] == results[0]


def test_convert_override_applies_to_its_receivers(model, tmp_path):
    conversion = {"quant_type": QuantType.QUInt16, "recv_nodes": {"s_node"}}
    overrides = {"x": [{"quant_type": QuantType.QUInt8, "convert": conversion}]}
    config = quantization.get_qdq_config(model, Reader(), tensor_quant_overrides=overrides)
    output = quantization.quantize(model, tmp_path / "out.onnx", config).output
    assert get_operand_types(output, "a_node")[0] == "uint8"
    assert get_operand_types(output, "s_node")[1] == "uint16"


def test_qdq_config_has_no_weight_only_form(tmp_path):
    source = "g (int64[4] ids) => (float[4, 64] y) { y = Gather(T, ids) }"
    table = np.random.default_rng(3).standard_normal((64, 64))
    model = save_parsed_model(tmp_path / "table.onnx", source, T=table)

    def count_casts(**options):
        reader = Reader([{"ids": np.arange(4)}])
        config = quantization.get_qdq_config(model, reader, per_channel=True)
        result = quantization.quantize(model, tmp_path / "out.onnx", config, **options)
        return count_operators(result.output)["Cast"]

    assert count_casts() == 0
    assert count_casts(define={"stores_weights": True}) > 0


def test_qnn_preprocessing(model, tmp_path):
    output = tmp_path / "out.onnx"
    assert not qnn.qnn_preprocess_model(model, output) and not output.exists()
    layouts = {"inputs_to_make_channel_last": ["x"], "outputs_to_make_channel_last": ["y"]}
    assert qnn.qnn_preprocess_model(model, output, **layouts)
    [[expected]] = run_model(model, SAMPLES[:1])
    [[actual]] = run_model(output, [{"x": SAMPLES[0]["x"].transpose(0, 2, 3, 1)}])
    np.testing.assert_allclose(actual, expected.transpose(0, 2, 3, 1), atol=1e-5)
    with pytest.raises(qcc.UsageError, match="'y' channel-last"):
        qnn.qnn_preprocess_model(model, output, inputs_to_make_channel_last=["y"])


def test_qnn_preprocessing_fixes_shapes(linear_model, tmp_path):
    output = tmp_path / "out.onnx"
    assert qnn.qnn_preprocess_model(linear_model, output, dynamic_input_shapes=[("x", "3,64")])
    assert onnx.load(output).graph.output[0].type.tensor_type.shape.dim[0].dim_value == 3


def test_nnapi_sigmoid(model, tmp_path):
    output = quantization.quantize_static(
        model,
        tmp_path / "out.onnx",
        Reader(),
        quantization.QuantFormat.QOperator,
        activation_type=QuantType.QUInt8,
        extra_options={"extra.Sigmoid.nnapi": True, "ForceQuantizeNoInputCheck": True},
    ).output
    assert count_operators(output)["QLinearSigmoid"] and get_output_scale(output) == 1 / 256


def test_per_channel_axis_of_an_operator(model, tmp_path):
    extra_options = {"QDQOpTypePerChannelSupportToAxis": {"Conv": 2}, "QuantizeBias": False}
    output = tmp_path / "out.onnx"
    quantization.quantize_static(model, output, Reader(), extra_options=extra_options)
    assert load_constants(output)["W1_scale"].shape == (3,)


# Weight-only algorithms --------------------------------------------------------------------------


def quantize_blocks(module, model, config, output):
    quantizer = module.MatMulNBitsQuantizer(str(model), block_size=32, algo_config=config)
    quantizer.process()
    quantizer.model.save_model_to_file(str(output))
    return measure_accuracy(model, output, ROWS)


def test_weight_only_algorithms(linear_model, tmp_path):
    output, customized = tmp_path / "out.onnx", {"h_node": {"bits": 8, "group_size": 16}}
    config = reference_blocks.RTNWeightOnlyQuantConfig()
    expected = quantize_blocks(reference_blocks, linear_model, config, output)
    rtn, k_quant, hqq, gptq, mixed = (
        quantize_blocks(blocks, linear_model, config, output)
        for config in (
            blocks.RTNWeightOnlyQuantConfig(),
            blocks.KQuantWeightOnlyQuantConfig(),
            reference_blocks.HQQWeightOnlyQuantConfig(block_size=32),
            blocks.GPTQWeightOnlyQuantConfig(Reader(ROWS)),
            blocks.RTNWeightOnlyQuantConfig(customized_weight_config=customized),
        )
    )
    assert rtn == pytest.approx(expected, abs=0.1)
    assert rtn != k_quant == hqq and gptq > rtn + 3 and mixed > rtn + 1
    attributes = [{a.name: a.i for a in node.attribute} for node in onnx.load(output).graph.node]
    assert [(item["bits"], item["block_size"]) for item in attributes] == [(8, 16), (4, 32)]
    quantization.quantize(linear_model, output, blocks.HQQWeightOnlyQuantConfig())
    assert count_operators(output) == {"MatMulNBits": 2}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (blocks.RTNWeightOnlyQuantConfig(ratios={"W1": 0.9}), "ratios"),
        (blocks.HQQWeightOnlyQuantConfig(axis=0), "axes"),
        (blocks.GPTQWeightOnlyQuantConfig(), "calibration_data_reader"),
    ],
)
def test_unsupported_weight_only_configs_raise(config, message, linear_model):
    with pytest.raises(qcc.UsageError, match=message):
        blocks.MatMulNBitsQuantizer(linear_model, algo_config=config)


# Calibrators -------------------------------------------------------------------------------------


def calibrate_in_two_parts(module, model, **arguments):
    augmented_model = str(model.with_name("augmented.onnx"))
    calibrator = module.create_calibrator(model, augmented_model_path=augmented_model, **arguments)
    calibrator.set_execution_providers(["CPUExecutionProvider"])
    calibrator.collect_data(Reader(SAMPLES[:5]))
    calibrator.collect_data(Reader(SAMPLES[5:]))
    return calibrator.compute_data()


@pytest.mark.parametrize(
    ("method", "arguments", "tolerance"),
    [
        ("MinMax", {}, 1e-4),
        ("MinMax", {"op_types_to_calibrate": ["Add"], "extra_options": {"symmetric": True}}, 1e-4),
        (
            "Percentile",
            {"op_types_to_calibrate": ["Add"], "extra_options": {"percentile": 99}},
            0.03,
        ),
    ],
)
def test_calibrated_ranges_match_onnxruntime(method, arguments, tolerance, model):
    expected, actual = (
        calibrate_in_two_parts(
            module, model, calibrate_method=module.CalibrationMethod[method], **arguments
        )
        for module in (reference, quantization)
    )
    assert actual.keys() == expected.keys()
    for name, data in expected.items():
        np.testing.assert_allclose(
            actual[name].range_value, data.range_value, tolerance, strict=True
        )


def test_calibration_table(model, tmp_path):
    tensors = calibrate_in_two_parts(quantization, model)
    quantization.write_calibration_table(tensors, tmp_path)
    lines = (tmp_path / "calibration.cache").read_text().splitlines()
    table = dict(line.split() for line in lines)
    assert float(table["x"]) == max(np.abs(sample["x"]).max() for sample in SAMPLES)
    root = TrtTable.GetRootAs((tmp_path / "calibration.flatbuffers").read_bytes())
    entries = map(root.Dict, range(root.DictLength()))
    assert {entry.Key().decode(): entry.Value().decode() for entry in entries} == table
    loaded = reference.load_tensors_data(tmp_path / "calibration.json")
    assert loaded["b"].range_value == tensors["b"].range_value


@pytest.mark.filterwarnings("error")
def test_saved_tensors_data_is_a_calibration_cache(model, tmp_path):
    cache, output = tmp_path / "cache.json", tmp_path / "out.onnx"
    arguments = {"op_types_to_quantize": ["Conv"], "activation_type": QuantType.QUInt8}
    tensors = calibrate_in_two_parts(quantization, model, calibrate_method=CalibrationMethod.MinMax)
    tensors["x"] = quantization.TensorData(lowest=np.float32(-1), highest=np.float32(254))
    quantization.save_tensors_data(tensors, cache)
    quantization.quantize_static(model, output, calibration_cache_path=cache, **arguments)
    constants = load_constants(output)
    assert constants["x_scale"] == 1
    assert constants["b_scale"] == pytest.approx(np.ptp(tensors["b"].range_value) / 255)
    cache.write_text(json.dumps(json.loads(cache.read_text()) | {"qcc_statistics": None}))
    with pytest.raises(qcc.UsageError, match="calibrate again"):
        quantization.quantize_static(model, output, calibration_cache_path=cache)


# Debugging ---------------------------------------------------------------------------------------


def compute_errors(module, float_model, qdq_model):
    activations = []
    for path in (qdq_model, float_model):
        augmented_model = str(path.with_name("augmented.onnx"))
        module.modify_model_output_intermediate_tensors(path, augmented_model)
        activations.append(module.collect_activations(augmented_model, Reader()))
    return (
        module.compute_weight_error(module.create_weight_matching(float_model, qdq_model)),
        module.compute_activation_error(module.create_activation_matching(*activations)),
    )


def test_errors_of_an_onnxruntime_model_match_its_tool(model, tmp_path):
    reference.quantize_static(model, output := tmp_path / "out.onnx", Reader(), per_channel=True)
    expected_weights, expected_activations = compute_errors(reference_debug, model, output)
    weights, activations = compute_errors(qdq_loss_debug, model, output)
    assert weights == pytest.approx(expected_weights, abs=1e-3)
    assert activations.keys() == expected_activations.keys()
    for name, errors in expected_activations.items():
        assert activations[name] == pytest.approx(errors, abs=1e-3)


def test_errors_exclude_equalization(model, tmp_path):
    output = tmp_path / "out.onnx"
    quantization.quantize(model, output, quantization.get_qdq_config(model, Reader()))
    weights, activations = compute_errors(qdq_loss_debug, model, output)
    rescaled = qdq_loss_debug.create_weight_matching(model, output)["W1"]["float"]
    assert not np.allclose(rescaled, load_constants(model)["W1"], rtol=0.5)
    assert weights.keys() == {"W1", "W2"} and all(30 < error < 50 for error in weights.values())
    assert all(25 < errors["xmodel_err"] < 60 for errors in map(activations.get, "xrbsy"))
    expected = measure_accuracy(model, output, SAMPLES)
    assert activations["y"]["xmodel_err"] == pytest.approx(expected, abs=0.1)
