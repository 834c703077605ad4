"""Pairs the weights of a float model with those of a QDQ model."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx.numpy_helper import to_array

from qcc._errors import warn_caller
from qcc._flags import File
from qcc._protos import get_constants
from qcc.onnxruntime._rescaling import Array, apply_rescaling
from qcc.onnxruntime._selection import get_node_name

Constants = Mapping[str, onnx.TensorProto]
# The RMS error in quantization steps above which a weight is not a rounding of the float weight.
MAX_ROUNDING_STEPS = 2


def expand_parameter(parameter: Array, shape: tuple[int, ...], node: onnx.NodeProto) -> Array:
    """Makes a scale or a zero point of the DequantizeLinear `node` broadcast to `shape`."""
    if parameter.size == 1:
        return parameter.reshape(())
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    axis = attributes.get("axis", 1) % len(shape)
    if block_size := attributes.get("block_size"):
        return np.repeat(parameter, block_size, axis).take(range(shape[axis]), axis)
    return parameter.reshape([-1 if index == axis else 1 for index in range(len(shape))])


def dequantize_weight(node: onnx.NodeProto, constants: Constants) -> tuple[Array, Array]:
    """Returns the weight and its scale."""
    values, *parameters = (to_array(constants[name]).astype("f") for name in node.input if name)
    scale, *zero_point = (expand_parameter(item, values.shape, node) for item in parameters)
    return np.asarray((values - sum(zero_point)) * scale), scale


def find_weight_pairs(
    float_graph: onnx.GraphProto, qdq_graph: onnx.GraphProto, constants: Constants
) -> Iterator[tuple[str, onnx.NodeProto]]:
    """Yields the float name and the DequantizeLinear node of each quantized weight.

    The consumer identifies a weight, because qcc may name a folded weight after another operand.
    """
    float_nodes = {(get_node_name(node), node.op_type): node for node in float_graph.node}
    dequantizers = {
        node.output[0]: node
        for node in qdq_graph.node
        if node.op_type == "DequantizeLinear" and set(node.input) - {""} <= constants.keys()
    }
    for consumer in qdq_graph.node:
        original = float_nodes.get((get_node_name(consumer), consumer.op_type))
        for slot, name in enumerate(consumer.input):
            if (node := dequantizers.get(name)) is None:
                continue
            if original is not None and slot < len(original.input):
                yield original.input[slot], node
            else:
                yield node.input[0].removesuffix("_quantized"), node


def match_rescaled_weight(weight: Array, dequantized: Array, scale: Array) -> Array | None:
    """Returns the weight that qcc rounded, or None if rescaling `weight` does not give it."""
    [rescaled] = apply_rescaling([weight], [dequantized], [[0], [1], [0, 1]])
    steps = np.sqrt(np.mean(np.square((rescaled - dequantized) / scale, dtype=np.float64)))
    return rescaled if steps <= MAX_ROUNDING_STEPS else None


def create_weight_matching(
    float_model_path: File, qdq_model_path: File
) -> dict[str, dict[str, Array]]:
    """Returns the `float` and the `dequantized` values of each weight, by its float name."""
    float_model, qdq_model = onnx.load(float_model_path), onnx.load(qdq_model_path)
    float_constants, constants = get_constants(float_model.graph), get_constants(qdq_model.graph)
    matches, omitted = {}, []
    for name, node in find_weight_pairs(float_model.graph, qdq_model.graph, constants):
        if name not in float_constants or name in matches:
            continue
        dequantized, scale = dequantize_weight(node, constants)
        original = to_array(float_constants[name])
        weight = original if original.shape == dequantized.shape else None
        if weight is not None and qdq_model.producer_name == "qcc":
            weight = match_rescaled_weight(weight, dequantized, scale)
        if weight is not None:
            matches[name] = {"float": weight, "dequantized": dequantized}
        elif dequantized.ndim > 1:
            omitted.append(name)
    if omitted:
        warn_caller(f"omitted the weights that differ by more than rounding: {', '.join(omitted)}")
    return matches
