"""ONNX Runtime runs every quantized layer on an integer kernel, as its optimized graph shows."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support.command import quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import Graph, create_gaussian_feed, draw_samples
from support.inference import compute_min_sqnr, run_model
from support.kernel_cases import build_kernel_model

FLOAT_PRODUCTS = {
    *("MatMul", "Gemm", "Conv", "ConvTranspose"),
    *("FusedMatMul", "FusedGemm", "FusedConv", "NhwcFusedConv"),
}
INTEGER_PRODUCTS = {
    *("QLinearMatMul", "QGemm", "QLinearConv"),
    *("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"),
}
COPYING_OPERATORS = {"Cast", "Reshape", "Transpose", "Sum"}


class OptimizedGraph:
    """The graph that ONNX Runtime executes for the model at `path`."""

    def __init__(self, path: Path, is_arm: bool = False) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.add_session_config_entry("session.qdqisint8allowed", str(int(is_arm)))
        options.optimized_model_filepath = str(path.with_suffix(".optimized.onnx"))
        self.session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.nodes = onnx.load(options.optimized_model_filepath).graph.node
        self.producers = {name: node for node in self.nodes for name in node.output}

    def is_dequantized(self, name: str) -> bool:
        node = self.producers.get(name)
        if node and node.op_type in COPYING_OPERATORS:
            return self.is_dequantized(node.input[0])
        return node is not None and node.op_type == "DequantizeLinear"

    def find_dequantizing_products(self) -> list[str]:
        products = (node for node in self.nodes if node.op_type in FLOAT_PRODUCTS)
        return [
            f"{node.op_type} {node.name}"
            for node in products
            if any(map(self.is_dequantized, node.input[:2]))
        ]

    def collect_upstream_operators(self, name: str) -> set[str]:
        node = self.producers.get(name)
        if node is None:
            return set()
        return {node.op_type}.union(*map(self.collect_upstream_operators, node.input))


# The mode, the float type, whether shapes are fixed, the opset, and further flags.
CONFIGURATIONS = [
    ("qdq", np.float32, True, 17, ""),
    ("qdq", np.float32, False, 21, ""),
    ("qdq", np.float16, True, 17, ""),
    ("qdq", np.float32, True, 17, "--plain --exclude op:ConvTranspose"),
    ("qdq", np.float32, True, 21, "--target arm64"),
    ("qdq", np.float32, True, 17, "--weight-type u8 -D activation_symmetric"),
    ("auto", np.float32, True, 17, "-D activation_scales=tensor"),
    ("qoperator", np.float32, True, 17, ""),
    ("qoperator", np.float16, False, 21, ""),
    ("dynamic", np.float32, True, 17, "-D activation_scales=tensor"),
    ("dynamic", np.float16, False, 21, "-D activation_scales=token"),
]


@pytest.mark.parametrize(("mode", "dtype", "has_fixed_shapes", "opset", "flags"), CONFIGURATIONS)
def test_quantized_layers_use_integer_kernels(
    tmp_path, mode, dtype, has_fixed_shapes, opset, flags
):
    model, samples, layers_by_output = build_kernel_model(dtype, has_fixed_shapes, opset)
    original = save_model(model, tmp_path / "float.onnx")
    arguments = ["--mode", mode, *flags.split()]
    if mode != "dynamic":
        arguments += ["--calib", save_samples(samples, tmp_path / "calib"), "--min-sqnr", "off"]
    graph = OptimizedGraph(quantize_model(original, *arguments), is_arm="arm64" in flags)

    assert graph.find_dequantizing_products() == []
    kernel_kind = flags.rpartition("=")[2] if mode == "dynamic" else "static"
    float_outputs = [
        name
        for name, layer in layers_by_output.items()
        if kernel_kind in layer.kernel_kinds
        and not graph.collect_upstream_operators(name) & INTEGER_PRODUCTS
    ]
    assert float_outputs == []
    expected = run_model(original, samples, optimize=False)
    assert compute_min_sqnr(expected, [graph.session.run(None, samples[0])]) > 15


def save_unfusable_model(directory: Path) -> Path:
    """Saves a QDQ model in which a Relu and an Add prevent the fusion of two of three products."""
    g = Graph()
    parameters = g.const(0.02), g.const(128, np.uint8)
    x = g.op("QuantizeLinear", g.input("x", (2, 3, 64)), *parameters)
    x = g.op("DequantizeLinear", x, *parameters)

    def add_product(name: str) -> str:
        weight = g.const(g.rng.integers(-60, 60, (64, 64)), np.int8)
        weight = g.op("DequantizeLinear", weight, g.const(0.01), g.const(0, np.int8))
        output = g.op("MatMul", x, weight, out=name)
        g.nodes[-1].name = ""
        return output

    g.output(add_product("fused"), (2, 3, 64))
    g.output(g.op("Sin", g.op("Relu", add_product("before_relu"))), (2, 3, 64))
    g.output(g.op("Add", add_product("before_bias"), g.const(g.random(64))), (2, 3, 64))
    return save_model(g.build_model(), directory / "unfusable.onnx")


def test_lint_names_float_products_and_removes_temporary_files(tmp_path):
    model = save_unfusable_model(tmp_path)
    assert len(OptimizedGraph(model).find_dequantizing_products()) == 2
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    process = run_qcc("lint", model, "--json", env={"TMPDIR": str(temporary_directory)})

    report = json.loads(process.stdout)
    [finding] = report["findings"]
    assert (finding["severity"], finding["nodes"]) == ("warning", ["before_relu", "before_bias"])
    assert finding["message"].startswith("runs in float")
    assert "kernel_check_skipped" not in report
    assert list(temporary_directory.iterdir()) == []


@pytest.mark.parametrize("variable", ["QCC_ONNXRUNTIME", "TMPDIR"])
def test_lint_reports_a_skipped_kernel_check(tmp_path, variable):
    model = save_unfusable_model(tmp_path)
    env = {variable: str(tmp_path / "missing")}
    process = run_qcc("lint", model, env=env)
    assert process.stdout == ""
    assert "the check for integer kernels was skipped" in process.stderr
    assert (
        variable
        in json.loads(run_qcc("lint", model, "--json", env=env).stdout)["kernel_check_skipped"]
    )


@pytest.mark.parametrize(
    ("flags", "expects_warning"),
    [
        ("", False),
        ("--activation-type u16", True),
        ("--activation-type u16 -D check_kernels=false", False),
    ],
)
def test_measured_run_warns_about_float_products(tmp_path, flags, expects_warning):
    g = Graph()
    g.output(
        g.op("Conv", g.input("x", (1, 16, 4, 4)), g.const(g.random(16, 16, 3, 3))), (1, 16, 2, 2)
    )
    model = save_model(g.build_model(), tmp_path / "float.onnx")
    samples = save_samples(draw_samples(create_gaussian_feed((1, 16, 4, 4)), 2), tmp_path / "calib")
    arguments = ["--mode", "qdq", "--calib", samples, "--eval", samples, *flags.split()]
    process = run_qcc(model, "-o", tmp_path / "quantized.onnx", *arguments)
    assert ("Conv 'Conv_0': runs in float" in process.stderr) == expects_warning
