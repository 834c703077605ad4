"""Times ONNX Runtime's float and integer kernels, and fits the costs of rules/lib/conv_costs.qrule.

The time of a chain of Convs is modeled as a sum of operation counts, each with one coefficient.
The counts follow the code path that ONNX Runtime selects on x86 with AVX-512.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

ROUND_COUNT = 25
BLOCK_SIZE = 16  # channels in one vector register
FOLLOWER_COUNT = 4

Counts = defaultdict[str, float]


@dataclass(frozen=True)
class Conv:
    input_channels: int
    output_channels: int
    sizes: tuple[int, ...]
    kernel_size: int
    group: int = 1
    is_integer: bool = False

    @property
    def tap_count(self) -> int:
        return math.prod([self.kernel_size] * len(self.sizes))

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.group == self.input_channels == self.output_channels

    @property
    def is_blocked(self) -> bool:
        """Whether the float kernel uses the NCHWc layout."""
        if len(self.sizes) != 2 or self.is_integer:
            return False
        if self.group == 1:
            return self.input_channels < BLOCK_SIZE or self.input_channels % 4 == 0
        if self.is_depthwise:
            return self.group % 4 == 0
        return math.gcd(self.input_channels, self.output_channels) % (BLOCK_SIZE * self.group) == 0


def round_up(count: int, multiple: int = BLOCK_SIZE) -> int:
    return -(-count // multiple) * multiple


def count_float_operations(conv: Conv) -> dict[str, float]:
    """The operation counts for one output position."""
    depth, outputs, taps = conv.input_channels // conv.group, conv.output_channels, conv.tap_count
    if not conv.is_blocked:
        copy_count = conv.input_channels * taps if taps > 1 else 0
        counts = {"float_gemm_product": outputs * depth * taps, "float_gemm_output": outputs}
        if len(conv.sizes) > 2:
            return counts | {"float_copy_3d": copy_count}
        return {**counts, "float_copy": copy_count, "float_copy_row": copy_count / conv.sizes[-1]}
    outputs = round_up(outputs)
    if conv.is_depthwise:
        return {"float_depthwise_product": outputs * taps, "float_output": outputs}
    if depth < BLOCK_SIZE:
        return {"float_narrow_product": outputs * depth * taps, "float_output": outputs}
    return {
        "float_product": outputs * round_up(depth) * taps,
        "float_input": -(-outputs // conv.group // 64) * conv.group * round_up(depth) * taps,
        "float_output": outputs,
    }


def count_integer_operations(conv: Conv) -> dict[str, float]:
    """The operation counts for one output position."""
    depth, outputs, taps = conv.input_channels // conv.group, conv.output_channels, conv.tap_count
    volume_taps = taps if len(conv.sizes) > 2 and taps > 1 else 0
    if conv.is_depthwise and outputs % BLOCK_SIZE == 0:
        return {
            "depthwise_product": outputs * taps,
            "depthwise_tap": taps,
            "depthwise_output": outputs,
            "pointer_3d": volume_taps,
        }
    if conv.is_depthwise:
        return {
            "unaligned_product": outputs * taps,
            "scalar_product": outputs % 8 * taps,
            "unaligned_tap": taps,
            "gemm_output": outputs,
            "pointer_3d": volume_taps,
        }
    if conv.group == 1 and outputs >= BLOCK_SIZE and depth % 4 == 0 and outputs % 4 == 0:
        return {
            "integer_product": round_up(outputs) * depth * taps,
            "integer_input": -(-outputs // 64) * depth * taps,
            "integer_output": round_up(outputs),
            "pointer_3d": volume_taps,
        }
    # im2col copies one kernel row at a time, or one tap at a time if there are groups.
    copy_count = taps if conv.group > 1 else taps // conv.kernel_size * (taps > 1)
    return {
        "gemm_product": conv.group * round_up(outputs // conv.group) * round_up(depth * taps, 4),
        "gemm_input": conv.input_channels * taps,
        "gemm_output": outputs,
        "gemm_row": conv.group,
        "gemm_copy": 0 if volume_taps else conv.group * copy_count,
        "gemm_copy_3d": conv.group * volume_taps,
    }


def count_chain_operations(chain: Sequence[Conv]) -> Counts:
    counts: Counts = defaultdict(float, run=1)
    position_count = math.prod(chain[0].sizes)
    for conv in chain:
        count_operations = count_integer_operations if conv.is_integer else count_float_operations
        for name, count in count_operations(conv).items():
            counts[name] += count * position_count
        prefix = "integer" if conv.is_integer else "float"
        counts[f"{prefix}_node"] += 1
        counts[f"{prefix}_weight"] += (
            conv.output_channels * conv.input_channels // conv.group * conv.tap_count
        )
    channel_counts = [chain[0].input_channels, *(conv.output_channels for conv in chain)]
    for before, after, channels in zip([None, *chain], [*chain, None], channel_counts, strict=True):
        if bool(before and before.is_integer) != bool(after and after.is_integer):
            counts["conversion"] += channels * position_count
        reads_blocks = bool(after and after.is_blocked and (channels >= 16 or after.is_depthwise))
        if bool(before and before.is_blocked) != reads_blocks:
            counts["reorder"] += channels * position_count
    return counts


class ChainBuilder:
    """Builds a model in QDQ form, whose values do not matter."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []
        self.rng = np.random.default_rng(0)

    def add_constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return f"t{len(self.nodes) - 1}"

    def add_pair(self, x: str, is_integer: bool) -> str:
        if not is_integer or (self.nodes and self.nodes[-1].op_type == "DequantizeLinear"):
            return x
        parameters = self.add_constant(np.float32(0.03)), self.add_constant(np.uint8(128))
        quantized = self.add_node("QuantizeLinear", x, *parameters)
        return self.add_node("DequantizeLinear", quantized, *parameters)

    def add_conv(self, x: str, conv: Conv) -> str:
        x, rank = self.add_pair(x, conv.is_integer), len(conv.sizes)
        shape = conv.output_channels, conv.input_channels // conv.group, *[conv.kernel_size] * rank
        values = self.rng.integers(-63, 64, shape, np.int8)
        scale = np.float32(1 / 36 / math.sqrt(math.prod(shape[1:])))
        if conv.is_integer:
            constants = values, np.full(shape[0], scale), np.zeros(shape[0], np.int8)
            weight = self.add_node("DequantizeLinear", *map(self.add_constant, constants), axis=0)
        else:
            weight = self.add_constant(values * scale)
        pads = [conv.kernel_size // 2] * 2 * rank
        y = self.add_node("Conv", x, weight, group=conv.group, pads=pads)
        return self.add_pair(y, conv.is_integer)

    def create_runner(self, output: str) -> Callable[[], object]:
        graph = helper.make_graph(
            self.nodes,
            "chain",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
            self.constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        feed = {"x": self.rng.standard_normal(self.shape, np.float32)}
        return lambda: session.run(None, feed)


def create_chain_runner(chain: Sequence[Conv]) -> Callable[[], object]:
    builder, x = ChainBuilder((1, chain[0].input_channels, *chain[0].sizes)), "x"
    for conv in chain:
        x = builder.add_conv(x, conv)
    return builder.create_runner(x)


def create_follower_runner(name: str, conv: Conv, is_integer: bool) -> Callable[[], object]:
    """Alternates `conv` with the operators that `name` stands for."""
    builder = ChainBuilder((1, conv.input_channels, *conv.sizes))

    def add_node(op: str, *inputs: str, **attributes: Any) -> str:
        return builder.add_pair(builder.add_node(op, *inputs, **attributes), is_integer)

    def add_scalar(value: float) -> str:
        if not is_integer:
            return builder.add_constant(np.float32(value))
        constants = np.uint8(1), np.float32(value), np.uint8(0)
        return builder.add_node("DequantizeLinear", *map(builder.add_constant, constants))

    def add_hard_swish(y: str) -> str:
        if is_integer:
            return add_node("Mul", y, add_node("Add", y, add_scalar(3)))
        return add_node("HardSwish", y)

    followers: dict[str, Callable[[str, str], str]] = {
        "none": lambda _, y: y,
        "Add": lambda x, y: add_node("Add", x, y),
        "Mul": lambda x, y: add_node("Mul", x, y),
        "Sigmoid": lambda _, y: add_node("Sigmoid", y),
        "SiLU": lambda _, y: add_node("Mul", y, add_node("Sigmoid", y)),
        "HardSwish": lambda _, y: add_hard_swish(y),
        "AveragePool": lambda _, y: add_node("AveragePool", y, kernel_shape=[3, 3], pads=[1] * 4),
        "GlobalAveragePool, Mul": lambda _, y: add_node("Mul", y, add_node("GlobalAveragePool", y)),
    }
    x = builder.add_conv("x", conv)
    for _ in range(FOLLOWER_COUNT):
        x = builder.add_pair(followers[name](x, builder.add_conv(x, conv)), conv.is_integer)
    return builder.create_runner(builder.add_conv(x, conv))


def generate_chains() -> Iterator[list[Conv]]:
    """Yields float chains of four Convs, for each code path."""
    square_convs = [
        *(Conv(c, c, (48, 48), k) for c in (3, 4, 8, 12, 16, 24) for k in (1, 3)),
        *(Conv(c, c, (20, 20), k) for c in (18, 32, 48, 64) for k in (1, 3)),
        *(Conv(c, c, (n, n), 1) for c in (128, 256, 512) for n in (1, 4, 10)),
        *(Conv(128, 128, (n, n), 3) for n in (4, 10)),
        *(Conv(128, 128, (14, 14), k, g) for g in (2, 4, 8, 16, 32, 64) for k in (1, 3)),
        *(Conv(32, 32, (56, 56), 3, g) for g in (2, 4, 8)),
        *(Conv(c, c, (28, 28), k, c) for c in (8, 16, 24, 30, 32, 72, 96, 128) for k in (3, 5, 7)),
        *(Conv(c, c, (7, 7), k, c) for c in (240, 576) for k in (3, 5)),
        *(Conv(c, c, (512,), k) for c in (4, 8, 16, 32, 64) for k in (1, 3, 9)),
        *(Conv(64, 64, (256,), k, g) for g in (4, 16, 64) for k in (3, 15)),
        *(Conv(c, c, (6, 10, 10), k) for c in (4, 8, 16, 32) for k in (1, 3)),
        *(Conv(32, 32, (4, 8, 8), 3, g) for g in (4, 32)),
    ]
    yield from ([conv] * 4 for conv in square_convs)
    for narrow, wide, k in (3, 16, 3), (3, 32, 3), (1, 32, 3), (16, 96, 1), (24, 144, 1):
        yield [Conv(narrow, wide, (40, 40), k), Conv(wide, narrow, (40, 40), 1)] * 2


def measure_nanoseconds(runners: Sequence[Callable[[], object]]) -> np.ndarray:
    """The minimum thread CPU time of each runner, over interleaved rounds with warm caches."""
    best = np.full(len(runners), np.inf)
    for _ in range(ROUND_COUNT):
        for index, run in enumerate(runners):
            run()
            start = time.thread_time_ns()
            run()
            best[index] = min(best[index], time.thread_time_ns() - start)
    return best


def fit_coefficients(counts: Sequence[Counts], times: np.ndarray) -> dict[str, float]:
    """Minimizes the squared relative error, and drops terms until no coefficient is negative."""
    names = sorted({name for row in counts for name in row})
    while True:
        matrix = np.array([[row[name] for name in names] for row in counts]) / times[:, None]
        norms = np.linalg.norm(matrix, axis=0)
        solution = np.linalg.lstsq(matrix / norms, np.ones(len(times)), rcond=None)[0]
        if solution.min() >= 0:
            return dict(zip(names, solution / norms, strict=True))
        del names[solution.argmin()]


def print_conv_costs() -> None:
    chains = [
        [replace(conv, is_integer=bool(flag)) for conv, flag in zip(chain, flags, strict=True)]
        for chain in generate_chains()
        for flags in ((0, 0, 0, 0), (1, 1, 1, 1), (0, 1, 0, 1))
    ]
    times = measure_nanoseconds([create_chain_runner(chain) for chain in chains])
    counts = [count_chain_operations(chain) for chain in chains]
    coefficients = fit_coefficients(counts, times)
    fitted = np.array([sum(row[name] * c for name, c in coefficients.items()) for row in counts])

    print("| Channels | Sizes | Kernel | Groups | Float, us | Speedup | Fitted | Alternating |")
    print("|---|---|---:|---:|---:|---:|---:|---:|")
    for index in range(0, len(chains), 3):
        conv, (float_time, integer_time, mixed_time) = chains[index][0], times[index : index + 3]
        print(
            f"| {conv.input_channels}, {conv.output_channels} | {conv.sizes} | {conv.kernel_size} "
            f"| {conv.group} | {float_time / 1000:.0f} | {float_time / integer_time:.2f} "
            f"| {fitted[index] / fitted[index + 1]:.2f} | {float_time / mixed_time:.2f} |"
        )
    print("\n| Operation | ns |\n|---|---:|")
    for name, coefficient in coefficients.items():
        print(f"| {name} | {coefficient:.3g} |")
    median, high = np.quantile(abs(fitted / times - 1), [0.5, 0.9])
    print(f"\nRelative error: median {median:.0%}, 90th percentile {high:.0%}")


def print_follower_costs() -> None:
    names = "Add", "Mul", "Sigmoid", "SiLU", "HardSwish", "AveragePool", "GlobalAveragePool, Mul"
    print(
        "\n| Operators, ns per element | Channels | Float | Integer | Float between integer Convs |"
    )
    print("|---|---:|---:|---:|---:|")
    for channels, size in (16, 56), (96, 28):
        conv = Conv(channels, channels, (size, size), 1)
        forms = (False, False), (True, True), (True, False)
        runners = [
            create_follower_runner(name, replace(conv, is_integer=conv_flag), follower_flag)
            for name in ("none", *names)
            for conv_flag, follower_flag in forms
        ]
        times = measure_nanoseconds(runners).reshape(-1, len(forms))
        costs = (times[1:] - times[0]) / (FOLLOWER_COUNT * channels * size * size)
        for name, row in zip(names, costs, strict=True):
            print(f"| {name} | {channels} |", *(f"{cost:.2f} |" for cost in row))


if __name__ == "__main__":
    print_conv_costs()
    print_follower_costs()
