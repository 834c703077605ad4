"""Models that a plain conversion to int8 or f16 breaks, and whose constants show the hazard."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from onnx import helper

from support.graph_builder import BOOL, INT64, Array, Feed, Graph, draw_gaussian

Case = tuple[onnx.ModelProto, Feed]
WIDTH, TOKENS = 64, 8
ROWS = (TOKENS, WIDTH)
UNITS = np.geomspace(1, 1e4, WIDTH).astype(np.float32)
FREQUENCIES = np.geomspace(1, 1e-4, 32)


def add_dense(g: Graph, x: str) -> str:
    return g.op("MatMul", x, g.matrix(WIDTH, WIDTH))


def finish_model(g: Graph, y: str, rank: int = 2, opset: int = 17) -> onnx.ModelProto:
    g.output(y, [f"size_{axis}" for axis in range(rank)])
    uses_extensions = any(node.domain for node in g.nodes)
    return g.build_model(opset, 10, "com.microsoft" if uses_extensions else "")


def feed_gaussian(deviation: float | Array = 1, mean: float | Array = 0) -> Feed:
    return lambda rng: {"x": (mean + deviation * draw_gaussian(rng, ROWS)).astype(np.float32)}


# Hazards for int8


def build_unscaled_features(layer: str, has_offsets: bool) -> Case:
    """A standard scaler is folded into the first layer."""
    g = Graph()
    deviations = np.ones_like(UNITS) if has_offsets else UNITS
    means = g.random(WIDTH, std=300 * has_offsets)
    weight = g.random(WIDTH, WIDTH) / deviations[:, None]
    bias, x = -means @ weight, g.input("x", ROWS)
    if layer == "MatMul":
        y = g.op("Add", g.op("MatMul", x, g.const(weight)), g.const(bias))
    elif layer == "Gemm":
        y = g.op("Gemm", x, g.const(weight.T), g.const(bias), transB=1)
    elif layer == "Conv":
        channels = g.op("Unsqueeze", x, g.ints([2]))
        y = g.op("Conv", channels, g.const(weight.T[..., None]), g.const(bias))
    else:
        operands = (weight.T[None], g.random(1, 64, 16), np.concatenate([bias, 0 * bias])[None])
        steps = g.op("Unsqueeze", x, g.ints([1]))
        y = g.op("LSTM", steps, *map(g.const, operands), hidden_size=16)
    return finish_model(g, g.op("Flatten", y)), feed_gaussian(deviations, means)


def make_mel_filters() -> Array:
    edges = np.geomspace(8, 136, 42) - 8
    half_widths = np.maximum((edges[2:] - edges[:-2]) / 2, 1.0)
    distances = np.abs(np.arange(129)[:, None] - edges[1:-1])
    return np.maximum(0, 1 - distances / half_widths) / half_widths


def draw_frames(rng: np.random.Generator) -> dict[str, Array]:
    """Returns frames of decaying harmonics over a noise floor of -60 dB."""
    phases = 2 * np.pi * rng.uniform(100, 250) * np.arange(TOKENS * 256) / 16000
    waveform = sum(np.sin(phases * k + rng.uniform(0, 6)) / k**2 for k in range(1, 20))
    return {
        "x": np.float32(0.3 * waveform + 3e-4 * rng.standard_normal(phases.size)).reshape(-1, 256)
    }


def add_projection(g: Graph, x: str, matrix: Array, layer: str) -> str:
    if layer == "Conv":
        channels = g.op("Unsqueeze", x, g.ints([2]))
        return g.op("Flatten", g.op("Conv", channels, g.const(matrix.T[..., None])))
    attributes = {"equation": "ti,io->to"} if layer == "Einsum" else {}
    return g.op(layer, x, g.const(matrix), **attributes)


def build_spectrogram(transform: str, filter_bank: str, compression: str = "Log") -> Case:
    g = Graph()
    x = g.input("x", (TOKENS, 256))
    angles = 2 * np.pi * np.outer(np.arange(256), np.arange(129)) / 256
    window = np.hanning(256)[:, None]
    parts = [add_projection(g, x, basis(angles) * window, transform) for basis in (np.cos, np.sin)]
    power = g.op("Add", *(g.op("Mul", part, part) for part in parts))
    mel = g.op("Clip", add_projection(g, power, make_mel_filters(), filter_bank), g.const(1e-10))
    if compression == "Div":
        y = g.op("Div", g.const(1), mel)
    else:
        y = g.op("Pow", mel, g.const(0.1)) if compression == "Pow" else g.op("Log", mel)
    return finish_model(g, y), draw_frames


def build_angles(op_type: str) -> Case:
    """Positions up to 5,000 are multiplied by frequencies, before Sin and Cos."""
    g = Graph()
    positions = g.input("positions", (TOKENS,), INT64)
    column = g.op("Unsqueeze", g.op("Cast", positions, to=onnx.TensorProto.FLOAT), g.ints([1]))
    if op_type == "Gather":
        table = g.const(np.outer(np.arange(0, 5000, 10), FREQUENCIES))
        angles = g.op("Gather", table, g.op("Div", positions, g.ints(10)))
    else:
        angles = add_projection(g, column, FREQUENCIES[None], op_type)
    y = add_dense(g, g.op("Concat", g.op("Sin", angles), g.op("Cos", angles), axis=1))
    return finish_model(g, y), lambda rng: {"positions": rng.integers(0, 5000, TOKENS)}


def build_id_table() -> Case:
    g = Graph()
    ids = g.op("Gather", g.const(g.rng.integers(0, 1000, (512, 32))), g.input("ids", (4,), INT64))
    y = g.op("Gather", g.const(g.random(1024, WIDTH)), g.op("Cast", ids, to=INT64))
    return finish_model(g, y, rank=3), lambda rng: {"ids": rng.integers(0, 512, 4)}


def build_mask_table(op_type: str) -> Case:
    g = Graph()
    table = g.random(128, 128, std=2) - 1e4 * (1 - np.tri(128))
    shape = (TOKENS, 1) if op_type == "GatherND" else (TOKENS,)
    y = g.op("Softmax", g.op(op_type, g.const(table), g.input("ids", shape, INT64)))
    return finish_model(g, y), lambda rng: {"ids": rng.integers(4, 64, shape)}


def build_long_reduction(layer: str) -> Case:
    """A sum of 150,000 large positive products overflows an int32."""
    g = Graph()
    length = 150000
    x = g.op("Tanh", g.input("x", (1, length)))
    y = add_projection(g, x, g.rng.uniform(0.9, 1, (length, 2)), layer)
    return finish_model(g, y), lambda rng: {"x": rng.uniform(2, 3, (1, length)).astype(np.float32)}


def add_rms_norm(g: Graph, x: str, scale: Array) -> str:
    mean_square = g.op("ReduceMean", g.op("Pow", x, g.const(2)), g.ints([-1]))
    inverse = g.op("Div", g.const(1), g.op("Sqrt", g.op("Add", mean_square, g.const(1e-6))))
    return g.op("Mul", g.const(scale), g.op("Mul", x, inverse))


def build_outlier_channels(normalization: str) -> Case:
    """A normalization scales two channels by 60, and the next weight divides them again."""
    g = Graph()
    scale = np.where(np.isin(np.arange(WIDTH), [3, 40]), 60, 1)
    x = g.op("Unsqueeze", g.input("x", ROWS), g.ints([0]))
    if normalization == "decomposed":
        hidden = add_rms_norm(g, x, scale)
    elif normalization == "SkipLayerNormalization":
        hidden = g.op(normalization, x, x, g.const(scale), domain="com.microsoft")
    else:
        hidden = g.op(normalization, x, g.const(scale))
    y = g.op("MatMul", hidden, g.const(g.random(WIDTH, WIDTH) / scale[:, None]))
    opset = 23 if normalization == "RMSNormalization" else 18
    return finish_model(g, y, rank=3, opset=opset), feed_gaussian()


def build_large_padding_rows() -> Case:
    g = Graph()
    hidden = add_dense(g, g.op("Relu", add_dense(g, g.input("x", ROWS))))
    is_token = np.arange(TOKENS)[:, None] < 4
    y = g.op("Where", g.const(is_token, bool), hidden, g.const(0))
    return finish_model(g, y), feed_gaussian(np.where(is_token, 1, 50))


NORMALIZATIONS = ("LayerNormalization", "RMSNormalization", "SkipLayerNormalization", "decomposed")
INTEGER_HAZARDS: dict[str, Callable[[], Case]] = {
    **{
        f"{'offset' if has_offsets else 'unscaled'}_features_{layer}": partial(
            build_unscaled_features, layer, has_offsets
        )
        for layer in ("MatMul", "Gemm", "Conv", "LSTM")
        for has_offsets in (False, True)
    },
    **{
        f"spectrogram_{'_'.join(operators)}": partial(build_spectrogram, *operators)
        for operators in [
            ("Conv", "MatMul"),
            ("MatMul", "Conv"),
            ("Gemm", "Einsum"),
            ("MatMul", "MatMul", "Div"),
            ("Einsum", "Gemm", "Pow"),
        ]
    },
    **{f"angles_{op}": partial(build_angles, op) for op in ("Gather", "MatMul", "Mul", "Einsum")},
    **{f"mask_table_{op}": partial(build_mask_table, op) for op in ("Gather", "GatherND")},
    **{
        f"outlier_channels_{name}": partial(build_outlier_channels, name) for name in NORMALIZATIONS
    },
    "id_table": build_id_table,
    "large_padding_rows": build_large_padding_rows,
}

# Hazards for f16. Each function adds nodes between a layer's output `x` and a tensor of its shape.


def add_scaled_dense(g: Graph, x: str, gain: float) -> str:
    return g.op("MatMul", x, g.const(g.random(WIDTH, WIDTH) * gain))


def add_large_residual_stream(g: Graph, x: str) -> str:
    for _ in range(2):
        weight = g.random(WIDTH, WIDTH) * 3000
        weight[:, :3] = np.abs(weight[:, :3]) * 5
        inner = g.op("Relu", add_dense(g, add_rms_norm(g, x, np.ones(WIDTH))))
        x = g.op("Add", x, g.op("MatMul", inner, g.const(weight)))
    return add_rms_norm(g, x, np.ones(WIDTH))


def add_batch_norm_with_small_variance(g: Graph, x: str) -> str:
    parameters = (g.const(np.full(WIDTH, value)) for value in (1, 0, 8e-5, 1.4e-8))
    hidden = g.op("Relu", add_scaled_dense(g, x, 2e-4))
    return g.op("BatchNormalization", hidden, *parameters, epsilon=1e-10)


def add_late_attention_scale(g: Graph, x: str) -> str:
    query, key = (add_scaled_dense(g, x, 70) for _ in range(2))
    scores = g.op("Mul", g.op("MatMul", query, g.op("Transpose", key)), g.const(1 / 40000))
    return g.op("MatMul", g.op("Softmax", scores), x)


def add_log_of_complement(g: Graph, x: str) -> str:
    p = g.op("Clip", g.op("Sigmoid", add_scaled_dense(g, x, 5)), g.const(1e-5), g.const(1 - 1e-5))
    return g.op("Log", g.op("Sub", g.const(1), p))


def add_acos_near_one(g: Graph, x: str) -> str:
    cosine = g.op("Tanh", g.op("Add", g.op("Abs", x), g.const(4)))
    return g.op("Acos", g.op("Clip", cosine, g.const(-1 + 1e-6), g.const(1 - 1e-6)))


def add_division_by_small_sum(g: Graph, x: str) -> str:
    """Normalizes two of the probabilities, which may both be tiny."""
    probabilities = g.op("Softmax", add_scaled_dense(g, x, 6))
    pair = g.op("Slice", probabilities, g.ints([0]), g.ints([2]), g.ints([1]))
    return g.op("Tile", g.op("Div", pair, g.op("ReduceSum", pair, g.ints([-1]))), g.ints([1, 32]))


def add_comparison_after_offset(g: Graph, x: str) -> str:
    is_above = g.op("Greater", g.op("Add", x, g.const(3000)), g.const(3000.5))
    return g.op("Where", is_above, x, g.const(0))


def add_decomposed_softmax(g: Graph, x: str) -> str:
    exponential = g.op("Exp", add_scaled_dense(g, x, 6))
    return g.op("Div", exponential, g.op("ReduceSum", exponential, g.ints([-1])))


def add_large_positions(g: Graph, x: str) -> str:
    """Counts the rows from 5,000, where f16 has a step of 4."""
    is_token = g.op("Cast", g.op("Less", x, g.const(100)), to=onnx.TensorProto.FLOAT)
    positions = g.op("Add", g.op("CumSum", is_token, g.ints(0)), g.const(5000))
    return g.op("Sin", g.op("Mul", positions, g.const(np.tile(FREQUENCIES, 2))))


def add_variance_of_large_values(g: Graph, x: str) -> str:
    large = add_scaled_dense(g, x, 200)
    variance = g.op("ReduceMean", g.op("Mul", large, large), g.ints([0]))
    return g.op("Mul", x, g.op("Sqrt", variance))


def add_log_of_probabilities(g: Graph, x: str) -> str:
    return g.op("Log", g.op("Softmax", add_scaled_dense(g, x, 6)))


F16_HAZARDS: dict[str, Callable[[Graph, str], str]] = {
    function.__name__.removeprefix("add_"): function
    for function in (
        add_large_residual_stream,
        add_batch_norm_with_small_variance,
        add_late_attention_scale,
        add_log_of_complement,
        add_acos_near_one,
        add_division_by_small_sum,
        add_comparison_after_offset,
        add_decomposed_softmax,
        add_large_positions,
        add_variance_of_large_values,
        add_log_of_probabilities,
    )
}


def add_branches(g: Graph, x: str, add_hazard: Callable[[Graph, str], str]) -> str:
    branches = {}
    for name in ("then_branch", "else_branch"):
        branch = Graph(f"{name}_", seed=1)
        branch.output(add_hazard(branch, x), ROWS)
        branches[name] = branch.build_graph()
    return g.op("If", g.input("flag", (), BOOL), **branches)


def add_loop(g: Graph, x: str, add_hazard: Callable[[Graph, str], str]) -> str:
    body = Graph("body_", seed=1)
    body.input("iteration", (), INT64)
    body.output(body.op("Identity", body.input("condition", (), BOOL)), (), BOOL)
    body.output(add_hazard(body, body.input("state", ROWS)), ROWS)
    inputs = [g.ints(1), g.input("flag", (), BOOL), x]
    g.nodes.append(helper.make_node("Loop", inputs, ["final_state"], body=body.build_graph()))
    return "final_state"


def build_f16_hazard(name: str, scope: str = "graph") -> Case:
    """Puts the hazard between two layers, in the main graph or in the body of an If or a Loop."""
    g = Graph()
    x, add_hazard = add_dense(g, g.input("x", ROWS)), F16_HAZARDS[name]
    if scope == "graph":
        return finish_model(g, add_dense(g, add_hazard(g, x)), opset=18), feed_gaussian()
    y = add_dense(g, (add_branches if scope == "If" else add_loop)(g, x, add_hazard))
    return finish_model(g, y, opset=18), lambda rng: feed_gaussian()(rng) | {"flag": np.array(True)}
