"""Models that ONNX Runtime runs: sparse tensors, wrong declarations and long shape operands."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.command import quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import Array, Graph, Sample, create_gaussian_feed, draw_samples
from support.inference import compute_min_sqnr, measure_accuracy, run_model
from support.text_models import Case, create_samples, draw_uniform

WIDTH = 64
ROWS = (8, WIDTH)
IMAGE = (1, 16, 4, 4)

MODES = {
    "dynamic": "--eval samples",
    "qdq": "--calib samples -D force",
    "qoperator": "--mode qoperator --calib samples -D force",
    "weights": "--bits 8 --calib samples",
    "fp16": "--mode fp16 --eval samples",
    "external": "--external-data",
}
each_mode = pytest.mark.parametrize("mode", MODES)


def convert_model(
    model: onnx.ModelProto, samples: list[Sample], mode: str, directory: Path
) -> tuple[Path, str]:
    """Returns the result and the messages. The result must load, and agree with `model`."""
    save_model(model, directory / "model.onnx")
    save_samples(samples, directory / "samples")
    process = run_qcc("model.onnx", "-o", "result.onnx", *MODES[mode].split(), cwd=directory)
    assert measure_accuracy(directory / "model.onnx", directory / "result.onnx", samples) > 18
    return directory / "result.onnx", process.stderr


# Sparse tensors


def add_sparse(g: Graph, sparse: list[onnx.SparseTensorProto], dense: Array) -> str:
    name, indices = f"sparse_{len(sparse)}", np.flatnonzero(dense)[::2]
    values = numpy_helper.from_array(dense.ravel()[indices], name)
    sparse.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dense.shape))
    return name


@each_mode
@pytest.mark.parametrize("form", ["initializer", "constant", "input"])
def test_sparse_operands(tmp_path: Path, form: str, mode: str) -> None:
    g = Graph()
    sparse: list[onnx.SparseTensorProto] = []

    def add_random(*shape: int, offset: float = 0) -> str:
        return add_sparse(g, sparse, g.random(*shape) + np.float32(offset))

    x = g.op("Conv", g.input("x", IMAGE), add_random(16, 16, 1, 1), g.const(g.random(16)))
    x = g.op("Conv", g.op("Relu", x), g.const(g.random(16, 16, 1, 1)), add_random(16))
    x = g.op("BatchNormalization", x, add_random(16, offset=1), *[g.const(np.ones(16))] * 3)
    x = g.op("MatMul", g.op("Reshape", x, g.ints([4, WIDTH])), add_random(WIDTH, WIDTH))
    x = g.op("Gemm", x, g.matrix(WIDTH, WIDTH), add_random(WIDTH))
    x = g.op("MatMul", x, g.op("Transpose", g.op("Identity", add_random(WIDTH, WIDTH))))
    x = g.op("Add", g.op("MatMul", x, g.matrix(WIDTH, WIDTH)), add_random(WIDTH))
    x = g.op("Mul", x, add_random(1, offset=1))
    rows = g.op("Gather", add_random(128, WIDTH), g.ints([3, 5]))
    x = g.op("Concat", x, rows, add_random(2, WIDTH), axis=0)
    g.output(g.op("MatMul", x, g.matrix(WIDTH, WIDTH), out="y"), ROWS)
    for tensor in sparse:
        if form == "constant":
            g.nodes.insert(
                0, helper.make_node("Constant", [], [tensor.values.name], sparse_value=tensor)
            )
        elif form == "input":
            g.input(tensor.values.name, tensor.dims)
    model = g.build_model()
    model.graph.sparse_initializer.extend(sparse if form != "constant" else [])
    result, _ = convert_model(model, draw_samples(create_gaussian_feed(IMAGE), 8), mode, tmp_path)
    assert list(onnx.load(result).graph.sparse_initializer) == list(model.graph.sparse_initializer)


# Wrong declarations


def build_layers(g: Graph, x: str, output_shape: tuple[int | str, ...]) -> None:
    """Two layers on a rank-3 input, with a tensor named 'hidden' between them."""
    hidden = g.op("Relu", g.linear(x, WIDTH, WIDTH), out=f"{g.prefix}hidden")
    product = g.op("MatMul", hidden, g.matrix(WIDTH, WIDTH), out=f"{g.prefix}product")
    g.output(g.op("Add", product, g.const(g.random(WIDTH)), out=f"{g.prefix}y"), output_shape)


def declare_values(graph: onnx.GraphProto, shape: tuple[int, ...], *names: str) -> None:
    graph.value_info.extend(
        helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in names
    )


@each_mode
@pytest.mark.parametrize("declared", [ROWS, (2, 1, *ROWS), (3, 5, 7)], ids=["low", "high", "dims"])
@pytest.mark.parametrize("in_subgraph", [False, True])
def test_wrong_declared_shapes(
    tmp_path: Path, in_subgraph: bool, declared: tuple[int, ...], mode: str
) -> None:
    g, shape = Graph(), (2, *ROWS)
    x = g.input("x", shape)
    if in_subgraph:
        branches = {}
        for prefix in "then_", "else_":
            body = Graph(prefix)
            build_layers(body, x, declared)
            branch = branches[f"{prefix}branch"] = body.build_graph()
            declare_values(branch, declared, f"{prefix}hidden", f"{prefix}product", "removed")
        g.output(g.op("If", g.const(True, bool), out="y", **branches), declared)
    else:
        build_layers(g, x, declared)
    model = g.build_model()
    declare_values(model.graph, declared, "hidden", "product", "removed")
    result, messages = convert_model(
        model, draw_samples(create_gaussian_feed(shape), 8), mode, tmp_path
    )
    if len(declared) != len(shape):
        assert messages.count(f"is declared as f32 of rank {len(declared)}, but is f32 of") == 1
        onnx.checker.check_model(result, full_check=True)


@pytest.mark.parametrize(
    ("batch", "declared"), [(2, (2, 8, 1)), ("batch", (1, *ROWS))], ids=["wrong", "stale"]
)
def test_upgrade_ignores_declared_sizes(
    tmp_path: Path, batch: int | str, declared: tuple[int, ...]
) -> None:
    g = Graph()
    hidden = g.op("Relu", g.input("x", (batch, *ROWS)), out="hidden")
    probabilities = g.op("Softmax", hidden, axis=1)
    g.output(g.op("MatMul", probabilities, g.matrix(WIDTH, WIDTH), out="y"), (batch, *ROWS))
    model = g.build_model(opset=11)
    declare_values(model.graph, declared, "hidden")
    original, result = save_model(model, tmp_path / "model.onnx"), tmp_path / "result.onnx"
    run_qcc(original, "-o", result, "-D", "min_opset=13")
    assert (
        measure_accuracy(original, result, draw_samples(create_gaussian_feed((2, *ROWS)), 2)) > 30
    )


def test_operand_of_unknown_type_is_not_mixed_with_f16(tmp_path: Path) -> None:
    g = Graph()
    hidden = g.op("MatMul", g.input("x", ROWS), g.matrix(WIDTH, WIDTH))
    untyped = g.op("Binarizer", g.const(g.random(WIDTH)), domain="ai.onnx.ml")
    ones = g.const(np.ones(WIDTH))
    hidden = g.op("BatchNormalization", hidden, untyped, ones, ones, ones)
    g.output(g.op("MatMul", hidden, g.matrix(WIDTH, WIDTH), out="y"), ROWS)
    convert_model(
        g.build_model(domain="ai.onnx.ml"),
        draw_samples(create_gaussian_feed(ROWS), 2),
        "fp16",
        tmp_path,
    )


@each_mode
def test_wrong_declared_element_type(tmp_path: Path, mode: str) -> None:
    """ONNX Runtime rejects the model, so the baseline omits the value_info entries."""
    g, shape = Graph(), (2, *ROWS)
    build_layers(g, g.input("x", shape), shape)
    model, samples = g.build_model(), draw_samples(create_gaussian_feed(shape), 8)
    expected = run_model(model.SerializeToString(), samples)
    for name, element in ("hidden", TensorProto.FLOAT16), ("product", TensorProto.INT64):
        model.graph.value_info.append(helper.make_tensor_value_info(name, element, shape))
    save_model(model, tmp_path / "model.onnx")
    save_samples(samples, tmp_path / "samples")
    process = run_qcc("model.onnx", "-o", "result.onnx", *MODES[mode].split(), cwd=tmp_path)
    assert "'hidden' is declared as f16 of rank 3, but is f32 of rank 3" in process.stderr
    assert compute_min_sqnr(expected, run_model(tmp_path / "result.onnx", samples)) > 18


@each_mode
def test_wrong_declared_rank_of_a_loop_state(tmp_path: Path, mode: str) -> None:
    g, body, shape = Graph(), Graph("body_"), (2, *ROWS)
    body.input("iteration", (), TensorProto.INT64)
    body.output(body.op("Identity", body.input("go", (), TensorProto.BOOL)), (), TensorProto.BOOL)
    body.output(body.op("MatMul", body.input("state", ROWS), body.matrix(WIDTH, WIDTH)), ROWS)
    loop_inputs = g.ints(2), g.const(True, bool), g.input("x", shape)
    g.output(g.op("Loop", *loop_inputs, body=body.build_graph(), out="y"), shape)
    convert_model(g.build_model(), draw_samples(create_gaussian_feed(shape), 8), mode, tmp_path)


def test_stale_length_of_a_shape_vector_does_not_decide_a_rank(tmp_path: Path) -> None:
    g = Graph()
    x = g.input("x", ("rows", WIDTH))
    sizes = g.op("Concat", g.ints([1]), g.op("Shape", x), axis=0, out="sizes")
    build_layers(g, g.op("Reshape", x, sizes), (1, "rows", WIDTH))
    model = g.build_model()
    model.graph.value_info.append(helper.make_tensor_value_info("sizes", TensorProto.INT64, [2]))
    _, messages = convert_model(
        model, draw_samples(create_gaussian_feed(ROWS), 8), "weights", tmp_path
    )
    assert "is declared as" not in messages


# Long shape operands


@each_mode
@pytest.mark.parametrize("op_type", ["Split", "SplitToSequence"])
def test_long_shape_operand(tmp_path: Path, op_type: str, mode: str) -> None:
    part_count = 256
    g = Graph()
    hidden = g.op("MatMul", g.input("x", ROWS), g.matrix(WIDTH, part_count))
    if op_type == "Split":
        parts = [f"part_{index}" for index in range(part_count)]
        g.nodes.append(helper.make_node("Split", [hidden, g.ints([1] * part_count)], parts, axis=1))
        g.op("Concat", *parts, axis=0, out="y")
    else:
        sizes = g.op("Constant", value=numpy_helper.from_array(np.ones(part_count, np.int32)))
        g.op("ConcatFromSequence", g.op(op_type, hidden, sizes, axis=1), axis=0, out="y")
    g.output("y", (ROWS[0] * part_count, 1))
    result, _ = convert_model(
        g.build_model(), draw_samples(create_gaussian_feed(ROWS), 8), mode, tmp_path
    )
    onnx.checker.check_model(result, full_check=True)


# Unused weights


@pytest.mark.parametrize("mode", ["dynamic", "qdq"])
def test_model_with_a_large_unused_weight_is_evaluated(mode, tmp_path):
    case = Case(
        "y = MatMul(x, w)",
        create_samples(4, 64),
        w=draw_uniform(64, 64),
        spare=draw_uniform(64, 65),
    )
    model, calib = case.write(tmp_path)
    result = quantize_model(
        model, "--mode", mode, "--eval", calib, *["--calib", calib] * (mode == "qdq")
    )
    assert measure_accuracy(model, result, case.samples) > 30
