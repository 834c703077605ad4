"""Steps that add activation functions and other elementwise operators."""

import onnx

from support.random_graphs.scope import Scope, Value


def add_clip(g: Scope, x: str, low: float | None, high: float | None) -> str:
    if g.opset >= 11:
        return g.op("Clip", x, *("" if end is None else g.const(end) for end in (low, high)))
    min_value, max_value = (None if end is None else float(end) for end in (low, high))
    return g.op("Clip", x, min=min_value, max=max_value)


def add_relu_or_clip(g: Scope, x: Value) -> None:
    if g.draw_bool(0.6):
        g.add_same_shape_op("Relu", x)
    else:
        bounds = g.choose((0, 6), (-1, 1), (0.25, 2), (-2, -0.25), (None, 0.5), (-0.5, None))
        g.register_value(add_clip(g, x.name, *bounds), x.shape)


UNARY_OP_OPSETS = {
    "Sigmoid": 7,
    "Tanh": 7,
    "LeakyRelu": 7,
    "HardSigmoid": 7,
    "Elu": 7,
    "Selu": 7,
    "Neg": 7,
    "Abs": 7,
    "Softplus": 7,
    "Softsign": 7,
    "Sin": 7,
    "Identity": 7,
    "Dropout": 7,
    "Erf": 9,
    "HardSwish": 14,
    "Trilu": 14,
    "Mish": 18,
    "Gelu": 20,
}


def add_unary_op(g: Scope, x: Value) -> None:
    op_type = g.choose(*(name for name, since in UNARY_OP_OPSETS.items() if since <= g.opset))
    op_type = g.choose(op_type, op_type, "Sigmoid", "LeakyRelu")
    g.add_same_shape_op(
        op_type, x, **({"alpha": 0.3} if op_type == "LeakyRelu" and g.draw_bool() else {})
    )


def add_decomposed_activation(g: Scope, x: Value) -> None:
    form = g.choose("swish", "hard_swish", "hard_sigmoid", "gelu", "root", "cast", "prelu")
    if form == "swish":
        g.add_same_shape_op("Mul", x, g.add_same_shape_op("Sigmoid", x).name)
    elif form.startswith("hard"):
        gate = g.register_value(
            add_clip(g, g.add_same_shape_op("Add", x, g.const(3)).name, 0, 6), x.shape
        )
        g.add_same_shape_op(
            "Div",
            g.add_same_shape_op("Mul", x, gate.name) if form == "hard_swish" else gate,
            g.const(6),
        )
    elif form == "gelu" and g.opset >= 9:
        gate = g.add_same_shape_op(
            "Add",
            g.add_same_shape_op("Erf", g.add_same_shape_op("Div", x, g.const(2**0.5))),
            g.const(1),
        )
        g.add_same_shape_op("Mul", g.add_same_shape_op("Mul", x, gate.name), g.const(0.5))
    elif form == "root":
        square = g.add_same_shape_op("Add", g.add_same_shape_op("Mul", x, x.name), g.const(1))
        g.add_same_shape_op(
            g.choose("Sqrt", "Log", "Reciprocal"),
            g.add_same_shape_op("Max", square, g.add_positive_constant(*x.shape)),
        )
    elif form == "cast":
        wide = g.op("Cast", x.name, to=g.choose(onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE))
        g.register_value(g.op("Cast", wide, to=g.context.element_type), x.shape)
    else:
        g.add_same_shape_op("PRelu", x, g.add_weight(*g.choose_broadcast_shape(x)))


def add_binary_op(g: Scope, x: Value) -> None:
    op_type = g.choose(*["Add"] * 4, "Mul", "Mul", "Sub", "Div", "Max", "Min", "Sum", "Mean")
    if op_type == "Div":
        g.add_same_shape_op(
            "Div",
            x,
            g.const(1)
            if g.draw_bool(0.2)
            else g.add_positive_constant(*g.choose_broadcast_shape(x)),
        )
        return
    broadcasts = op_type in ("Add", "Sub", "Mul") and g.draw_bool(0.4)
    operands = [
        x.name,
        g.add_weight(*g.choose_broadcast_shape(x), std=0.8)
        if broadcasts
        else g.choose_same_shape_operand(x),
    ]
    g.register_value(g.op(op_type, *operands[:: g.choose(1, -1)]), x.shape)


def add_where(g: Scope, x: Value) -> None:
    if g.opset >= 9:
        mask = g.choose("flag", g.const(g.rng.random(g.choose(x.shape, x.shape[-1:])) < 0.5, bool))
        branches = [
            x.name,
            g.choose_same_shape_operand(x) if g.draw_bool() else g.const(g.choose(0, 1, -2)),
        ]
        g.register_value(g.op("Where", mask, *branches[:: g.choose(1, -1)]), x.shape)
