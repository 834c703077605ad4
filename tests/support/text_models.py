"""Builds small models from ONNX's text syntax, quantizes them, and inspects the results."""

import json
import tempfile
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.command import RULES, run_qcc, save_model, save_samples
from support.graph_builder import Array, Sample
from support.inference import measure_accuracy
from support.inspection import count_operators, load_constants

FORMATS = ["qdq", "qoperator"]
FORCE = ("--plain", "-D", "force")


def f32(values: Any) -> Array:
    return np.array(values, np.float32)


def i64(values: Any) -> Array:
    return np.array(values, np.int64)


def draw_uniform(*shape: int, low: float = -1, high: float = 1, seed: int = 0) -> Array:
    """The result depends only on the arguments, not on earlier calls."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    return f32(rng.uniform(low, high, shape))


def create_samples(
    *shape: int, low: float = -1, high: float = 1, **fixed_inputs: Array
) -> list[Sample]:
    """Returns four samples with a random `x` and the constant `fixed_inputs`."""
    return [
        {"x": draw_uniform(*shape, low=low, high=high, seed=100 + i), **fixed_inputs}
        for i in range(4)
    ]


@dataclass
class Result:
    case: "Case"
    path: Path
    report: dict[str, Any]
    messages: str

    @property
    def rules(self) -> set[str]:
        return set(self.report["rules"])

    @property
    def operators(self) -> Counter[str]:
        return count_operators(self.path)

    def measure_sqnr(self, samples: list[Sample] | None = None) -> float:
        """Returns the minimum SQNR over the outputs, with the graph optimizer on and off."""
        original = self.path.with_name("float.onnx")
        return measure_accuracy(
            original, self.path, samples or self.case.samples, self.report["target"]
        )

    def find_nodes(self, op_type: str) -> list[onnx.NodeProto]:
        return [node for node in onnx.load(self.path).graph.node if node.op_type == op_type]

    def get_constant_inputs(self, op_type: str, index: int = 0) -> list[Array | None]:
        """Returns the inputs of the `index`th `op_type` node; None for a non-constant input."""
        constants = load_constants(self.path)
        return [constants.get(name) for name in self.find_nodes(op_type)[index].input]

    def get_dequantize_inputs(self, op_type: str, input_index: int) -> list[Array | None]:
        """Returns the inputs of the DequantizeLinear that feeds the first `op_type` node."""
        name = self.find_nodes(op_type)[0].input[input_index]
        producers = [node.output[0] for node in self.find_nodes("DequantizeLinear")]
        return self.get_constant_inputs("DequantizeLinear", producers.index(name))

    def get_float_reason(self, op_type: str) -> str:
        """Returns the reasons why nodes of type `op_type` were not quantized."""
        return "; ".join(
            entry["reason"] for entry in self.report["float"] if entry["op"] == op_type
        )


class Case:
    """A float model and its samples. The model's inputs are derived from the samples."""

    def __init__(
        self,
        body: str,
        samples: list[Sample],
        outputs: str = "y",
        opset: int = 17,
        **constants: Array,
    ) -> None:
        self.samples = samples
        graph = onnx.parser.parse_graph(f"small () => () {{ {body.replace(';', ' ')} }}")
        for node in graph.node:
            node.name = f"{node.op_type}_{node.output[0]}"
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
        for name, first in samples[0].items():
            sizes = zip(*(sample[name].shape for sample in samples), strict=True)
            shape = [size[0] if len(set(size)) == 1 else None for size in sizes]
            element = helper.np_dtype_to_tensor_dtype(first.dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, shape))

        opsets = [helper.make_opsetid("", opset)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        inferred = onnx.shape_inference.infer_shapes(self.model, strict_mode=True).graph.value_info
        types = {value.name: value for value in inferred}
        self.model.graph.output.extend(types[name] for name in outputs.split())

    def write(self, parent: Path) -> tuple[Path, Path]:
        """Writes the model and the samples to a new directory in `parent`; returns their paths."""
        directory = Path(tempfile.mkdtemp(dir=parent))
        return save_model(self.model, directory / "float.onnx"), save_samples(
            self.samples, directory / "calib"
        )

    def quantize(self, parent: Path, mode: str, *flags: object, rules: str = "") -> Result:
        """`rules` is the text of rules to add to the standard ones."""
        model, calib = self.write(parent)
        if mode != "dynamic":
            flags += ("--calib", calib)
        if rules:
            model.with_name("own.qrule").write_text(rules)
            flags += ("-r", model.with_name("own.qrule"))
        output = model.with_name("quantized.onnx")
        process = run_qcc("-r", RULES, model, "-o", output, "--mode", mode, "--json", *flags)
        onnx.checker.check_model(output, full_check=True)
        return Result(self, output, json.loads(process.stdout), process.stderr)

    def get_usage_error(self, parent: Path, mode: str, *flags: object) -> str:
        """Asserts that qcc exits with a usage error, and returns the message."""
        model, calib = self.write(parent)
        if mode != "dynamic":
            flags += ("--calib", calib)
        return run_qcc("-r", RULES, model, "--mode", mode, *flags, status=2).stderr
