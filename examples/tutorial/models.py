"""Writes the tutorial's models, and samples for each, to the current directory."""

import numpy as np
import onnx
import onnx.parser

Shape = tuple[int, ...]
MODELS: dict[str, tuple[str, Shape, dict[str, Shape]]] = {
    "dense": (
        """<ir_version: 8, opset_import: ["": 17, "acme": 1]>
        dense (float[1, 64] x) => (float[1, 64] y) {
            hidden = acme.Dense <gain = 0.5> (x, even)
            y = acme.Dense <gain = 2.0> (hidden, spiky)
        }""",
        (1, 64),
        {"even": (64, 64), "spiky": (64, 64)},
    ),
    "convs": (
        """<ir_version: 8, opset_import: ["": 17]>
        convs (float[1, 64, 16, 16] x) => (float[1, 64, 10, 10] y) {
            first = Conv(x, w1)
            middle = Conv(first, w2)
            negated = Neg(middle)
            y = Conv(negated, w3)
        }""",
        (1, 64, 16, 16),
        {"w1": (64, 64, 3, 3), "w2": (64, 64, 3, 3), "w3": (64, 64, 3, 3)},
    ),
}

rng = np.random.default_rng(0)
for name, (text, input_shape, weights) in MODELS.items():
    model = onnx.parser.parse_model(text)
    for label, shape in weights.items():
        weight = rng.uniform(-0.2, 0.2, shape).astype(np.float32)
        if label == "spiky":
            weight[0, 0] = 50
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, label))
    onnx.save(model, f"{name}.onnx")
    np.savez(f"{name}.npz", x=rng.uniform(-1, 1, (32, *input_shape)).astype(np.float32))
