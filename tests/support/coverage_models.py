"""Models whose large weights are read by something other than a plain MatMul, Conv or Gather."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.graph_builder import BOOL, INT64, Feed, Graph, create_gaussian_feed, draw_gaussian

Case = tuple[onnx.ModelProto, Feed]

MICROSOFT = "com.microsoft"
WIDTH = 64
ROWS = (8, WIDTH)
IMAGE = (1, 32, 6, 6)

CASES: dict[str, Callable[[], Case]] = {}


def register_case(build: Callable[[], Case]) -> Callable[[], Case]:
    CASES[build.__name__.removeprefix("build_")] = build
    return build


def add_node(
    g: Graph, op_type: str, inputs: list[str], outputs: list[str], **attributes: Any
) -> list[str]:
    g.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
    return outputs


def add_kernel(g: Graph) -> str:
    return g.const(g.random(32, 32, 3, 3, std=1 / 17))


def create_index_feed(count: int, shape: tuple[int, ...]) -> Feed:
    return lambda rng: {"i": rng.integers(0, count, shape)}


@register_case
def build_einsum_projections() -> Case:
    g = Graph()
    x = g.input("x", (1, *ROWS))
    heads = g.op("Einsum", x, g.const(g.random(WIDTH, 4, 32)), equation="abc,cde->abde")
    heads = g.op("Einsum", heads, g.const(g.random(4, 32, 32)), equation="abde,def->abdf")
    y = g.op("Einsum", g.const(g.random(4, 32, WIDTH)), heads, equation="cde,...cd->...e")
    g.output(y, (1, *ROWS))
    return g.build_model(), create_gaussian_feed((1, *ROWS))


@register_case
def build_mixture_of_experts() -> Case:
    g = Graph()
    inputs = [g.input("x", ROWS), g.input("router", (8, 4))]
    inputs += [g.const(g.random(4, 128, WIDTH)), "", g.const(g.random(4, WIDTH, 128))]
    y = g.op("MoE", *inputs, domain=MICROSOFT, k=2, normalize_routing_weights=1)
    g.output(y, ROWS)
    return g.build_model(domain=MICROSOFT), lambda rng: {
        "x": draw_gaussian(rng, ROWS),
        "router": draw_gaussian(rng, (8, 4)),
    }


@register_case
def build_computed_weights() -> Case:
    """Each layer's weight is computed from initializers by other operators."""
    g = Graph()

    def add_matrix() -> str:
        return g.matrix(WIDTH, WIDTH)

    uncentered = add_matrix()
    hidden = g.input("x", ROWS)
    weights = [
        g.op("Add", add_matrix(), g.op("MatMul", g.matrix(WIDTH, 4), g.matrix(4, WIDTH))),
        *add_node(g, "Split", [g.matrix(2 * WIDTH, WIDTH)], ["first", "second"], axis=0),
        g.op("Clip", add_matrix(), g.const(-0.2), g.const(0.2)),
        g.op("Div", g.op("Round", g.op("Mul", add_matrix(), g.const(100))), g.const(100)),
        g.op("Sub", uncentered, g.op("ReduceMean", uncentered, axes=[0])),
        g.op("Where", g.const(g.random(WIDTH, WIDTH) > 0, np.bool_), add_matrix(), g.const(0)),
        g.op("Pad", g.matrix(WIDTH, WIDTH - 2), g.ints([0, 1, 0, 1])),
        g.op("Tile", g.const(g.random(1, WIDTH, WIDTH)), g.ints([2, 1, 1])),
        g.op("CastLike", add_matrix(), hidden),
        g.op("Expand", add_matrix(), g.ints([1, WIDTH, WIDTH])),
    ]
    g.output(g.op("Sum", *(g.op("MatMul", hidden, weight) for weight in weights)), (2, *ROWS))
    return g.build_model(), create_gaussian_feed(ROWS)


@register_case
def build_loop_carried_weight() -> Case:
    body = Graph("body_")
    body.input("step", (), INT64)
    body.output(body.op("Identity", body.input("condition", (), BOOL)), (), BOOL)
    product = body.op("MatMul", body.input("state", ROWS), body.input("weight", (WIDTH, WIDTH)))
    body.output(body.op("Tanh", product), ROWS)
    body.output(body.op("Identity", "weight"), (WIDTH, WIDTH))
    g = Graph()
    inputs = [g.ints(3), g.const(True, np.bool_), g.input("x", ROWS), g.matrix(WIDTH, WIDTH)]
    add_node(g, "Loop", inputs, ["y", "unused"], body=body.build_graph())
    g.output("y", ROWS)
    return g.build_model(), create_gaussian_feed(ROWS)


@register_case
def build_table_lookups() -> Case:
    """GatherND, GatherElements, Slice with a computed end, and Gather at an odd width."""
    g = Graph()
    indices = g.input("i", ("length", 1), INT64)
    length = g.op("Shape", indices, end=1)
    element_indices = g.op("Tile", indices, g.ints([1, 25]))
    rows = [
        g.op("GatherND", g.const(g.random(1000, 25)), indices),
        g.op("GatherElements", g.const(g.random(1000, 25)), element_indices),
        g.op("Slice", g.const(g.random(1000, 25)), g.ints([0]), length),
        g.op("Gather", g.const(g.random(1000, 25)), g.op("Squeeze", indices, g.ints([1]))),
    ]
    g.output(g.op("Sum", *rows), ("length", 25))
    return g.build_model(), create_index_feed(1000, (8, 1))


@register_case
def build_weights_as_first_operands() -> Case:
    g = Graph()
    hidden = g.op("Relu", g.op("MatMul", g.matrix(WIDTH, WIDTH), g.input("x", (WIDTH, 8))))
    g.output(g.op("Gemm", g.matrix(WIDTH, WIDTH), hidden), (WIDTH, 8))
    return g.build_model(), create_gaussian_feed((WIDTH, 8))


@register_case
def build_weights_of_rank_three() -> Case:
    g = Graph()
    heads = g.op("MatMul", g.input("x", (1, *ROWS)), g.const(g.random(4, WIDTH, 32)))
    g.output(g.op("MatMul", g.op("Relu", heads), g.const(g.random(4, 32, WIDTH))), (4, *ROWS))
    return g.build_model(), create_gaussian_feed((1, *ROWS))


@register_case
def build_fused_layers() -> Case:
    g = Graph()
    fused = {"domain": MICROSOFT, "activation": "Relu"}
    hidden = g.op("FusedConv", g.input("x", IMAGE), add_kernel(g), pads=[1] * 4, **fused)
    hidden = g.op("Reshape", hidden, g.ints([32, 36]))
    hidden = g.op("FusedGemm", hidden, g.matrix(36, 128), g.const(g.random(128)), **fused)
    y = g.op("FusedMatMul", hidden, g.matrix(128, WIDTH), domain=MICROSOFT, alpha=0.5)
    g.output(y, (32, WIDTH))
    return g.build_model(domain=MICROSOFT), create_gaussian_feed(IMAGE)


@register_case
def build_conv_with_batch_norm() -> Case:
    """Folding derives both the weight and the bias of the Conv from the stored tensors."""
    g = Graph()
    statistics = [g.const(1 + g.random(32)) for _ in range(4)]
    layer = g.op("Conv", g.input("x", IMAGE), add_kernel(g))
    g.output(g.op("BatchNormalization", layer, *statistics), (1, 32, 4, 4))
    return g.build_model(), create_gaussian_feed(IMAGE)


@register_case
def build_deformable_conv() -> Case:
    g = Graph()
    x = g.input("x", IMAGE)
    offsets = g.const(g.random(1, 18, 4, 4))
    g.output(g.op("DeformConv", x, add_kernel(g), offsets), (1, 32, 4, 4))
    return g.build_model(opset=19, ir_version=9), create_gaussian_feed(IMAGE)


@register_case
def build_quantization_aware_export() -> Case:
    """The weight is float, and is followed by a Q/DQ pair."""
    g = Graph()

    def add_qdq_pair(x: str, scale: Any) -> str:
        parameters = g.const(scale), g.const(np.zeros(np.shape(scale)), np.int8)
        quantized = g.op("QuantizeLinear", x, *parameters, axis=0)
        return g.op("DequantizeLinear", quantized, *parameters, axis=0)

    kernel = g.random(32, 32, 3, 3)
    weight = add_qdq_pair(g.const(kernel), np.abs(kernel).max((1, 2, 3)) / 63)
    g.output(g.op("Conv", add_qdq_pair(g.input("x", IMAGE), 4 / 127), weight), (1, 32, 4, 4))
    return g.build_model(), create_gaussian_feed(IMAGE)


@register_case
def build_fused_encoder() -> Case:
    g = Graph()
    ids = g.op("Cast", g.input("i", (1, 8), INT64), to=TensorProto.INT32)
    tables = [g.const(g.random(256, WIDTH)), g.const(g.random(64, WIDTH))]
    inputs = [ids, "", *tables, "", g.const(np.ones(WIDTH)), g.const(g.random(WIDTH))]
    add_node(g, "EmbedLayerNormalization", inputs, ["embedded", "lengths"], domain=MICROSOFT)
    weights = g.matrix(WIDTH, 3 * WIDTH), g.const(g.random(3 * WIDTH))
    g.output(g.op("Attention", "embedded", *weights, domain=MICROSOFT, num_heads=4), (1, *ROWS))
    return g.build_model(domain=MICROSOFT), create_index_feed(256, (1, 8))
