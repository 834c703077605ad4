"""Steps that add layers with weights, and normalizations."""

import math
from typing import Any

import numpy as np

from support.random_graphs.elementwise import (
    add_relu_or_clip,
)
from support.random_graphs.scope import TABLE_ROWS, Scope, Value


def add_matmul(g: Scope, x: Value) -> None:
    if x.shape[-1] > 128:
        x = g.gather_to_shape(x, (2, 32))
    rows, columns = x.shape[-1], g.choose(x.shape[-1], x.shape[-1], 1, 7, 16, 16, 32, 40)
    form = g.choose(*["matrix"] * 6, "stack", "vector", "first", "einsum")
    if form == "first" and x.shape[-2] <= 128:
        w = g.add_weight(columns, x.shape[-2], std=x.shape[-2] ** -0.5)
        y = g.register_value(g.op("MatMul", w, x.name), x.replace_dimension(-2, columns))
    elif form == "vector":
        y = g.register_value(
            g.op("MatMul", x.name, g.add_weight(rows, std=rows**-0.5)), x.shape[:-1]
        )
    else:
        stack = x.shape[-3:-2] if form == "stack" and x.size < 256 else ()
        w = g.add_weight(*stack, rows, columns, std=rows**-0.5)
        if form == "einsum" and g.opset >= 12:
            product = g.op("Einsum", x.name, w, equation="...i,ij->...j")
        else:
            product = g.op("MatMul", x.name, w)
        y = g.register_value(product, x.replace_dimension(-1, columns))
    if g.draw_bool():
        ones, size = [1] * g.choose(0, 0, 0, 1, y.rank), y.shape[-1] if y.shape[-1] > 1 else 8
        shape = np.broadcast_shapes(y.shape, (*ones, size))
        g.register_value(g.op("Add", y.name, g.add_weight(*ones, size)), shape)


def add_gemm(g: Scope, x: Value) -> None:
    x = g.reshape_to_rank(x, 2) if x.size <= 128 else g.gather_to_shape(x, (4, 24))
    transpose_x, transpose_w = g.draw_bool(0.2), g.draw_bool()
    (count, rows), columns = x.shape[::-1] if transpose_x else x.shape, g.choose(5, 16, 32)
    w = g.add_weight(*((columns, rows) if transpose_w else (rows, columns)), std=rows**-0.5)
    shape = g.choose((columns,), (columns,), (1, columns), (), (count, 1), (count, columns))
    addend = [g.add_weight(*shape)] if g.opset < 11 or g.draw_bool(0.8) else []
    if g.draw_bool(0.1):
        addend = [g.gather_to_shape(x, (count, columns)).name]
    factors = {"alpha": g.choose(1.0, 1.0, 0.5, -1.5), "beta": g.choose(1.0, 1.0, 0.5, 0.0)}
    y = g.op(
        "Gemm", x.name, w, *addend, transA=int(transpose_x), transB=int(transpose_w), **factors
    )
    add_foldable_ops(g, g.register_value(y, (count, columns)))


def choose_window(g: Scope, x: Value, dilates: bool) -> tuple[dict[str, Any], list[int]]:
    """Returns random sliding-window attributes, and the spatial output sizes."""
    sizes = x.shape[2:]
    kernel, strides = (
        [min(g.choose(1, 2, 3, 3), n) for n in sizes],
        [g.choose(1, 1, 2) for _ in sizes],
    )
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if g.draw_bool(0.15) and all(k >= s for k, s in zip(kernel, strides, strict=True)):
        attributes["auto_pad"] = g.choose("SAME_UPPER", "SAME_LOWER")
        return attributes, [-(-n // s) for n, s in zip(sizes, strides, strict=True)]
    pads = [g.choose(0, k // 2) for k in kernel * 2]
    if any(pads):
        attributes["pads"] = pads
    effective_kernel = kernel
    if dilates and g.draw_bool(0.2):
        dilations = [2 if 2 * k <= n else 1 for k, n in zip(kernel, sizes, strict=True)]
        attributes["dilations"] = dilations
        effective_kernel = [
            (k - 1) * dilation + 1 for k, dilation in zip(kernel, dilations, strict=True)
        ]
    padded = [n + pads[i] + pads[i + len(sizes)] for i, n in enumerate(sizes)]
    return attributes, [
        (n - k) // s + 1 for n, k, s in zip(padded, effective_kernel, strides, strict=True)
    ]


def reshape_to_image(g: Scope, x: Value) -> Value:
    x = g.reshape_to_rank(x, g.choose(max(x.rank, 3), 4))
    return x if x.shape[1] <= 64 else g.gather_to_shape(x, (1, 8, 4, 4))


def add_conv(g: Scope, x: Value) -> None:
    x = reshape_to_image(g, x)
    if g.draw_bool(0.15):
        x = g.add_same_shape_op(g.choose("Mul", "Add"), x, g.add_weight(*g.choose((), (1,))))
    channels = x.shape[1]
    group = g.choose(1, 1, 1, channels, 2 - channels % 2)
    filters = group * g.choose(1, 1, 2) if group > 2 else group * g.choose(1, 3, 4, 8)
    attributes, sizes = choose_window(g, x, dilates=True)
    shape = (channels // group, *attributes["kernel_shape"])
    w = g.add_weight(filters, *shape, std=math.prod(shape) ** -0.5)
    y = g.op("Conv", x.name, w, *g.add_optional_bias(filters), group=group, **attributes)
    add_foldable_ops(g, g.register_value(y, (x.shape[0], filters, *sizes)))


def add_conv_transpose(g: Scope, x: Value) -> None:
    x = reshape_to_image(g, x)
    channels, stride, axes = x.shape[1], g.choose(1, 2), x.rank - 2
    group, filters_per_group = g.choose(1, 1, 2 - channels % 2), g.choose(1, 2, 4)
    w = g.add_weight(channels, filters_per_group, *[2] * axes, std=channels**-0.5)
    inputs = (x.name, w, *g.add_optional_bias(group * filters_per_group))
    y = g.op("ConvTranspose", *inputs, group=group, strides=[stride] * axes)
    sizes = [(n - 1) * stride + 2 for n in x.shape[2:]]
    add_foldable_ops(g, g.register_value(y, (x.shape[0], group * filters_per_group, *sizes)))


def add_foldable_ops(g: Scope, y: Value) -> None:
    """Adds random operators that can be folded into the layer that produces `y`."""
    if g.draw_bool(0.25):
        y = add_batch_norm(g, y)
    if g.draw_bool(0.2):
        shape = g.choose(g.choose_broadcast_shape(y), (y.shape[1], *[1] * (y.rank - 2)))
        y = g.add_same_shape_op(g.choose("Mul", "Add"), y, g.add_weight(*shape, std=0.8))
    if g.draw_bool(0.4):
        add_relu_or_clip(g, y)


def add_recurrent_layer(g: Scope, x: Value) -> None:
    x = g.reshape_to_rank(x, 3) if x.size <= 128 else g.gather_to_shape(x, (3, 2, 16))
    op_type, gates = g.choose(("LSTM", 4), ("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, direction_count = g.choose(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    (steps, batch, width), hidden = x.shape, g.choose(4, 8)
    w, r = (g.add_weight(direction_count, gates * hidden, n, std=n**-0.5) for n in (width, hidden))
    b = g.add_weight(direction_count, 2 * gates * hidden, std=0.2) if g.draw_bool() else ""
    first = ["", g.add_weight(direction_count, batch, hidden)] if g.draw_bool(0.3) else []
    inputs = (x.name, w, r, b, *first)
    all_states, last = g.add_multi_output_op(
        op_type, 2, *inputs, hidden_size=hidden, direction=direction
    )
    if g.draw_bool(0.3):
        g.nodes[-1].output[0] = ""
        g.register_value(last, (direction_count, batch, hidden))
    else:
        g.register_value(last, (direction_count, batch, hidden))
        g.register_value(all_states, (steps, direction_count, batch, hidden))


def add_embedding(g: Scope, x: Value) -> None:
    width = g.choose(16, 32, 32, 256)
    table = g.add_weight(TABLE_ROWS, width, std=1)
    y = g.register_value(g.op("Gather", table, "ids"), (1, 4, width))
    if g.draw_bool():  # an output head that is tied to it
        y = g.add_same_shape_op("Mul", y, g.const(width**-0.5))
        g.register_value(g.op("MatMul", y.name, g.op("Transpose", table)), (1, 4, TABLE_ROWS))
    g.add_same_shape_op("Add", g.values[-1], g.gather_to_shape(x, g.values[-1].shape).name)


def add_attention(g: Scope, x: Value) -> None:
    x = x if x.shape[-2] <= 16 else g.gather_to_shape(x, (2, 4, 8))
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = g.register_value(
        g.op("Transpose", g.choose_same_shape_operand(x), perm=order), [x.shape[i] for i in order]
    )
    scores = g.register_value(
        g.op("MatMul", x.name, keys.name), x.replace_dimension(-1, x.shape[-2])
    )
    masked = g.add_same_shape_op("Div", scores, g.const(x.shape[-1])).name
    future, low = np.triu(np.ones(scores.shape[-2:], bool), 1), g.choose(-1e4, -np.inf)
    if g.draw_bool() and g.opset >= 9:
        masked = g.op("Where", g.const(future, bool), g.const(low), masked)
    elif g.draw_bool():
        masked = g.op("Add", masked, g.const(np.where(future, low, 0)))
    probabilities = g.register_value(
        g.add_fixed_range_noise(g.op("Softmax", masked, axis=x.rank - 1)), scores.shape
    )
    g.register_value(g.op("MatMul", probabilities.name, g.choose_same_shape_operand(x)), x.shape)


# Normalizations


def add_batch_norm(g: Scope, x: Value) -> Value:
    size = x.shape[1]
    parameters = (
        g.add_weight(size, std=0.8),
        g.add_weight(size),
        g.add_weight(size),
        g.add_positive_constant(size),
    )
    return g.add_same_shape_op("BatchNormalization", x, *parameters, epsilon=g.choose(1e-5, 0.1))


def add_normalization(g: Scope, x: Value) -> None:
    width, form = x.shape[-1], g.choose("instance", "layer", "decomposed", "rms")
    if form == "instance" and math.prod(x.shape[2:]) >= 8:
        g.add_same_shape_op(
            "InstanceNormalization",
            x,
            g.add_positive_constant(x.shape[1]),
            g.add_weight(x.shape[1]),
        )
    elif width < 8:
        return
    elif form == "layer" and g.opset >= 17:
        g.add_same_shape_op(
            "LayerNormalization", x, g.add_weight(width, std=0.8), *g.add_optional_bias(width)
        )
    elif form == "rms" and g.opset >= 23:
        g.add_same_shape_op("RMSNormalization", x, g.add_positive_constant(width))
    else:
        axes = {"axes": [g.randomize_axis_sign(x.rank - 1, x.rank)]}
        centered = g.op(
            "Sub", x.name, g.add_noise(g.add_op_with_lists("ReduceMean", x.name, 18, axes))
        )
        variance = g.add_op_with_lists("ReduceMean", g.op("Pow", centered, g.const(2)), 18, axes)
        normalized = g.op(
            "Div", centered, g.op("Sqrt", g.add_noise(g.op("Add", variance, g.const(0.05))))
        )
        g.register_value(
            g.op(
                "Add", g.op("Mul", normalized, g.add_positive_constant(width)), g.add_weight(width)
            ),
            x.shape,
        )


def add_softmax(g: Scope, x: Value) -> None:
    axis = g.randomize_axis_sign(g.choose_axis(x, 1), x.rank)
    if g.draw_bool(0.2):
        g.add_same_shape_op("LogSoftmax", x, axis=axis)
    elif math.prod(x.shape[axis:] if g.opset < 13 else x.shape[axis:][:1]) <= 16:
        # The quantized range is 0 to 1, so the outputs of a long Softmax would round to 0.
        g.register_value(g.add_fixed_range_noise(g.op("Softmax", x.name, axis=axis)), x.shape)
