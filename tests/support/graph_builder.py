"""Builds float ONNX models with seeded random weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
Sample = dict[str, Array]
Feed = Callable[[np.random.Generator], Sample]  # draws one set of inputs
Shape = Sequence[int | str]

FLOAT, FLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16
INT64, BOOL = TensorProto.INT64, TensorProto.BOOL


class Graph:
    """Collects nodes and weights. Methods return the name of the tensor that they add."""

    def __init__(self, prefix: str = "", seed: int = 0) -> None:
        self.prefix = prefix
        self.rng = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Shape, elem_type: int = FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, elem_type, shape))
        return name

    def output(self, name: str, shape: Shape, elem_type: int = FLOAT) -> None:
        self.outputs.append(helper.make_tensor_value_info(name, elem_type, shape))

    def const(self, value: Any, dtype: Any = np.float32, name: str = "") -> str:
        name = name or f"{self.prefix}const_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, value: int | Sequence[int]) -> str:
        return self.const(value, np.int64)

    def random(self, *shape: int, std: float = 1 / 8) -> Array:
        return (self.rng.standard_normal(shape) * std).astype(np.float32)

    def matrix(self, rows: int, columns: int) -> str:
        return self.const(self.random(rows, columns, std=rows**-0.5))

    def op(self, op_type: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        name = f"{self.prefix}{op_type}_{len(self.nodes)}"
        out = out or f"{name}_out"
        self.nodes.append(helper.make_node(op_type, inputs, [out], name, **attributes))
        return out

    def linear(self, x: str, rows: int, columns: int, out: str = "") -> str:
        product = self.op("MatMul", x, self.matrix(rows, columns))
        return self.op("Add", product, self.const(self.random(columns)), out=out)

    def build_graph(self) -> onnx.GraphProto:
        name = f"{self.prefix}graph"
        return helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.initializers)

    def build_model(
        self, opset: int = 17, ir_version: int = 8, domain: str = ""
    ) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", opset)]
        if domain:
            opsets.append(helper.make_opsetid(domain, 1))
        return helper.make_model(self.build_graph(), opset_imports=opsets, ir_version=ir_version)


def build_matmul_model(weight: Array) -> onnx.ModelProto:
    """y = x @ weight, for any number of rows."""
    g = Graph()
    x = g.input("x", ("rows", weight.shape[0]))
    g.output(g.op("MatMul", x, g.const(weight), out="y"), ("rows", weight.shape[1]))
    return g.build_model()


def draw_gaussian(rng: np.random.Generator, shape: Sequence[int]) -> Array:
    return rng.standard_normal(shape).astype(np.float32)


def create_gaussian_feed(shape: Sequence[int], dtype: Any = np.float32) -> Feed:
    return lambda rng: {"x": draw_gaussian(rng, shape).astype(dtype)}


def draw_samples(feed: Feed, count: int, seed: int = 0) -> list[Sample]:
    rng = np.random.default_rng(seed)
    return [feed(rng) for _ in range(count)]
