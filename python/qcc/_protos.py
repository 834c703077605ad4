"""Walking and writing ModelProtos."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import onnx

from qcc._errors import InputError

# A protobuf message is limited to 2 GB, and serializing it makes two copies.
MAX_INLINE_BYTES = 1 << 30
MIN_EXTERNAL_BYTES = 1 << 12
ALIGNMENT = 64
# The fields on the path from a ModelProto to its tensors.
TENSOR_CONTAINER_FIELDS = {
    "graph",
    "functions",
    "initializer",
    "node",
    "attribute",
    "g",
    "graphs",
    "t",
}


def get_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def walk_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Yields the nodes of `body` and of its subgraphs."""
    for node in body.node:
        yield node
        for graph in get_subgraphs(node):
            yield from walk_nodes(graph)


def walk_model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from walk_nodes(model.graph)
    for function in model.functions:
        yield from walk_nodes(function)


def walk_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for node in walk_model_nodes(model):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in get_subgraphs(node):
            yield from graph.initializer


def get_constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Returns the initializers and the Constant tensors of `graph`, without its subgraphs."""
    return {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].HasField("t")
    }


def estimate_size(tensor: onnx.TensorProto) -> int:
    """Estimates the size in bytes from the shape, because reading the data would copy it."""
    if tensor.data_type in (tensor.UNDEFINED, tensor.STRING):
        return 0
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def write_external_tensor(tensor: onnx.TensorProto, stub: onnx.TensorProto, data: BinaryIO) -> None:
    stub.name, stub.data_type, stub.data_location = tensor.name, tensor.data_type, tensor.EXTERNAL
    stub.dims.extend(tensor.dims)
    if not tensor.HasField("raw_data"):
        tensor = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor))
    data.write(bytes(-data.tell() % ALIGNMENT))
    entries = {"location": Path(data.name).name, "offset": data.tell()}
    entries["length"] = data.write(tensor.raw_data)
    for key, value in entries.items():
        stub.external_data.add(key=key, value=str(value))


def copy_without_weights(source: Any, copy: Any, data: BinaryIO) -> None:
    """Unlike onnx's conversion to external data, this does not modify `source`."""
    if isinstance(source, onnx.TensorProto) and estimate_size(source) >= MIN_EXTERNAL_BYTES:
        write_external_tensor(source, copy, data)
        return
    copy.SetInParent()
    for field, value in source.ListFields():
        destination = getattr(copy, field.name)
        if field.name not in TENSOR_CONTAINER_FIELDS or field.message_type is None:
            if hasattr(destination, "MergeFrom"):
                destination.MergeFrom(value)
            else:
                setattr(copy, field.name, value)
        elif hasattr(destination, "add"):
            for item in value:
                copy_without_weights(item, destination.add(), data)
        else:
            copy_without_weights(value, destination, data)


def write_model(model: onnx.ModelProto, path: Path) -> None:
    size = 0
    for tensor in walk_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            raise InputError(
                f"the data of '{tensor.name}' is external, and a ModelProto does not record "
                "its directory: pass the model's path, or load it with its external data"
            )
        size += estimate_size(tensor)
    if size > MAX_INLINE_BYTES:
        original, model = model, onnx.ModelProto()
        with Path(f"{path}.data").open("wb") as data:
            copy_without_weights(original, model, data)
    path.write_bytes(model.SerializeToString())
