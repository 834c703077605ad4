"""Operators that ONNX Runtime defines: in the default domain, and in com.microsoft."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime.capi import _pybind_state

from support.command import RULES, run_qcc, save_model, save_samples
from support.graph_builder import FLOAT, Graph, create_gaussian_feed, draw_samples
from support.inference import measure_accuracy
from support.inspection import count_operators, load_constants

SCHEMAS = _pybind_state.get_all_operator_schema()


def quantize_unchecked(path, *flags):
    """ONNX's checker rejects some of these operators, so the result is not checked."""
    output = path.with_name("result.onnx")
    return output, json.loads(run_qcc("-r", RULES, path, "-o", output, "--json", *flags).stdout)


# The opset upgrade


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
@pytest.mark.parametrize(
    ("flags", "opset"), [("--mode qdq --calib SAMPLES", 13), ("--bits 4 -D standard_ops", 21)]
)
def test_fused_normalization_does_not_prevent_the_upgrade(tmp_path, op_type, flags, opset):
    g = Graph()
    x = g.op(op_type, g.input("x", (8, 64)), g.const(1 + g.random(64)), epsilon=0.01)
    g.output(g.op("MatMul", x, g.matrix(64, 32)), (8, 32))
    path, samples = (
        save_model(g.build_model(11), tmp_path / "float.onnx"),
        draw_samples(create_gaussian_feed((8, 64)), 8),
    )
    calib = save_samples(samples, tmp_path / "calib")
    result, report = quantize_unchecked(path, *flags.replace("SAMPLES", str(calib)).split())
    assert report["opsets"][""] == opset and report["quantized"] == {"MatMul": 1}
    assert any(
        array.dtype == np.float32 and array.shape[-1:] == (32,)
        for array in load_constants(result).values()
    )
    assert measure_accuracy(path, result, samples) > 20


@pytest.mark.parametrize("op_type", ["EfficientNMS_TRT", "BatchedNMSDynamic_TRT", "MyPlugin"])
def test_plugin_operator_is_unchanged(tmp_path, op_type):
    g = Graph()
    x = g.op("MatMul", g.input("x", (8, 128)), g.matrix(128, 32))
    g.output(g.op(op_type, x, x, plugin_version="1"), (8, 32))
    path = save_model(g.build_model(11), tmp_path / "float.onnx")
    result, report = quantize_unchecked(path, "--target", "tensorrt", "--bits", 4)
    assert report["opsets"][""] == 21 and report["quantized"] == {"MatMul": 1}
    assert onnx.load(result).graph.node[-1].attribute == g.nodes[-1].attribute


def test_plugin_is_not_upgraded_into_a_standard_operator_of_its_name(tmp_path):
    g = Graph()
    g.output(g.op("GroupNormalization", g.input("x", (8, 128)), eps=0.1), (8, 128))
    path = save_model(g.build_model(11), tmp_path / "float.onnx")
    _, report = quantize_unchecked(path, "-D", "min_opset=21")
    assert report["opsets"][""] == 11 and "cannot be upgraded to opset 18" in report["warnings"][0]


def test_each_nonstandard_operator_that_has_a_later_definition_is_declared():
    """An undeclared operator would be upgraded past the opset at which it is redefined."""
    versions = {(schema.name, schema.since_version) for schema in SCHEMAS if not schema.domain}
    nonstandard = {name for name, version in versions if not onnx.defs.has(name, version)}
    redefined = {name for name, version in versions if name in nonstandard and version > 1}
    declarations = re.findall(
        r"^op ([^(]+)", (RULES / "schema/nonstandard.qrule").read_text(), re.M
    )
    assert "Crop" in redefined and redefined <= set(re.findall(r"\w+", " ".join(declarations)))


# f16


def test_each_converted_operator_takes_f16_at_each_opset():
    report = json.loads(run_qcc("check", RULES, "--options", "--json").stdout)
    rules = [rule for rule in report["rules"] if rule["name"].endswith("_in_half")]
    # `weight_in_half` only stores a weight in f16; its operator still computes in f32.
    rules = [rule for rule in rules if rule["name"] != "weight_in_half"]
    converted = {op for rule in rules for op in rule["operators"]}
    found, without_f16 = set(), set()
    for schema in SCHEMAS:
        op = f"{schema.domain}.{schema.name}".lstrip(".")
        if op not in converted:
            continue
        found.add(op)
        allowed = {item.type_param_str: item.allowed_type_strs for item in schema.type_constraints}
        types = allowed.get(schema.outputs[0].typeStr, [])
        if "tensor(float)" in types and "tensor(float16)" not in types:
            without_f16.add((op, schema.since_version))
    assert found == converted and without_f16 == {("CumSum", 11)}


def test_cum_sum_stays_f32_before_opset_14(tmp_path):
    g = Graph()
    sums = g.op("CumSum", g.op("MatMul", g.input("x", (8, 64)), g.matrix(64, 64)), g.ints(0))
    g.output(g.op("MatMul", sums, g.matrix(64, 64)), (8, 64))
    result, _ = quantize_unchecked(
        save_model(g.build_model(13), tmp_path / "float.onnx"), "--mode", "fp16"
    )
    onnx.checker.check_model(result, full_check=True)


def make_decoder_layer(attention):
    """The operators of a layer as onnxruntime-genai's builder writes them."""
    g = Graph()

    def add_contrib(op_type, inputs, outputs, **attributes):
        g.nodes.append(
            helper.make_node(op_type, inputs, outputs, domain="com.microsoft", **attributes)
        )

    x = g.op("MatMul", g.input("x", (1, 4, 64)), g.matrix(64, 64))
    normalized = g.op("SimplifiedLayerNormalization", x, g.const(1 + g.random(64)))
    q, k, v = (g.op("MatMul", normalized, g.matrix(64, 64)) for _ in range(3))
    angles = np.outer(np.arange(8), np.linspace(0.1, 1, 16))
    tables = [g.const(np.cos(angles)), g.const(np.sin(angles))]
    if attention == "GroupQueryAttention":
        inputs = [q, k, v, "", "", g.const([3], np.int32), g.const(4, np.int32), *tables]
        add_contrib(
            attention, inputs, ["mixed", "keys", "values"], num_heads=2, kv_num_heads=2, do_rotary=1
        )
    else:
        add_contrib("RotaryEmbedding", [q, g.ints([[0, 1, 2, 3]]), *tables], ["rotated"])
        add_contrib(attention, ["rotated", k, v], ["mixed"], num_heads=2)
    inputs = [g.op("MatMul", "mixed", g.matrix(64, 64)), x, g.const(1 + g.random(64))]
    add_contrib("SkipSimplifiedLayerNormalization", inputs, ["hidden", "", "", "residual"])
    inputs = [g.op("MatMul", "hidden", g.matrix(64, 64)), "residual", g.const(1 + g.random(64))]
    add_contrib("SkipLayerNormalization", inputs, ["last", "", "", "sum"])
    g.output(g.op("MatMul", "last", g.matrix(64, 64)), (1, 4, 64), FLOAT)
    g.output("sum", (1, 4, 64), FLOAT)
    return g.build_model(domain="com.microsoft")


@pytest.mark.parametrize("attention", ["GroupQueryAttention", "MultiHeadAttention"])
@pytest.mark.parametrize(
    ("flags", "min_sqnr"), [("--mode fp16", 50), ("--bits 8 --float-type f16", 35)]
)
def test_decoder_layer_has_casts_only_at_its_inputs_and_outputs(
    tmp_path, attention, flags, min_sqnr
):
    path = save_model(make_decoder_layer(attention), tmp_path / "float.onnx")
    result, report = quantize_unchecked(path, *flags.split())
    assert report["float"] == [] and count_operators(result)["Cast"] == 3
    assert (
        measure_accuracy(path, result, draw_samples(create_gaussian_feed((1, 4, 64)), 4)) > min_sqnr
    )
