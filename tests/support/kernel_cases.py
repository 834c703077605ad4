"""Layers in many contexts, as independent branches of one model, for the integer kernel tests."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from support.graph_builder import Graph, Sample

WIDTH = 32


class TypedGraph(Graph):
    """A graph whose float inputs and constants have the type `dtype`."""

    def __init__(self, dtype: Any, has_fixed_shapes: bool) -> None:
        super().__init__()
        self.dtype, self.has_fixed_shapes = dtype, has_fixed_shapes
        self.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.input_shapes: dict[str, tuple[int, ...]] = {}

    def add_input(self, shape: tuple[int, ...]) -> str:
        name = f"{self.prefix}input_{len(self.inputs)}"
        self.input_shapes[name] = shape
        is_fixed = self.has_fixed_shapes or len(shape) == 1
        return self.input(name, shape if is_fixed else ("batch", *shape[1:]), self.elem_type)

    def add_weight(self, *shape: int) -> str:
        return self.const(self.random(*shape), self.dtype)

    def add_output(self, x: str) -> str:
        self.outputs.append(helper.make_tensor_value_info(x, self.elem_type, None))
        return x


Builder = Callable[[TypedGraph, str], str]


class Layer(NamedTuple):
    input_shape: tuple[int, ...]
    build: Builder
    # The activation scales with which the layer must run on an integer kernel.
    kernel_kinds: tuple[str, ...] = ("static", "tensor", "token")


def build_matmul(g: TypedGraph, x: str) -> str:
    return g.op("MatMul", x, g.add_weight(WIDTH, WIDTH))


def build_biased_matmul(g: TypedGraph, x: str) -> str:
    return g.op("Add", build_matmul(g, x), g.add_weight(WIDTH))


def build_attention_scores(g: TypedGraph, x: str) -> str:
    keys = g.op("Transpose", build_matmul(g, x), perm=[0, 2, 1])
    return g.op("MatMul", build_matmul(g, x), keys)


def define_gemm(*bias_shapes: tuple[int, ...], **attributes: Any) -> Layer:
    def build(g: TypedGraph, x: str) -> str:
        biases = [g.add_weight(*shape) for shape in bias_shapes]
        return g.op("Gemm", x, g.add_weight(WIDTH, WIDTH), *biases, **attributes)

    return Layer((2, WIDTH), build)


def define_conv(axis_count: int, has_bias: bool, group: int = 1, op_type: str = "Conv") -> Layer:
    def build(g: TypedGraph, x: str) -> str:
        weight = g.add_weight(WIDTH, WIDTH // group, *[2] * axis_count)
        return g.op(op_type, x, weight, *[g.add_weight(WIDTH)] * has_bias, group=group)

    # The cost model may leave any convolution but a dense 2-D Conv in float.
    is_required = (op_type, axis_count, group) == ("Conv", 2, 1)
    return Layer((2, WIDTH, *[4] * axis_count), build, ("static",) if is_required else ())


MATRIX, TOKENS = (2, WIDTH), (2, 3, WIDTH)
LAYERS = {
    "matmul_rank2": Layer(MATRIX, build_matmul),
    "matmul_rank3": Layer(TOKENS, build_matmul),
    "matmul_bias_rank1": Layer((WIDTH,), build_biased_matmul),
    "matmul_bias_rank2": Layer(MATRIX, build_biased_matmul),
    "matmul_bias_rank3": Layer(TOKENS, build_biased_matmul),
    "matmul_bias_rank4": Layer((2, 2, 3, WIDTH), build_biased_matmul),
    "matmul_residual": Layer(MATRIX, lambda g, x: g.op("Add", x, build_matmul(g, x))),
    "matmul_batched": Layer(
        TOKENS, lambda g, x: g.op("MatMul", x, g.add_weight(2, WIDTH, WIDTH)), ("static", "tensor")
    ),
    "matmul_vector": Layer(
        TOKENS, lambda g, x: g.op("MatMul", x, g.add_weight(WIDTH)), ("static", "tensor")
    ),
    "matmul_weight_first": Layer(
        (2, WIDTH, 3), lambda g, x: g.op("MatMul", g.add_weight(WIDTH, WIDTH), x), ("static",)
    ),
    "matmul_activations": Layer(TOKENS, build_attention_scores),
    "gemm": define_gemm(),
    "gemm_bias": define_gemm((WIDTH,), transB=1),
    "gemm_scaled": define_gemm((1, WIDTH), alpha=0.5, beta=2.0),
    "gemm_scalar_bias": define_gemm(()),
    "gemm_column_bias": define_gemm((2, 1)),
    "gemm_matrix_bias": define_gemm(MATRIX),
    "gemm_residual": Layer(MATRIX, lambda g, x: g.op("Gemm", x, g.add_weight(WIDTH, WIDTH), x)),
    "conv_1d": define_conv(1, True),
    "conv_2d": define_conv(2, False),
    "conv_2d_bias": define_conv(2, True),
    "conv_3d": define_conv(3, True),
    "conv_grouped": define_conv(2, True, group=2),
    "conv_depthwise": define_conv(2, True, group=WIDTH),
    "conv_transpose": define_conv(2, True, op_type="ConvTranspose"),
}


def build_clip(g: TypedGraph, x: str) -> str:
    return g.op("Clip", x, g.const(-0.5, g.dtype), g.const(6, g.dtype))


def build_trailing_gemm(g: TypedGraph, x: str) -> str:
    return g.op("Gemm", g.op("Reshape", x, g.ints([-1, 2])), g.add_weight(2, WIDTH))


# The nodes after a layer. Elu has no integer kernel, so it ends a quantized region.
CONSUMERS: dict[str, Builder] = {
    "output": lambda g, x: x,
    "relu_float": lambda g, x: g.op("Elu", g.op("Neg", g.op("Relu", x))),
    "clip_float": lambda g, x: g.op("Elu", build_clip(g, x)),
    "relu_layer": lambda g, x: build_trailing_gemm(g, g.op("Relu", x)),
    "sigmoid": lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)),
    "scaled": lambda g, x: g.op("Elu", g.op("Mul", x, g.const(0.3, g.dtype))),
    "output_and_layer": lambda g, x: build_trailing_gemm(g, g.add_output(x)),
}


class KernelModel(NamedTuple):
    model: onnx.ModelProto
    samples: list[Sample]
    layers_by_output: dict[str, Layer]


def build_kernel_model(dtype: Any, has_fixed_shapes: bool, opset: int) -> KernelModel:
    """Returns a model with one branch for each pair of LAYERS and CONSUMERS."""
    g = TypedGraph(dtype, has_fixed_shapes)
    layers_by_output = {}
    for (layer_name, layer), (consumer_name, build) in product(LAYERS.items(), CONSUMERS.items()):
        g.prefix = f"{layer_name}/{consumer_name}/"
        output = g.add_output(build(g, layer.build(g, g.add_input(layer.input_shape))))
        layers_by_output[output] = layer
    model = onnx.shape_inference.infer_shapes(g.build_model(opset, ir_version=10), strict_mode=True)
    del model.graph.value_info[:]
    sample = {name: g.random(*shape, std=1).astype(dtype) for name, shape in g.input_shapes.items()}
    return KernelModel(model, [sample], layers_by_output)
