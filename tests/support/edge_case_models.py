"""Small float models, each with one property that quantizers often mishandle.

`CASES[name]()` returns the model and its sample generator. Each docstring states the expected
result.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.graph_builder import (
    BOOL,
    FLOAT16,
    INT64,
    Array,
    Feed,
    Graph,
    create_gaussian_feed,
    draw_gaussian,
)

Case = tuple[onnx.ModelProto, Feed]

WIDTH = 64  # features of every dense layer
TOKENS = 8  # rows of every dense input
ROWS = (TOKENS, WIDTH)
CHANNELS = 16
IMAGE = (1, CHANNELS, 8, 8)

CASES: dict[str, Callable[[], Case]] = {}


def register_case(build: Callable[[], Case]) -> Callable[[], Case]:
    """Adds a model builder to `CASES`, under its name without the `build_` prefix."""
    CASES[build.__name__.removeprefix("build_")] = build
    return build


class LayerBuilder(Graph):
    """Adds layers whose sizes are WIDTH and CHANNELS."""

    def add_square_weight(self) -> str:
        return self.matrix(WIDTH, WIDTH)

    def create_kernel(self, filters: int = CHANNELS) -> Array:
        return self.random(filters, CHANNELS, 3, 3, std=(9 * CHANNELS) ** -0.5)

    def add_dense(self, x: str, out: str = "") -> str:
        return self.linear(x, WIDTH, WIDTH, out)

    def add_conv(
        self, x: str, weight: str = "", bias: str = "", out: str = "", pad: int = 1, group: int = 1
    ) -> str:
        weight = weight or self.const(self.create_kernel())
        bias = bias or self.const(self.random(CHANNELS))
        return self.op(
            "Conv", x, weight, bias, out=out, kernel_shape=[3, 3], pads=[pad] * 4, group=group
        )

    def add_attention(self, x: str, apply_mask: Callable[[str], str], out: str) -> str:
        query, key, value = (self.op("MatMul", x, self.add_square_weight()) for _ in range(3))
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[1, 0]))
        scores = self.op("Mul", scores, self.const(WIDTH**-0.5))
        return self.op("MatMul", self.op("Softmax", apply_mask(scores), axis=-1), value, out=out)


# Value ranges that destroy accuracy without any error message


@register_case
def build_concat_of_boxes_and_scores() -> Case:
    """Scores in [0, 1] stay accurate in a Concat with box coordinates of up to 640."""
    g = LayerBuilder()
    head = g.add_conv(g.input("x", IMAGE), g.const(g.create_kernel(12)), g.const(g.random(12)))
    head = g.op("Reshape", head, g.ints([1, 12, 64]))
    split = helper.make_node("Split", [head, g.ints([4, 8])], ["box", "logit"], "split", axis=1)
    g.nodes.append(split)
    boxes = g.op("Mul", g.op("Sigmoid", "box"), g.const(640.0))
    g.output(g.op("Concat", boxes, g.op("Sigmoid", "logit"), axis=1, out="y"), (1, 12, 64))
    # The scores are a separate output, because the boxes would dominate the error norm.
    scores = g.op("Slice", "y", g.ints([4]), g.ints([12]), g.ints([1]), out="scores")
    g.output(scores, (1, 8, 64))
    return g.build_model(), create_gaussian_feed(IMAGE)


@register_case
def build_causal_mask_with_minus_infinity() -> Case:
    """Every scale is finite and masked positions still get no attention."""
    g = LayerBuilder()
    visible, hidden = g.const(np.tri(TOKENS), np.bool_), g.const(-np.inf)
    y = g.add_attention(g.input("x", ROWS), lambda s: g.op("Where", visible, s, hidden), "y")
    g.output(y, ROWS)
    return g.build_model(), create_gaussian_feed(ROWS)


@register_case
def build_depthwise_with_uneven_channel_ranges() -> Case:
    """Channels that are 300 times smaller than the largest stay accurate."""
    g = LayerBuilder()
    gain = np.geomspace(0.1, 30.0, CHANNELS)
    depthwise = g.const(g.random(CHANNELS, 1, 3, 3, std=1 / 3) * gain[:, None, None, None])
    bias = g.const(g.random(CHANNELS) * gain)
    hidden = g.op("Relu", g.add_conv(g.input("x", IMAGE), depthwise, bias, group=CHANNELS))
    g.output(
        g.add_conv(hidden, g.const(g.create_kernel() / gain[None, :, None, None]), out="y"), IMAGE
    )
    return g.build_model(), create_gaussian_feed(IMAGE)


@register_case
def build_dead_channels_with_large_bias() -> Case:
    """Channels with zero or near-zero weights keep their bias, with no int32 overflow."""
    g = LayerBuilder()
    weight, bias = g.create_kernel(), g.random(CHANNELS)
    weight[:3] *= 1e-9
    weight[3] = 0.0
    bias[:4] = [3.0, -3.0, 2.0, -2.0]
    g.output(g.add_conv(g.input("x", IMAGE), g.const(weight), g.const(bias), out="y"), IMAGE)
    return g.build_model(), create_gaussian_feed(IMAGE)


@register_case
def build_int16_saturating_matmul() -> Case:
    """Accuracy is the same on x86 CPUs with and without VNNI."""
    g = LayerBuilder()
    weight = g.rng.choice([-1.0, 1.0], (WIDTH, WIDTH)) * g.rng.uniform(0.8, 1.0, (WIDTH, WIDTH))
    g.output(g.op("MatMul", g.input("x", ROWS), g.const(weight), out="y"), ROWS)
    return g.build_model(), lambda rng: {"x": rng.uniform(0.6, 1.0, ROWS).astype(np.float32)}


# Weights that are shared, or stored in an unusual way


@register_case
def build_tied_embedding_and_output_projection() -> Case:
    """A table that both a Gather and a transposed MatMul consume is not kept in float."""
    g = LayerBuilder()
    table = g.matrix(128, WIDTH)
    hidden = g.add_dense(g.op("Gather", table, g.input("ids", (TOKENS,), INT64)))
    g.output(g.op("MatMul", hidden, g.op("Transpose", table, perm=[1, 0]), out="y"), (TOKENS, 128))
    return g.build_model(), lambda rng: {"ids": rng.integers(0, 128, TOKENS, dtype=np.int64)}


@register_case
def build_shared_transposed_gemm_weight() -> Case:
    """Both Gemm nodes read their shared square weight with the correct transposition."""
    g = LayerBuilder()
    weight = g.add_square_weight()
    first = g.op("Gemm", g.input("x", ROWS), weight, g.const(g.random(WIDTH)), transB=1)
    hidden = g.op("Tanh", first)
    g.output(g.op("Gemm", hidden, weight, g.const(g.random(WIDTH)), transB=1, out="y"), ROWS)
    return g.build_model(), create_gaussian_feed(ROWS)


@register_case
def build_rank_3_matmul_weight() -> Case:
    """A stack of matrices gets scales in a shape that the integer kernels accept."""
    g = LayerBuilder()
    x = g.input("x", (4, *ROWS))
    g.output(g.op("MatMul", x, g.const(g.random(4, WIDTH, 32)), out="y"), (4, TOKENS, 32))
    return g.build_model(), create_gaussian_feed((4, *ROWS))


@register_case
def build_weights_in_constant_nodes() -> Case:
    """Weights held by Constant nodes are stored as integers, like initializers."""
    g = LayerBuilder()
    weight, bias, matrix = (
        g.op("Constant", value=numpy_helper.from_array(values))
        for values in (g.create_kernel(), g.random(CHANNELS), g.random(WIDTH, WIDTH))
    )
    rows = g.op("Reshape", g.add_conv(g.input("x", IMAGE), weight, bias), g.ints([CHANNELS, WIDTH]))
    g.output(g.op("MatMul", rows, matrix, out="y"), (CHANNELS, WIDTH))
    return g.build_model(), create_gaussian_feed(IMAGE)


@register_case
def build_float16_model() -> Case:
    """The result loads and keeps its float16 input and output."""
    g = LayerBuilder()
    first, second = (g.const(g.random(WIDTH, WIDTH), np.float16) for _ in range(2))
    hidden = g.op("Relu", g.op("MatMul", g.input("x", ROWS, FLOAT16), first))
    g.output(g.op("MatMul", hidden, second, out="y"), ROWS, FLOAT16)
    return g.build_model(), create_gaussian_feed(ROWS, np.float16)


@register_case
def build_prequantized_first_layer() -> Case:
    """Existing Q/DQ nodes are kept, not doubled, and the float layer is quantized."""
    g = LayerBuilder()
    scale, zero = g.const(1 / 32, name="x_scale"), g.const(0, np.int8, name="x_zero_point")
    x = g.op("QuantizeLinear", g.input("x", ROWS), scale, zero, out="x_quantized")
    x = g.op("DequantizeLinear", x, scale, zero)
    quantized_values = g.const(g.rng.integers(-64, 65, (WIDTH, WIDTH)), np.int8)
    weight = g.op("DequantizeLinear", quantized_values, g.const(1 / 300), g.const(0, np.int8))
    g.output(g.add_dense(g.op("Tanh", g.op("MatMul", x, weight)), out="y"), ROWS)
    return g.build_model(), create_gaussian_feed(ROWS)


# Subgraphs, functions and file structure


@register_case
def build_branches_with_shared_weight() -> Case:
    """The outer-scope weight of both branches is quantized, and both stay accurate."""
    g = LayerBuilder()
    hidden, weight = g.add_dense(g.input("x", ROWS)), g.add_square_weight()

    def build_branch(prefix: str, activation: str) -> onnx.GraphProto:
        body = LayerBuilder(prefix)
        body.output(body.op("MatMul", body.op(activation, hidden), weight), ROWS)
        return body.build_graph()

    branches = {
        "then_branch": build_branch("then_", "Relu"),
        "else_branch": build_branch("else_", "Tanh"),
    }
    g.output(g.op("If", g.input("flag", (1,), BOOL), out="y", **branches), ROWS)
    return g.build_model(), lambda rng: {"x": draw_gaussian(rng, ROWS), "flag": rng.random(1) < 0.5}


@register_case
def build_matmul_in_local_function() -> Case:
    """Weights passed to a model-local function are quantized at both call sites."""
    body = LayerBuilder("layer_")
    body.op("Tanh", body.op("MatMul", "data", "weight"), out="result")
    g = LayerBuilder()
    hidden = g.op("Layer", g.input("x", ROWS), g.add_square_weight(), domain="local")
    g.output(g.op("Layer", hidden, g.add_square_weight(), domain="local", out="y"), ROWS)
    model = g.build_model(domain="local")
    function = helper.make_function(
        "local", "Layer", ["data", "weight"], ["result"], body.nodes, model.opset_import[:1]
    )
    model.functions.append(function)
    return model, create_gaussian_feed(ROWS)


@register_case
def build_unnamed_gemm_nodes() -> Case:
    """Generated node and tensor names are unique although all input node names are empty."""
    g = LayerBuilder()
    hidden = g.op(
        "Relu", g.op("Gemm", g.input("x", ROWS), g.add_square_weight(), g.const(g.random(WIDTH)))
    )
    g.output(g.op("Gemm", hidden, g.add_square_weight(), g.const(g.random(WIDTH)), out="y"), ROWS)
    for node in g.nodes:
        node.name = ""
    return g.build_model(), create_gaussian_feed(ROWS)


@register_case
def build_nodes_in_reverse_order() -> Case:
    """Unsorted nodes, which the runtime accepts, come out sorted and fully quantized."""
    g = LayerBuilder()
    hidden = g.op("Relu", g.add_dense(g.input("x", ROWS)))
    g.output(g.add_dense(hidden, out="y"), ROWS)
    g.nodes.reverse()
    return g.build_model(), create_gaussian_feed(ROWS)


@register_case
def build_opset9_upsample_with_weights_as_inputs() -> Case:
    """The opset upgrade rewrites Upsample and Slice, and x is the only remaining input."""
    g = LayerBuilder()
    hidden = g.op("Relu", g.add_conv(g.input("x", IMAGE)))
    hidden = g.op("Upsample", hidden, g.const([1, 1, 2, 2]), mode="nearest")
    hidden = g.op("Slice", hidden, starts=[4, 4], ends=[12, 12], axes=[2, 3])
    g.output(g.add_conv(hidden, out="y"), IMAGE)
    for tensor in g.initializers:  # IR version 3 lists every initializer as an input
        g.input(tensor.name, tensor.dims, tensor.data_type)
    return g.build_model(opset=9, ir_version=3), create_gaussian_feed(IMAGE)


# Special operators and operand values


@register_case
def build_contrib_op_without_type_inference() -> Case:
    """Layers after an operator unknown to ONNX shape inference are still quantized."""
    g = LayerBuilder()
    hidden = g.op("FastGelu", g.add_dense(g.input("x", ROWS)), domain="com.microsoft")
    g.output(g.add_dense(hidden, out="y"), ROWS)
    return g.build_model(domain="com.microsoft"), create_gaussian_feed(ROWS)


@register_case
def build_omitted_and_out_of_range_pad_values() -> Case:
    """An omitted pad value means 0, and a value of -4 after a Relu is not clamped to 0."""
    g = LayerBuilder()
    border = g.ints([0, 0, 1, 1, 0, 0, 1, 1])
    hidden = g.add_conv(g.op("Pad", g.add_conv(g.input("x", IMAGE)), border, ""), pad=0)
    padded = g.op("Pad", g.op("Relu", hidden), border, g.const(-4.0))
    g.output(g.add_conv(padded, pad=0, out="y"), IMAGE)
    return g.build_model(), create_gaussian_feed(IMAGE)
