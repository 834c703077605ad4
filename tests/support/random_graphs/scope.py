"""The graph builder, with the random choices and the noise that all steps use."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.graph_builder import Array, Graph

OPSETS = [7, 9, 10, 11, 12, 13, 13, 14, 17, 17, 18, 19, 20, 21, 21, 23]
MAX_ELEMENTS = 1024  # a larger value is reduced before the next step
TABLE_ROWS = 64

Dims = tuple[int, ...]
# Adds nodes that consume the given value to a scope.
Step = Callable[["Scope", "Value"], object]


@dataclass(frozen=True)
class Value:
    name: str
    shape: Dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def replace_dimension(self, axis: int, size: int) -> Dims:
        return (*self.shape[:axis], size, *self.shape[axis:][1:])


class ModelContext:
    """The state that all graphs of one model share."""

    def __init__(self, seed: str, dtype: Any, noisy: bool, step_weights: dict[Step, float]) -> None:
        self.step_weights = step_weights
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(self.random.getrandbits(64))
        self.dtype, self.noisy = dtype, noisy
        self.element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.opset = self.random.choice(OPSETS)
        self.constant_node_probability = self.random.choice([0, 0, 0.3, 1])
        self.graph_count = 0
        self.consumed_names: set[str] = set()


class Scope(Graph):
    """A graph under construction, with access to the values and weights of its outer scopes."""

    def __init__(self, context: ModelContext, outer: "Scope | None" = None) -> None:
        self.prefix = f"g{context.graph_count}_"
        context.graph_count += 1
        self.nodes, self.initializers, self.inputs, self.outputs = [], [], [], []
        self.context, self.opset, self.rng = context, context.opset, context.rng
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: list[Value] = list(outer.values) if outer else []
        self.weights: list[tuple[str, Array]] = list(outer.weights) if outer else []

    # Choices

    def choose(self, *choices: Any) -> Any:
        return self.context.random.choice(choices)

    def draw_bool(self, probability: float = 0.5) -> bool:
        return self.context.random.random() < probability

    def choose_axis(self, x: Value, first: int = 0) -> int:
        return self.context.random.randrange(first, x.rank)

    def randomize_axis_sign(self, axis: int, rank: int) -> int:
        return axis - rank if self.draw_bool() and self.opset >= 11 else axis

    def choose_value(self) -> Value:
        return self.values[-1] if self.draw_bool(0.75) else self.context.random.choice(self.values)

    # Constants

    def const(self, value: Any, dtype: Any = None, name: str = "") -> str:
        array = np.asarray(value, dtype or self.context.dtype)
        is_allowed = self.opset >= 9 or array.dtype.kind == "f"
        if self.draw_bool(self.context.constant_node_probability) and is_allowed:
            return self.op("Constant", value=numpy_helper.from_array(array))
        return super().const(array, array.dtype)

    def add_weight(self, *shape: int, std: float = 0.5) -> str:
        """Adds a weight, or sometimes reuses an existing one, possibly transposed."""
        if self.draw_bool(0.4):
            for name, array in self.weights:
                if array.shape == shape:
                    return name
                if array.shape == shape[::-1] and len(shape) == 2:
                    if self.draw_bool():
                        return self.op("Transpose", name)
                    return self.add_noise(self.const(array.T), "weight_noise")
        array = self.rng.uniform(-1.7 * std, 1.7 * std, shape)
        if array.size < 4:
            array += np.sign(array) * std
        elif len(shape) > 1 and min(shape) > 1 and self.draw_bool(0.1):
            array[(slice(None),) * self.choose(0, 1) + (0,)] = 0  # pruned
        array = array.astype(np.float16)
        self.weights.append((self.add_noise(self.const(array), "weight_noise"), array))
        return self.weights[-1][0]

    def add_positive_constant(self, *shape: int) -> str:
        return self.const(self.rng.uniform(0.5, 1.5, shape).astype(np.float16))

    def add_optional_bias(self, size: int) -> list[str]:
        return [self.add_weight(size)] if self.draw_bool(0.7) else []

    # Values

    def op(self, op_type: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        self.context.consumed_names.update(inputs)
        return super().op(op_type, *inputs, out=out, **attributes)

    def add_noise(self, name: str, level: str = "value_noise") -> str:
        if not self.context.noisy:
            return name
        largest = self.op("ReduceMax", self.op("Abs", name), keepdims=0)
        noise = self.op("Sin", self.op("Mul", name, "frequency"))
        return self.op("Add", name, self.op("Mul", noise, self.op("Mul", largest, level)))

    def add_fixed_range_noise(self, name: str) -> str:
        """Adds absolute noise, for a value whose quantized range is always 0 to 1."""
        if not self.context.noisy:
            return name
        noise = self.op("Sin", self.op("Mul", name, "frequency"))
        return self.op("Add", name, self.op("Mul", noise, "fixed_range_noise"))

    def register_value(self, name: str, shape: Sequence[int]) -> Value:
        """Makes the tensor `name` available as an operand of later steps."""
        self.values.append(Value(self.add_noise(name), tuple(shape)))
        return self.values[-1]

    def add_same_shape_op(self, op_type: str, x: Value, *others: str, **attributes: Any) -> Value:
        return self.register_value(self.op(op_type, x.name, *others, **attributes), x.shape)

    def add_multi_output_op(
        self, op_type: str, count: int, *inputs: str, **attributes: Any
    ) -> list[str]:
        names = [self.op(op_type, *inputs, **attributes)]
        names += [f"{names[0]}{index}" for index in range(1, count)]
        self.nodes[-1].output.extend(names[1:])
        return names

    def add_op_with_lists(
        self, op_type: str, x: str, since: int, lists: Any, **attributes: Any
    ) -> str:
        """Passes `lists` as attributes before opset `since`, and as inputs from that opset on."""
        if self.opset < since:
            return self.op(op_type, x, **lists, **attributes)
        return self.op(op_type, x, *map(self.ints, lists.values()), **attributes)

    def add_reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.register_value(self.op("Reshape", x.name, self.ints(shape)), shape)

    def reshape_to_rank(self, x: Value, rank: int) -> Value:
        if x.rank > rank:
            return self.add_reshape(x, (*x.shape[: rank - 1], math.prod(x.shape[rank - 1 :])))
        while x.rank < rank:
            factor = max(n for n in (1, 2, 3, 4) if x.shape[-1] % n == 0)
            x = self.add_reshape(x, (*x.shape[:-1], x.shape[-1] // factor, factor))
        return x

    def gather_to_shape(self, x: Value, shape: Dims) -> Value:
        if x.shape == shape:
            return x
        indices = self.const(self.rng.integers(-x.size, x.size, shape) % x.size, np.int64)
        return self.register_value(
            self.op("Gather", self.add_reshape(x, [x.size]).name, indices), shape
        )

    def choose_same_shape_operand(self, x: Value) -> str:
        """Returns a value or a weight with the shape of `x`."""
        candidates = [value.name for value in self.values if value.shape == x.shape]
        return (
            self.context.random.choice(candidates)
            if self.draw_bool(0.85)
            else self.add_weight(*x.shape)
        )

    def choose_broadcast_shape(self, x: Value) -> Dims:
        axis = self.choose_axis(x)
        axis_shape = (x.shape[axis], *[1] * (x.rank - axis - 1))
        shape: Dims = self.choose((), (1,), x.shape[-1:], axis_shape, (1,) * axis + axis_shape)
        return shape

    def add_random_steps(self, step_count: int) -> Value:
        for _ in range(step_count):
            x = self.choose_value()
            x = self.reshape_to_rank(x, min(max(x.rank, 2), 4))
            if x.size > MAX_ELEMENTS or x.size < 8:
                x = self.gather_to_shape(x, self.choose((2, 16), (1, 4, 4, 4)))
            steps = self.context.step_weights
            self.context.random.choices(list(steps), list(steps.values()))[0](self, x)
        return self.values[-1]

    def should_become_output(self, x: Value) -> bool:
        """Most values without consumers become outputs. The others are left as dead nodes."""
        return x.name not in self.context.consumed_names and x.size >= 8 and self.draw_bool(0.8)

    def finish_graph(self, *results: Value) -> onnx.GraphProto:
        for result in results:
            is_local = any(result.name in node.output for node in self.nodes)
            is_new = is_local and all(result.name != output.name for output in self.outputs)
            name = result.name if is_new else self.op("Identity", result.name)
            self.output(name, result.shape, self.context.element_type)
        return self.build_graph()
