"""Models and flags, with the oldest ONNX Runtime that runs each result.

test_min_onnxruntime_version.py asserts these releases, and
check_onnxruntime_versions.py checks them on wheels.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx

from support.graph_builder import (
    FLOAT,
    FLOAT16,
    INT64,
    Graph,
    Sample,
    create_gaussian_feed,
    draw_gaussian,
    draw_samples,
)

ModelWithSamples = tuple[onnx.ModelProto, list[Sample]]


def make_cnn(opset: int = 17, ir_version: int = 8, half: bool = False) -> ModelWithSamples:
    """A residual block, a gate, pooling and two matrix products."""
    g = Graph()
    dtype, element_type = (np.float16, FLOAT16) if half else (np.float32, FLOAT)

    def add_layer(op_type: str, x: str, *shape: int, **attributes: object) -> str:
        weight, bias = g.const(g.random(*shape), dtype), g.const(g.random(16), dtype)
        return g.op(op_type, x, weight, bias, **attributes)  # type: ignore[arg-type]

    x = g.input("x", (1, 16, 8, 8), element_type)
    x = g.op("Relu", add_layer("Conv", x, 16, 16, 3, 3, pads=[1] * 4))
    x = g.op("Add", add_layer("Conv", x, 16, 16, 3, 3, pads=[1] * 4), x)
    x = g.op("MaxPool", g.op("Mul", x, g.op("Sigmoid", x)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.op("MatMul", g.op("Flatten", x), g.const(g.random(256, 64), dtype))
    g.output(add_layer("Gemm", x, 64, 16), (1, 16), element_type)
    return g.build_model(opset, ir_version), draw_samples(
        create_gaussian_feed((1, 16, 8, 8), dtype), 8
    )


def make_embedding_model(rows: int, tied: bool = False) -> ModelWithSamples:
    """A table, a layer, and an output head if `tied`."""
    g = Graph()
    table = g.const(g.random(rows, 160))
    x = g.linear(g.op("Gather", table, g.input("ids", (4,), INT64)), 160, 160)
    g.output(g.op("MatMul", x, g.op("Transpose", table)) if tied else x, (4, rows if tied else 160))
    return g.build_model(), draw_samples(lambda rng: {"ids": rng.integers(rows, size=4)}, 8)


def make_lstm() -> ModelWithSamples:
    g = Graph()
    weights = g.const(g.random(1, 128, 32)), g.const(g.random(1, 128, 32))
    g.output(g.op("LSTM", g.input("x", (5, 1, 32)), *weights, hidden_size=32), (5, 1, 1, 32))
    return g.build_model(), draw_samples(create_gaussian_feed((5, 1, 32)), 8)


def make_attention(**attributes: float) -> ModelWithSamples:
    """A projection and a GroupQueryAttention, which qcc does not rewrite."""
    g = Graph()
    packed = g.op("MatMul", g.input("x", (1, 4, 32)), g.matrix(32, 64))
    inputs = [packed, "", "", "", "", g.const([3], np.int32), g.const(4, np.int32)]
    g.nodes.append(
        onnx.helper.make_node(
            "GroupQueryAttention",
            inputs,
            ["y", "keys", "values"],
            domain="com.microsoft",
            num_heads=2,
            kv_num_heads=1,
            **attributes,  # type: ignore[arg-type]
        )
    )
    g.output("y", (1, 4, 32))
    return g.build_model(domain="com.microsoft"), draw_samples(
        lambda rng: {"x": draw_gaussian(rng, (1, 4, 32))}, 8
    )


MODELS: dict[str, Callable[[], ModelWithSamples]] = {
    "cnn": make_cnn,
    "cnn_f16": partial(make_cnn, half=True),
    "cnn_ir_10": partial(make_cnn, ir_version=10),
    "cnn_opset_20": partial(make_cnn, 20, 9),
    "cnn_opset_21": partial(make_cnn, 21, 10),
    "cnn_opset_23": partial(make_cnn, 23, 11),
    "vocabulary": partial(make_embedding_model, 4100),
    "small_table": partial(make_embedding_model, 200),
    "tied_head": partial(make_embedding_model, 400, tied=True),
    "lstm": make_lstm,
    "attention": make_attention,
    "capped_attention": partial(make_attention, softcap=30.0),
}

STATIC = "--calib SAMPLES --min-sqnr -100"

# The model, the flags, and the release.
CASES = [
    ("cnn", "", "1.15"),
    ("cnn", "-D conv_integer", "1.15"),
    ("cnn", "-D activation_scales=tensor", "1.15"),
    ("vocabulary", "-D activation_scales=token", "1.15"),
    ("cnn", "--mode fp16", "1.15"),
    ("cnn", STATIC, "1.15"),
    ("cnn", f"{STATIC} --mode qoperator -D force", "1.15"),
    ("cnn", f"{STATIC} --target arm64", "1.15"),
    ("cnn", f"{STATIC} --target tensorrt", "1.15"),
    ("cnn", f"{STATIC} --target qnn", "1.18"),
    ("cnn", f"{STATIC} --activation-type u16", "1.18"),
    ("cnn", f"{STATIC} --activation-type u16 -D contrib_pairs", "1.17"),
    ("cnn", f"{STATIC} --weight-type s4", "1.19"),
    ("cnn", f"{STATIC} --activation-type f8e4m3", "1.16"),
    ("cnn", "--bits 4", "1.17"),
    ("cnn", "--bits 4 --symmetric", "1.17"),
    ("cnn", "--bits 4 --float-type f16", "1.17"),
    ("cnn", "--bits 8", "1.22"),
    ("cnn", "--bits 2", "1.24"),
    ("cnn", "--bits 2 --symmetric", "1.24"),
    ("cnn", "--bits 4 -D standard_ops", "1.19"),
    ("cnn", "--bits 8 -D standard_ops", "1.19"),
    ("cnn_f16", "", "1.15"),
    ("cnn_f16", STATIC, "1.15"),
    ("cnn_f16", f"{STATIC} --target tensorrt", "1.16"),
    ("cnn_ir_10", "", "1.18"),
    ("cnn_opset_20", "", "1.17"),
    ("cnn_opset_21", f"{STATIC} --mode qdq", "1.20"),
    ("cnn_opset_21", "", "1.18"),
    ("cnn_opset_21", f"{STATIC} --mode qoperator --plain", "1.20"),
    ("cnn_opset_23", "", "1.23"),
    ("cnn_opset_23", STATIC, "1.24"),
    ("vocabulary", "", "1.15"),
    ("vocabulary", "--bits 4", "1.23"),
    ("vocabulary", "--bits 4 --symmetric", "1.22"),
    ("vocabulary", "--bits 4 --target web", "1.20"),
    ("small_table", "--bits 4 --symmetric", "1.23"),
    ("small_table", "--bits 4 -D standard_ops", "1.19"),
    ("tied_head", "--bits 4", "1.23"),
    ("tied_head", "--bits 4 --target web", "1.17"),
    ("tied_head", STATIC, "1.15"),
    ("lstm", "", "1.15"),
    ("attention", "--bits 4", "1.18"),
    ("attention", "--mode fp16", "1.18"),
    ("capped_attention", "--bits 4", "1.20"),
]
