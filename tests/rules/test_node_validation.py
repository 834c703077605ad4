"""The layer declarations reject invalid new nodes, and keep dynamic sizes symbolic."""

import pytest

from support.command import RULES, run_qcc, save_model
from support.graph_builder import Graph


def run_rewrite(tmp_path, expression, status):
    """Replaces a node whose input `x` is f32[n, 4, 8, 8] with the sum of `expression`."""
    g = Graph()
    g.output(g.op("Det", g.input("x", ("n", 4, 8, 8))), ("n", 4))
    rules = tmp_path / "rule.qrule"
    rules.write_text(f"""
        prepare build_layer {{
          match   y = Det(x)
          rewrite y = Add(ReduceMax(x) {{ axes: [2, 3], keepdims: 0 }},
                          ReduceMax({expression}) {{ keepdims: 0 }})
        }}""")
    model = save_model(g.build_model(), tmp_path / "model.onnx")
    return run_qcc("transform", "-r", RULES, "-r", rules, model, "--dry-run", status=status)


@pytest.mark.parametrize(
    ("template", "valid", "invalid", "reason"),
    [
        ("MatMul(x, random(?, 2))", "8", "4", "the rows of `b`"),
        ("MatMul(x, random(?, 8, 2))", "4", "3", "do not broadcast"),
        ("Gemm(?, random(256, 2))", "Flatten(x)", "x", "must be matrices"),
        ("Gemm(Flatten(x), random(2, 256)) { transB: ? }", "1", "0", "equal inner sizes"),
        ("Gemm(Flatten(x), random(256, 2), random(?))", "2", "3", "`c` must broadcast"),
        ("Conv(x, random(6, 2, 3, 3)) { group: ? }", "2", "1", "input channels"),
        ("Conv(x, random(6, 4, 3, 3), random(?))", "6", "4", "each output channel"),
        ("Conv(x, random(6, 4, 3, 3)) { kernel_shape: [3, ?] }", "3", "1", "`kernel_shape`"),
        ("ConvTranspose(x, random(?, 6, 3, 3))", "4", "6", "input channels"),
        ("MaxPool(x) { ?: [2, 2] }", "kernel_shape", "strides", "needs the attribute"),
        ("AveragePool(x) { kernel_shape: ? }", "[2, 2]", "[2]", "each spatial axis"),
        ("InstanceNormalization(x, random(4), random(?))", "4", "8", "each channel"),
        ("LayerNormalization(x, random(?))", "8", "4", "must broadcast"),
        ("Softmax(x) { axis: ? }", "3", "4", "out of range"),
        ("Resize(x, none, ?)", "fill([4], 1)", "none", "`scales` or `sizes`"),
        ("ms.FusedMatMul(x, random(2, 8)) { transB: ? }", "1", "0", "the rows of `b`"),
    ],
)
def test_invalid_layer_is_an_error(tmp_path, template, valid, invalid, reason):
    run_rewrite(tmp_path, template.replace("?", valid), status=0)
    assert reason in run_rewrite(tmp_path, template.replace("?", invalid), status=1).stderr


SYMBOLIC_EXAMPLE = """
example "sizes stay symbolic" for transform {
  input  x: f32[n, 4, h, 8]
  graph  halved = Conv(x, random(6, 4, 3, 3)) { pads: [1, 1, 1, 1], strides: [2, 2] }
  graph  resized = Resize(halved, none, [1.0, 1.0, 2.0, 2.0])
  graph  pooled = MaxPool(x) { kernel_shape: [3, 3], pads: [1, 1, 1, 1], strides: [2, 2] }
  graph  upsampled = ConvTranspose(x, random(4, 2, 2, 2)) { strides: [2, 2] }
  graph  flat = Reshape(x, Unsqueeze(ReduceProd(Shape(x)) { keepdims: 0 }, [0]))
  expect shape(resized) == [shape(x)[0], 6, 2 * quotient(shape(x)[2] + 1, 2), 8]
  expect shape(pooled)[2] == shape(halved)[2], shape(upsampled)[2] == 2 * shape(x)[2]
  expect shape(flat) == [size(x)]
}
"""


def test_dynamic_sizes_are_symbolic_expressions(tmp_path):
    rules = tmp_path / "example.qrule"
    rules.write_text(f'use "{RULES}"\n{SYMBOLIC_EXAMPLE}')
    run_qcc("test", rules)
