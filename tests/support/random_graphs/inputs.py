"""The kinds of model input: ordinary, offset, scaled, empty and overridable."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from support.graph_builder import Array, Graph, Sample
from support.random_graphs.scope import Dims, Scope

# Maps a sample's index and its data of unit magnitude to the inputs of a preamble.
Encoder = Callable[[int, Array], Sample]


class Preamble:
    """The first nodes of a graph, which convert its inputs to one value of unit magnitude.

    It has its own random generators, so the rest of the graph does not depend on it. The noise
    model adds no noise to the raw input, because qcc must not round it before its offset is
    removed.
    """

    def __init__(self, g: Scope, seed: str, shape: Dims) -> None:
        self.g, self.shape, self.dtype = g, shape, g.context.dtype
        self.random = random.Random(f"{seed} preamble")
        self.rng = np.random.default_rng(self.random.getrandbits(64))

    def add_constant(self, value: Any, dtype: Any = None, name: str = "") -> str:
        return Graph.const(self.g, value, dtype or self.dtype, name)

    def add_weight(self, *shape: int, fan_in: int) -> str:
        array = self.rng.uniform(-1.7, 1.7, shape) * fan_in**-0.5
        return self.g.add_noise(self.add_constant(array.astype(np.float16)), "weight_noise")

    def add_matmul(self, x: str) -> str:
        width = self.shape[-1]
        return self.g.add_noise(self.g.op("MatMul", x, self.add_weight(width, width, fan_in=width)))

    def add_layer(self, x: str) -> str:
        """Adds a layer without a bias that keeps the shape of `x`."""
        channels, spatial_rank = self.shape[1], len(self.shape) - 2
        if not spatial_rank:
            return self.add_matmul(x)
        weight = self.add_weight(channels, channels, *[1] * spatial_rank, fan_in=channels)
        return self.g.add_noise(self.g.op("Conv", x, weight))

    def widen_input(self) -> None:
        """Makes x and the following nodes f32, for data that an f16 model could not hold."""
        self.dtype = np.float32
        self.g.inputs[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT

    def cast_to_model_type(self, y: str) -> str:
        context = self.g.context
        return y if self.dtype == context.dtype else self.g.op("Cast", y, to=context.element_type)

    def build_plain_input(self) -> tuple[str, Encoder]:
        return "x", lambda _, data: {"x": data}

    def build_offset(self) -> tuple[str, Encoder]:
        """The input has a large offset, which the first node removes."""
        offset = self.random.choice([100, -295, 1013.25, -30000])
        op_type, sign = self.random.choice([("Add", -1), ("Add", -1), ("Sub", 1)])
        precision = np.float16 if offset == 100 else np.float32
        if precision != np.float16:
            self.widen_input()
        y = self.g.op(op_type, "x", self.add_constant(sign * offset))
        if self.random.random() < 0.7:
            y = self.add_layer(self.g.add_noise(y))

        def encode(_: int, data: Array) -> Sample:
            return {"x": (data.astype(float) + offset).astype(precision).astype(self.dtype)}

        return self.cast_to_model_type(y), encode

    def build_scaled(self) -> tuple[str, Encoder]:
        """The input is tiny or huge, and a factor before or after the first layer undoes that."""
        exponent = self.random.choice([-23, -12, 12, 20, 23, 30])
        op_type, sign = self.random.choice([("Mul", -1), ("Mul", -1), ("Div", 1)])
        if exponent != 12:
            self.widen_input()
        g, factor = self.g, self.add_constant(2.0 ** (sign * exponent))
        if self.random.random() < 0.5:
            y = self.add_layer(g.add_noise(g.op(op_type, "x", factor)))
        else:
            y = g.op(op_type, self.add_layer(g.add_noise("x")), factor)

        def encode(_: int, data: Array) -> Sample:
            return {"x": (data.astype(float) * 2.0**exponent).astype(self.dtype)}

        return self.cast_to_model_type(y), encode

    def build_empty(self) -> tuple[str, Encoder]:
        """A second input is empty in some or all samples. It is processed and prepended to x."""
        g, rank = self.g, len(self.shape)
        axis = self.random.randrange(rank - 1)
        lengths = self.random.choice([(0, 0, 0, 0), (0, 1, 0, 2), (1, 0, 0, 0)])
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        past = g.add_noise(
            g.input("past", (*before, "past_length", *after), g.context.element_type)
        )
        op_types = ["LogSoftmax", *self.random.choices(["MatMul", "Conv", "Relu", "Add"], k=2)]
        for op_type in self.random.sample(op_types, len(op_types)):
            if op_type == "Conv" and axis == 0:
                past = self.add_layer(past)
            elif op_type in ("MatMul", "Conv"):
                past = self.add_matmul(past)
            elif op_type == "LogSoftmax":
                past = g.add_noise(g.op(op_type, past, axis=self.random.randrange(rank)))
            else:
                past = g.add_noise(g.op(op_type, *[past] * (2 if op_type == "Add" else 1)))
        concatenated = g.add_noise(g.op("Concat", past, g.add_noise("x"), axis=axis))
        indices = self.add_constant(np.arange(self.shape[axis]), np.int64)

        def encode(index: int, data: Array) -> Sample:
            rows = self.rng.uniform(-1.7, 1.7, (*before, lengths[index], *after))
            return {"x": data, "past": rows.astype(np.float16).astype(data.dtype)}

        return g.op("Gather", concatenated, indices, axis=axis), encode

    def build_overridable(self) -> tuple[str, Encoder]:
        """An operand beside the first layer has a default value, which the samples override."""
        g = self.g
        op_type, default = self.random.choice([("Mul", 1), ("Mul", 2), ("Div", 1), ("Add", 0)])
        shape = self.random.choice([(), (1,), (self.shape[1], *[1] * (len(self.shape) - 2))])
        self.add_constant(
            np.full(shape, default), name=g.input("setting", shape, g.context.element_type)
        )
        y, operand = g.add_noise("x"), g.add_noise("setting")
        if self.random.random() < 0.5:
            y = self.add_layer(g.add_noise(g.op(op_type, y, operand)))
        else:
            y = g.op(op_type, self.add_layer(y), operand)

        def encode(_: int, data: Array) -> Sample:
            setting = self.rng.uniform(0.5, 1.5, shape).astype(np.float16)
            return {"x": data, "setting": np.asarray(setting, data.dtype)}

        return y, encode


INPUT_KINDS = {
    "ordinary": Preamble.build_plain_input,
    "offset": Preamble.build_offset,
    "scaled": Preamble.build_scaled,
    "empty": Preamble.build_empty,
    "overridable": Preamble.build_overridable,
}
