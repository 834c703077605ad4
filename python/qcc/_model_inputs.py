"""Reads the inputs of a model file. `onnx.load` would copy all of its weights into memory."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Paths of field numbers in onnx.proto.
MODEL_GRAPH = (7,)
GRAPH_INPUTS = (11,)
GRAPH_INITIALIZER_NAMES = (5, 8)
INPUT_NAME = (1,)
INPUT_ELEMENT_TYPE = (2, 1, 1)
INPUT_DIMENSIONS = (2, 1, 2, 1)
INPUT_SEQUENCE_TYPE = (2, 4)
INPUT_OPTIONAL_TYPE = (2, 9)
STRING_TYPE = 8  # TensorProto.STRING

# Protobuf's wire types.
VARINT, LENGTH_DELIMITED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}


@dataclass(frozen=True)
class ModelInput:
    name: str
    rank: int  # 0 if it is unknown, or if the input is not a tensor
    has_default: bool
    is_optional: bool
    is_sequence: bool
    is_string: bool


def read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Returns the value at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"invalid varint at offset {offset}")


def find_fields(message: memoryview, path: tuple[int, ...]) -> Iterator[memoryview]:
    """Yields the encoded values of the nested field at `path`, without copying them."""
    end = 0
    while end < len(message):
        tag, start = read_varint(message, end)
        field_number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            end = read_varint(message, start)[1]
        elif wire_type == LENGTH_DELIMITED:
            size, start = read_varint(message, start)
            end = start + size
        elif wire_type in FIXED_SIZES:
            end = start + FIXED_SIZES[wire_type]
        else:
            raise ValueError(f"invalid wire type {wire_type} at offset {end}")
        if field_number == path[0]:
            value = message[start:end]
            yield from find_fields(value, path[1:]) if path[1:] else [value]


def parse_input(value_info: memoryview, initializer_names: set[bytes]) -> ModelInput:
    def get_values(path: tuple[int, ...]) -> list[bytes]:
        return [bytes(value) for value in find_fields(value_info, path)]

    name = b"".join(get_values(INPUT_NAME))
    return ModelInput(
        name=name.decode(errors="replace"),
        rank=len(get_values(INPUT_DIMENSIONS)),
        has_default=name in initializer_names,
        is_optional=bool(get_values(INPUT_OPTIONAL_TYPE)),
        is_sequence=bool(get_values(INPUT_SEQUENCE_TYPE)),
        is_string=bytes([STRING_TYPE]) in get_values(INPUT_ELEMENT_TYPE),
    )


def read_model_inputs(path: Path) -> list[ModelInput] | None:
    """Returns None unless `path` is a regular file with a graph. The executable reports why."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            model = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        [graph] = find_fields(model, MODEL_GRAPH)
        initializer_names = set(map(bytes, find_fields(graph, GRAPH_INITIALIZER_NAMES)))
        return [parse_input(value, initializer_names) for value in find_fields(graph, GRAPH_INPUTS)]
    except (OSError, ValueError):
        return None


def read_common_inputs(path: Path) -> list[ModelInput] | None:
    """Also reads a model directory, if all of its graphs have the same inputs."""
    graphs = [*path.glob("*.onnx"), *path.glob("onnx/*.onnx")] if path.is_dir() else [path]
    inputs = list(map(read_model_inputs, graphs))
    return inputs[0] if inputs and inputs.count(inputs[0]) == len(inputs) else None
