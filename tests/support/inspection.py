"""Reads the operators and constants of a model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from support.graph_builder import Array


def walk_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk_graphs(attribute.g)


def count_operators(model: Path) -> Counter[str]:
    """Counts the nodes of each operator type, including those in subgraphs."""
    graphs = walk_graphs(onnx.load(model).graph)
    return Counter(node.op_type for graph in graphs for node in graph.node)


def load_constants(model: Path) -> dict[str, Array]:
    """Returns the initializers and Constant node values, including those in subgraphs."""
    tensors: dict[str, onnx.TensorProto] = {}
    for graph in walk_graphs(onnx.load(model).graph):
        tensors |= {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                tensors[node.output[0]] = node.attribute[0].t
    return {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def get_quantized_range(parameters: Sequence[Any]) -> tuple[float, float]:
    """Returns the minimum and maximum real values that the quantization parameters represent."""
    _, scale, zero_point = parameters
    limits = np.iinfo(zero_point.dtype)
    return float((limits.min - int(zero_point)) * scale), float(
        (limits.max - int(zero_point)) * scale
    )
