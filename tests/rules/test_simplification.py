"""Simplifications keep a model valid for empty inputs, and do not store a weight twice."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.transforming import assert_same_outputs, save_text_model, transform_model

CONSTANTS = {
    "zero": np.array([0]),
    "one": np.array([1]),
    "two": np.array([2]),
    "minus_one": np.array([-1]),
    "end": np.array([60]),
    "half": np.array(0.5, np.float32),
    "row": np.linspace(1, 2, 64, dtype=np.float32),
    "column": np.linspace(1, 2, 64, dtype=np.float32).reshape(64, 1),
    "matrix": np.linspace(-1, 1, 4096, dtype=np.float32).reshape(64, 64),
    "f16_matrix": np.linspace(-1, 1, 4096, dtype=np.float16).reshape(64, 64),
    "filters": np.linspace(-1, 1, 4096, dtype=np.float32).reshape(64, 64, 1),
}


def save_model_with_constants(directory: Path, graph: str, opset: int = 17) -> Path:
    """Adds an initializer for each item of `CONSTANTS` that `graph` reads."""
    path = save_text_model(directory, graph, opset)
    model = onnx.load(path)
    for name, array in CONSTANTS.items():
        if any(name in node.input for node in model.graph.node):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize(
    ("output_shape", "nodes"),
    [
        ("?, ?", "area = Mul(m, k) sizes = Concat<axis=0>(minus_one, area) y = Reshape(x, sizes)"),
        (
            "?, ?, ?, ?",
            "u = Unsqueeze(x, zero) sizes = Concat<axis=0>(one, n, k, m) y = Reshape(u, sizes)",
        ),
    ],
)
def test_reshape_accepts_an_empty_input(
    tmp_path: Path, output_shape: str, nodes: str, opset: int
) -> None:
    graph = f"""g (float[N, M, K] x) => (float[{output_shape}] y) {{
        s = Shape(x) n = Gather(s, zero) m = Gather(s, one) k = Gather(s, two) {nodes}
    }}"""
    model = save_model_with_constants(tmp_path, graph, opset)
    empty_input = {"x": np.zeros((0, 2, 3), np.float32)}
    assert_same_outputs(model, transform_model(model), [{}, empty_input])


@pytest.mark.parametrize(
    "nodes",
    [
        "w = CastLike(f16_matrix, x) y = MatMul(x, w)",
        "a = MatMul(x, matrix) u = Unsqueeze(matrix, zero) v = Transpose<perm=[1, 0, 2]>(u)"
        " y = Add(a, v)",
        "a = MatMul(x, matrix) u = Slice(matrix, zero, end, one) v = Slice(u, one, end, one)"
        " y = MatMul(a, v)",
        "s = Shape(x) a = Expand(row, s) b = Expand(column, s) c = Add(a, b) y = Mul(x, c)",
        "a = Conv(x, filters) b = BatchNormalization(a, row, row, row, row) y = Conv(b, filters)",
        "a = Conv(x, filters) b = Mul(a, half) y = Conv(b, filters)",
        "a = Squeeze(x, zero) b = Gemm<alpha=0.5>(a, matrix) c = Gemm(b, matrix) y = Add(x, c)",
    ],
)
def test_rewrite_does_not_enlarge_the_file(tmp_path: Path, nodes: str) -> None:
    graph = f"g (float[1, 64, 64] x) => (float[?, ?, ?] y) {{ {nodes} }}"
    model = save_model_with_constants(tmp_path, graph)
    result = transform_model(model)
    assert result.stat().st_size < model.stat().st_size + 100  # allows for longer names
    assert_same_outputs(model, result)
