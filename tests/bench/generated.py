"""Models with the shapes of real networks and random weights: for time and memory, not accuracy."""

from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx.external_data_helper import set_external_data

from support.graph_builder import INT64, Feed, Graph, create_gaussian_feed

HEAD_WIDTH = 64
TOKENS = 64


class LargeGraph(Graph):
    """Writes each matrix to external data immediately, so the model can exceed memory."""

    def __init__(self, data: BinaryIO, location: str) -> None:
        super().__init__()
        self.data, self.location = data, location

    def const(self, value: Any, dtype: Any = np.float32, name: str = "") -> str:
        name = super().const(value, dtype, name)
        tensor = self.initializers[-1]
        if len(tensor.dims) == 2:
            offset = self.data.tell()
            set_external_data(tensor, self.location, offset, self.data.write(tensor.raw_data))
            tensor.ClearField("raw_data")
            # A protobuf message retains the memory of a cleared field, but a copy does not.
            self.initializers[-1] = onnx.TensorProto.FromString(tensor.SerializeToString())
        return name


def build_transformer(
    layers: int, width: int, hidden: int, vocabulary_size: int, g: Graph | None = None
) -> tuple[onnx.ModelProto, Feed]:
    g = g or Graph()
    split_shape, merged_shape = g.ints([0, 0, -1, HEAD_WIDTH]), g.ints([0, 0, -1])
    temperature = g.const(HEAD_WIDTH**-0.5)

    def add_layer_norm(x: str) -> str:
        return g.op("LayerNormalization", x, g.const(np.ones(width)))

    def add_heads(x: str, order: list[int]) -> str:
        return g.op(
            "Transpose", g.op("Reshape", g.linear(x, width, width), split_shape), perm=order
        )

    tokens = g.input("x", ("batch", "tokens"), INT64)
    x = add_layer_norm(g.op("Gather", g.const(g.random(vocabulary_size, width, std=1)), tokens))
    for _ in range(layers):
        scores = g.op("MatMul", add_heads(x, [0, 2, 1, 3]), add_heads(x, [0, 2, 3, 1]))
        probabilities = g.op("Softmax", g.op("Mul", scores, temperature))
        context = g.op(
            "Transpose",
            g.op("MatMul", probabilities, add_heads(x, [0, 2, 1, 3])),
            perm=[0, 2, 1, 3],
        )
        x = add_layer_norm(
            g.op("Add", x, g.linear(g.op("Reshape", context, merged_shape), width, width))
        )
        intermediate = g.linear(x, width, hidden)
        x = add_layer_norm(
            g.op(
                "Add",
                x,
                g.linear(g.op("Mul", intermediate, g.op("Sigmoid", intermediate)), hidden, width),
            )
        )
    g.output(x, ("batch", "tokens", width))
    return g.build_model(), lambda rng: {"x": rng.integers(0, vocabulary_size, (1, TOKENS))}


def build_llama(
    layer_count: int, width: int, intermediate_width: int, vocabulary_size: int, g: Graph
) -> onnx.ModelProto:
    """A decoder with gated blocks, an untied head and the fused attention of onnxruntime-genai."""
    shape, head_count = ("batch", "tokens"), width // HEAD_WIDTH
    table = g.const(g.random(vocabulary_size, width, std=1))
    x = g.op("Gather", table, g.input("input_ids", shape, INT64))
    mask = g.input("attention_mask", ("batch", "total"), INT64)
    last_indices = g.op("Sub", g.op("ReduceSum", mask, g.ints([1]), keepdims=0), g.ints(1))
    total = g.op("Gather", g.op("Shape", mask), g.ints(1))
    lengths = [g.op("Cast", value, to=onnx.TensorProto.INT32) for value in (last_indices, total)]

    def add_rms_norm(x: str) -> str:
        return g.op("SimplifiedLayerNormalization", x, g.const(1 + g.random(width)))

    def add_attention(x: str, layer: int) -> str:
        names = f"{layer}.key", f"{layer}.value"
        past_shape = ("batch", head_count, "past", HEAD_WIDTH)
        pasts = [g.input(f"past_key_values.{name}", past_shape) for name in names]
        presents = [f"present.{name}" for name in names]
        g.nodes.append(
            onnx.helper.make_node(
                "GroupQueryAttention",
                [g.op("MatMul", x, g.matrix(width, 3 * width)), "", "", *pasts, *lengths],
                [f"context{layer}", *presents],
                domain="com.microsoft",
                num_heads=head_count,
                kv_num_heads=head_count,
            )
        )
        for name in presents:
            g.output(name, ("batch", head_count, "total", HEAD_WIDTH))
        return g.op("MatMul", f"context{layer}", g.matrix(width, width))

    def add_gated_block(x: str) -> str:
        gate, up = (g.op("MatMul", x, g.matrix(width, intermediate_width)) for _ in range(2))
        gated = g.op("Mul", g.op("Mul", gate, g.op("Sigmoid", gate)), up)
        return g.op("MatMul", gated, g.matrix(intermediate_width, width))

    g.output("logits", (*shape, vocabulary_size))
    for layer in range(layer_count):
        x = g.op("Add", x, add_attention(add_rms_norm(x), layer))
        x = g.op("Add", x, add_gated_block(add_rms_norm(x)))
    g.op("MatMul", add_rms_norm(x), g.matrix(width, vocabulary_size), out="logits")
    return g.build_model(domain="com.microsoft")


def build_resnet50() -> tuple[onnx.ModelProto, Feed]:
    g = Graph()

    def add_conv(
        x: str, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 2
    ) -> str:
        kernel = g.random(outputs, inputs, size, size, std=(gain / (inputs * size**2)) ** 0.5)
        weights = g.const(kernel), g.const(g.random(outputs, std=0.02))
        return g.op("Conv", x, *weights, strides=[stride] * 2, pads=[size // 2] * 4)

    x, width = g.op("Relu", add_conv(g.input("x", ("batch", 3, 224, 224)), 3, 64, 7, 2)), 64
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        bottleneck_width = 64 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            y = g.op("Relu", add_conv(x, width, bottleneck_width, 1))
            y = g.op("Relu", add_conv(y, bottleneck_width, bottleneck_width, 3, stride))
            y = add_conv(y, bottleneck_width, bottleneck_width * 4, 1, gain=0.2)
            shortcut = x if block else add_conv(x, width, bottleneck_width * 4, 1, stride, gain=1)
            x, width = g.op("Relu", g.op("Add", y, shortcut)), bottleneck_width * 4
    x = g.op("Flatten", g.op("GlobalAveragePool", x))
    classes = g.const(g.random(1000, width, std=width**-0.5)), g.const(g.random(1000, std=0.02))
    g.output(g.op("Gemm", x, *classes, transB=1), ("batch", 1000))
    return g.build_model(), create_gaussian_feed((1, 3, 224, 224))
