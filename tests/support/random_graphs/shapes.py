"""Steps that change shapes: pooling, reductions, data movement and indexing."""

import math
from typing import Any

import numpy as np

from support.random_graphs.layers import (
    choose_window,
    reshape_to_image,
)
from support.random_graphs.scope import Scope, Value


def add_pooling(g: Scope, x: Value) -> None:
    x = reshape_to_image(g, x)
    op_type = g.choose("MaxPool", "MaxPool", "AveragePool", "AveragePool", "Global")
    if op_type == "Global":
        op_type = g.choose("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool")
        pooled = g.register_value(g.op(op_type, x.name), (*x.shape[:2], *[1] * (x.rank - 2)))
        if g.draw_bool():
            g.add_same_shape_op(
                g.choose("Mul", "Add"), x, g.add_same_shape_op("Sigmoid", pooled).name
            )
        return
    attributes, sizes = choose_window(g, x, dilates=g.opset >= (10 if op_type == "MaxPool" else 19))
    if op_type == "AveragePool":
        attributes["count_include_pad"] = g.choose(0, 1)
    g.register_value(g.op(op_type, x.name, **attributes), (*x.shape[:2], *sizes))


def add_reduction(g: Scope, x: Value) -> None:
    axis, keepdims = g.choose_axis(x), g.choose(0, 1)
    op_type = g.choose(
        "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"
    )
    axes = {"axes": [g.randomize_axis_sign(axis, x.rank)]}
    y = g.add_op_with_lists(
        op_type, x.name, 13 if op_type == "ReduceSum" else 18, axes, keepdims=keepdims
    )
    g.register_value(
        y, x.replace_dimension(axis, 1) if keepdims else x.shape[:axis] + x.shape[axis + 1 :]
    )


# Data movement and indexing


def add_data_movement(g: Scope, x: Value) -> None:
    axis = g.choose_axis(x)
    form = g.choose("transpose", "transpose", "flatten", "computed", "squeeze", "repeat", "space")
    if form == "transpose":
        order = g.context.random.sample(range(x.rank), x.rank)
        g.register_value(g.op("Transpose", x.name, perm=order), [x.shape[i] for i in order])
    elif form == "flatten":
        shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
        g.register_value(g.op("Flatten", x.name, axis=g.randomize_axis_sign(axis, x.rank)), shape)
    elif form == "computed":
        first = g.op("Gather", g.op("Shape", x.name), g.ints([0]))
        y = g.op("Reshape", x.name, g.op("Concat", first, g.ints([-1]), axis=0))
        g.register_value(y, (x.shape[0], x.size // x.shape[0]))
    elif form == "squeeze" and x.shape[axis] == 1:
        y = g.add_op_with_lists(
            "Squeeze", x.name, 13, {"axes": [g.randomize_axis_sign(axis, x.rank)]}
        )
        g.register_value(y, x.shape[:axis] + x.shape[axis + 1 :])
    elif form == "squeeze":
        y = g.add_op_with_lists(
            "Unsqueeze", x.name, 13, {"axes": [g.randomize_axis_sign(axis, x.rank + 1)]}
        )
        g.register_value(y, (*x.shape[:axis], 1, *x.shape[axis:]))
    elif form == "repeat" and x.shape[axis] == 1 and g.opset >= 8:
        g.register_value(
            g.op("Expand", x.name, g.ints(x.replace_dimension(axis, 3))),
            x.replace_dimension(axis, 3),
        )
    elif form == "repeat":
        repeats = g.ints([1 + (i == axis) for i in range(x.rank)])
        g.register_value(
            g.op("Tile", x.name, repeats), x.replace_dimension(axis, 2 * x.shape[axis])
        )
    else:
        n, c, h, w = (x := g.reshape_to_rank(x, 4)).shape
        if c % 4 == 0:
            g.register_value(g.op("DepthToSpace", x.name, blocksize=2), (n, c // 4, 2 * h, 2 * w))
        elif h % 2 == w % 2 == 0:
            g.register_value(g.op("SpaceToDepth", x.name, blocksize=2), (n, 4 * c, h // 2, w // 2))


def add_concat(g: Scope, x: Value) -> None:
    parts, axis = (
        [x.name, *(g.choose_same_shape_operand(x) for _ in range(g.choose(0, 1, 1, 1, 2)))],
        g.choose_axis(x),
    )
    y = g.op("Concat", *parts, axis=g.randomize_axis_sign(axis, x.rank))
    g.register_value(y, x.replace_dimension(axis, len(parts) * x.shape[axis]))


def add_slicing_op(g: Scope, x: Value) -> None:
    axis = g.choose(*(i for i, size in enumerate(x.shape) if size > 1))
    size, signed_axis = x.shape[axis], g.randomize_axis_sign(axis, x.rank)
    selected_count, form = (
        (size + 1) // 2,
        g.choose("split", "split", "slice", "gather", "elements", "top"),
    )
    if form == "split":
        first = g.add_op_with_lists(
            "Split",
            x.name,
            13,
            {"split": [selected_count, size - selected_count]},
            axis=signed_axis,
        )
        g.nodes[-1].output.append(f"{first}1")
        g.register_value(f"{first}1", x.replace_dimension(axis, size - selected_count))
        y = first
    elif form == "slice":
        bounds = {
            "starts": [size - selected_count],
            "ends": [g.choose(size, 2**31)],
            "axes": [signed_axis],
        }
        y = g.add_op_with_lists("Slice", x.name, 10, bounds)
    elif form == "elements" and g.opset >= 11:
        indices = g.const(
            g.rng.integers(0, size, x.replace_dimension(axis, selected_count)), np.int64
        )
        y = g.op("GatherElements", x.name, indices, axis=signed_axis)
    elif form == "top":
        count: Any = (
            ([g.ints([selected_count])], {}) if g.opset >= 10 else ([], {"k": selected_count})
        )
        y = g.add_multi_output_op("TopK", 2, x.name, *count[0], axis=signed_axis, **count[1])[0]
    else:
        y = g.op(
            "Gather",
            x.name,
            g.const(g.rng.integers(0, size, selected_count), np.int64),
            axis=signed_axis,
        )
    g.register_value(y, x.replace_dimension(axis, selected_count))


def add_pad(g: Scope, x: Value) -> None:
    pads = [
        g.choose(0, 1) if i >= x.rank - 2 and n > 1 else 0 for i, n in [*enumerate(x.shape)] * 2
    ]
    mode, fill = g.choose("constant", "constant", "reflect", "edge"), g.choose(None, 0.0, 1.5, -1.0)
    if g.opset >= 11:
        y = g.op("Pad", x.name, g.ints(pads), *([] if fill is None else [g.const(fill)]), mode=mode)
    else:
        y = g.op("Pad", x.name, pads=pads, mode=mode, value=fill)
    g.register_value(y, [n + pads[i] + pads[i + x.rank] for i, n in enumerate(x.shape)])


def add_resize(g: Scope, x: Value) -> None:
    n, c, h, w = (x := g.reshape_to_rank(x, 4)).shape
    scales, mode = [1.0, 1.0, 2.0, 2.0], g.choose("nearest", "linear")
    if g.opset < 9:
        y = g.op("Upsample", x.name, scales=scales, mode=mode)
    elif g.opset < 11:
        op_type = "Upsample" if g.opset == 9 else "Resize"
        y = g.op(op_type, x.name, g.const(scales, np.float32), mode=mode)
    else:
        region = g.const([], np.float32) if g.opset < 13 else ""
        mode = g.choose(mode, mode, "cubic")
        y = g.op("Resize", x.name, region, g.const(scales, np.float32), mode=mode)
    g.register_value(y, (n, c, 2 * h, 2 * w))
