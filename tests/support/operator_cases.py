"""Single-node cases for the operators and attributes that ONNX's test models do not cover."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper

from support.graph_builder import Array
from support.onnx_test_suite import Case, compute_outputs

MS = "com.microsoft"


def build_case(
    op_type: str, *inputs: Any, opset: int = 21, output_count: int = 1, **attributes: Any
) -> Case:
    """A tuple in `inputs` is the shape of a random f32 input, and None omits an input."""
    rng = np.random.default_rng(0)
    sample: dict[str, Array] = {
        f"x{index}": rng.standard_normal(x, np.float32) if isinstance(x, tuple) else np.asarray(x)
        for index, x in enumerate(inputs)
        if x is not None
    }
    node = helper.make_node(
        op_type,
        ["" if x is None else f"x{index}" for index, x in enumerate(inputs)],
        [f"y{index}" for index in range(output_count)],
        **attributes,
    )

    def describe_array(name: str, array: Array) -> Any:
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element_type, array.shape)

    graph = helper.make_graph(
        [node],
        op_type,
        [describe_array(name, array) for name, array in sample.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    versions = {"": opset, MS: 1, "ai.onnx.ml": 3}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    expected = compute_outputs(model, sample)
    for output, array in zip(model.graph.output, expected, strict=True):
        output.CopyFrom(describe_array(output.name, array))
    shapes = [array.shape for array in sample.values()]
    return Case(f"{op_type} {shapes} {attributes}", model, sample, expected)


def make_floats(*values: float) -> Array:
    return np.array(values, np.float32)


def build_window_cases() -> Iterator[Case]:
    for size in (1, 6, 7):
        x = (1, 2, size + 2)
        for padding in ({"pads": [1, 0]}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID"}):
            yield build_case("Conv", x, (4, 1, 3), group=2, strides=[2], **padding)
            yield build_case("ConvTranspose", x, (2, 3, 3), group=2, strides=[2], **padding)
            yield build_case("AveragePool", x, kernel_shape=[3], strides=[2], **padding)
        yield build_case("MaxPool", (1, 2, size), kernel_shape=[2], strides=[2])
        yield build_case("MaxPool", x, kernel_shape=[3], strides=[2], ceil_mode=1)


def build_resize_cases() -> Iterator[Case]:
    x = (1, 3, 7, 10)
    for mode in ("linear", "cubic"):
        for coordinates in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"):
            attributes: dict[str, Any] = {
                "mode": mode,
                "coordinate_transformation_mode": coordinates,
            }
            yield build_case("Resize", x, None, None, [1, 3, 4, 13], **attributes)
            yield build_case("Resize", x, None, make_floats(1, 1, 1.5, 0.45), **attributes)
    yield build_case("Resize", x, None, make_floats(2, 0.5), axes=[3, 2])


def build_einsum_cases() -> Iterator[Case]:
    yield build_case("Einsum", (2, 3, 4), (4, 5), equation="...i,ij->...j")
    yield build_case("Einsum", (2, 3, 4, 5), (2, 6, 4, 5), equation="bqhd,bkhd->bhqk")
    yield build_case("Einsum", (3,), (4,), equation="j,i")
    yield build_case("Einsum", (1, 3, 4), (2, 4, 5), equation="...ij,...jk->...ik")
    yield build_case("Einsum", (2, 3), (3, 4), (4, 5), equation="ij,jk,kl->il")


def build_normalization_cases() -> Iterator[Case]:
    statistics = [(4,), (4,), (4,), make_floats(1, 2, 3, 4)]
    x = (2, 4, 5)
    yield build_case("BatchNormalization", x, *statistics, opset=13, output_count=5)
    yield build_case("GroupNormalization", x, (4,), (4,), num_groups=2)
    yield build_case("RMSNormalization", x, (5,), opset=23)
    yield build_case("SimplifiedLayerNormalization", x, (5,), opset=17)
    yield build_case("MeanVarianceNormalization", x, axes=[0, 2])
    yield build_case("LpNormalization", x, axis=1, p=1)
    yield build_case("LpNormalization", make_floats(0, 0, 3, 4).reshape(2, 2))
    yield build_case("SkipLayerNormalization", x, x, (5,), domain=MS)
    for op_type in ("ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax", "CumSum"):
        yield build_case(op_type, [[2, -3, 5], [7, 1, 4]], [1])


def build_attention_cases() -> Iterator[Case]:
    q, kv, past = (2, 3, 32), (2, 3, 16), (2, 2, 5, 8)
    heads: dict[str, Any] = {"q_num_heads": 4, "kv_num_heads": 2}
    yield build_case("Attention", q, kv, kv, None, past, past, opset=23, output_count=4, **heads)
    yield build_case("Attention", (2, 4, 3, 8), past, (2, 2, 5, 6), opset=23)
    yield build_case(
        "Attention",
        q,
        (32, 48),
        (48,),
        None,
        (2, 2, 2, 5, 8),
        output_count=2,
        domain=MS,
        num_heads=2,
    )
    yield build_case(
        "Attention", q, (32, 40), (40,), domain=MS, num_heads=2, qkv_hidden_sizes=[16, 16, 8]
    )
    yield build_case("MultiHeadAttention", q, q, kv, domain=MS, num_heads=2)
    yield build_case("MultiHeadAttention", kv, past, past, domain=MS, num_heads=2)
    lengths = [np.array([2, 2], np.int32), np.array(3, np.int32)]
    grouped: dict[str, Any] = {"domain": MS, "num_heads": 4, "kv_num_heads": 2, "output_count": 3}
    yield build_case("GroupQueryAttention", q, kv, kv, None, None, *lengths, **grouped)
    yield build_case("GroupQueryAttention", (2, 3, 64), None, None, None, None, *lengths, **grouped)


def build_contrib_cases() -> Iterator[Case]:
    scale, zero = np.float32(0.1), np.uint8(128)
    weight, image = np.ones((4, 6), np.uint8), np.ones((1, 6, 8, 3), np.uint8)
    quantized = [image, scale, zero, scale, zero]
    yield build_case("FusedConv", (1, 2, 7), (4, 2, 3), domain=MS, activation="Relu", strides=[2])
    yield build_case("FusedGemm", (4, 3), (5, 4), domain=MS, activation="Relu", transA=1, transB=1)
    yield build_case("FusedMatMul", (2, 4, 3), (5, 4), domain=MS, transA=1, transB=1)
    yield build_case(
        "FusedMatMul", (4, 2, 3), (4, 2, 5), domain=MS, transA=1, transBatchA=1, transBatchB=1
    )
    yield build_case("DynamicQuantizeMatMul", (2, 3, 4), weight, scale, domain=MS)
    yield build_case("MatMulIntegerToFloat", weight.T, weight, scale, scale, domain=MS)
    yield build_case("QLinearGlobalAveragePool", *quantized, domain=MS, channels_last=1)
    yield build_case(
        "QLinearAveragePool", *quantized, domain=MS, channels_last=1, kernel_shape=[2, 3]
    )
    yield build_case(
        "QLinearConcat", scale, zero, *quantized[:3], *quantized[:3], domain=MS, axis=-2
    )
    blocks = np.ones((8, 1, 16), np.uint8)
    yield build_case(
        "MatMulNBits", (3, 32), blocks, (8, 1), domain=MS, K=32, N=8, bits=4, block_size=32
    )
    yield build_case(
        "GatherBlockQuantized", blocks[:, 0], [[1, 2]], (8, 1), domain=MS, block_size=32
    )
    yield build_case("OneHotEncoder", [[1, 2]], domain="ai.onnx.ml", cats_int64s=[1, 2, 3])
    yield build_case("ArrayFeatureExtractor", (3, 4), [0, 2], domain="ai.onnx.ml")


def build_operator_cases() -> Iterator[Case]:
    yield build_case("Gelu", (3, 4))
    yield build_case("Swish", (3, 4), opset=24, alpha=1.5)
    yield from build_window_cases()
    yield from build_resize_cases()
    yield from build_einsum_cases()
    yield from build_normalization_cases()
    yield from build_attention_cases()
    yield from build_contrib_cases()
