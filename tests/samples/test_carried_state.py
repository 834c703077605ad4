"""--carry: feeding outputs back as inputs, and the initial value of such inputs."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from sample_files import (
    ITEMS,
    add_checksum,
    calibrate_to_bytes,
    compute_checksum,
    get_checksum,
    run_calibrate,
    wrap_as_samples,
    write_npy,
)
from support.command import (
    RULES,
    calibrate_abs_max,
    run_qcc,
    save_model,
    save_samples,
)
from support.graph_builder import FLOAT, Graph
from support.text_models import draw_uniform


def save_accumulator_model(directory):
    g = Graph()
    total = g.op("Add", g.input("x", (1, 2)), g.input("past.0", (1, 2)), out="present.0")
    g.output(total, (1, 2))
    return save_model(g.build_model(), directory / "sum.onnx")


def create_ones_samples(count):
    return [{"x": np.ones((1, 2), np.float32)} for _ in range(count)]


START = {"past.0": np.full((1, 2), 10, np.float32)}
CARRY_BY_GLOB = ("--carry", "present.*=past.*")


@pytest.mark.parametrize(
    ("starts", "expected_max"),
    [([], 6), ([0], 16), ([0, 4], 14), (range(6), 16)],
    ids=["zeros", "given", "two_sequences", "recorded"],
)
def test_carry_feeds_outputs_back_as_inputs(starts, expected_max, tmp_path):
    samples = create_ones_samples(6)
    for index in starts:
        samples[index] |= START
    calib = save_samples(samples, tmp_path / "calib")
    abs_max = calibrate_abs_max(
        save_accumulator_model(tmp_path), "--calib", calib, "--plain", *CARRY_BY_GLOB
    )
    assert abs_max["present.0"] == pytest.approx(expected_max)


def test_carry_grows_a_cache(tmp_path):
    g = Graph()
    past, x = g.input("past.0", ("length", 2)), g.input("x", (1, 2))
    g.output(g.op("Concat", past, x, axis=0, out="present.0"), ("longer", 2))
    g.output(g.op("Relu", g.op("ReduceSum", "present.0"), out="y"), (1, 1))
    calib = save_samples(create_ones_samples(5), tmp_path / "calib")
    abs_max = calibrate_abs_max(
        save_model(g.build_model(), tmp_path / "cache.onnx"),
        "--calib",
        calib,
        "--plain",
        *CARRY_BY_GLOB,
    )
    assert abs_max["y"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("present.0", "takes OUTPUT=INPUT"),
        ("present.*=past.0", "one `*` on each side"),
        ("state=past.0", "matches none of the outputs: `present.0`"),
        ("present.*=old.*", "maps to `old.0`"),
    ],
)
def test_invalid_carry_pattern_is_rejected(pattern, message, tmp_path):
    calib = save_samples(create_ones_samples(2), tmp_path / "calib")
    flags = ("--calib", calib, "--carry", pattern)
    assert (
        message in run_qcc("-r", RULES, save_accumulator_model(tmp_path), *flags, status=2).stderr
    )


# The initial value


CARRY = ("--carry", "present=past")


def assert_initial_state(model, samples, shape, directory):
    """The statistics must equal those of samples that hold the initial state."""
    explicit = [samples[0] | {"past": np.zeros(shape, np.float32)}, *samples[1:]]
    implicit_path = save_samples(samples, directory / "implicit")
    explicit_path = save_samples(explicit, directory / "explicit")
    assert calibrate_to_bytes(model, implicit_path, *CARRY) == calibrate_to_bytes(
        model, explicit_path, *CARRY
    )


def make_cache_model(directory, past_shape, present_shape, head_size=24, checks_head_size=False):
    """Its statistics change with the shape of `past`, which Concat ignores if it is empty."""
    graph = Graph()
    x = graph.op("Relu", graph.input("x", ("batch", "tokens", 2 * head_size)))
    heads = graph.op(
        "Transpose", graph.op("Reshape", x, graph.ints([0, 0, 2, -1])), perm=[0, 2, 1, 3]
    )
    past = graph.input("past", past_shape)
    sizes = graph.op("Cast", graph.op("Shape", past), to=FLOAT)
    graph.output(graph.op("Relu", graph.op("CumSum", sizes, graph.ints(0))), (4,))
    if checks_head_size:
        past = graph.op("MatMul", past, graph.matrix(head_size, head_size))
    graph.op("Concat", past, heads, axis=2, out="present")
    graph.output("present", present_shape)
    add_checksum(graph, "present")
    return save_model(graph.build_model(), directory / "model.onnx")


@pytest.mark.parametrize(
    ("past_shape", "present_shape", "batch_size", "head_size"),
    [
        (("batch", 2, "past", "head"), ("batch", 2, "total", "head"), 3, 24),
        (("batch", 2, "past", "head"), ("batch", 2, "total", "renamed"), 3, 5),
        (("batch", 2, "past", "head"), ("batch", 2, "total", 300), 3, 300),
        (("batch", 2, "tokens", 24), ("batch", 2, "tokens", 24), 3, 24),
        ((None, 2, None, None), (None, 2, None, None), 3, 24),
        (("batch", "heads", "past", "head"), ("batch", "heads", "total", "head"), 3, 24),
        ((1, 2, "past", 24), (1, 2, "total", 24), 1, 24),
    ],
    ids=["symbolic", "renamed", "from_output", "reused_symbol", "unnamed", "heads", "no_batch"],
)
def test_only_the_length_of_a_cache_starts_empty(
    past_shape, present_shape, batch_size, head_size, tmp_path
):
    model = make_cache_model(tmp_path, past_shape, present_shape, head_size)
    samples = wrap_as_samples(
        draw_uniform(batch_size, count, 2 * head_size, seed=count) for count in (4, 1, 2)
    )
    assert_initial_state(model, samples, (batch_size, 2, 0, head_size), tmp_path)


def test_group_query_attention_with_a_symbolic_head_size(tmp_path):
    """onnxruntime-genai's model builder declares its caches like this."""
    graph = Graph()
    packed = graph.op("Relu", graph.input("x", ("batch", "tokens", 3 * 2 * 16)))
    past = graph.input("past", ("batch", 2, "past_length", "cache_dim"))
    lengths = (
        graph.input("last", (1,), TensorProto.INT32),
        graph.input("total", (), TensorProto.INT32),
    )
    inputs, outputs = [packed, "", "", past, past, *lengths], ["mixed", "present", "values"]
    attributes = {"domain": "com.microsoft", "num_heads": 2, "kv_num_heads": 2}
    graph.nodes.append(helper.make_node("GroupQueryAttention", inputs, outputs, **attributes))
    graph.output("present", ("batch", 2, "total_length", "cache_dim"))
    add_checksum(graph, "mixed")
    model = save_model(graph.build_model(domain="com.microsoft"), tmp_path / "model.onnx")
    samples = [
        {"x": draw_uniform(1, count, 96, seed=total), "last": [total - 1], "total": total}
        for count, total in [(3, 3), (1, 4)]
    ]
    assert_initial_state(model, samples, (1, 2, 0, 16), tmp_path)


@pytest.mark.parametrize("width", ["width", "hidden", None])
def test_recurrent_state_of_dynamic_width_starts_as_zeros(width, tmp_path):
    graph = Graph()
    graph.op("Add", graph.input("past", (1, width)), graph.input("x", (1, "width")), out="present")
    graph.output("present", (1, width))
    add_checksum(graph, "present")
    model = save_model(graph.build_model(), tmp_path / "model.onnx")
    assert_initial_state(model, wrap_as_samples([draw_uniform(1, 1500)] * 2), (1, 1500), tmp_path)


def test_carried_sequence_starts_empty(tmp_path):
    graph = Graph()
    graph.inputs.append(helper.make_tensor_sequence_value_info("past", FLOAT, None))
    graph.outputs.append(helper.make_tensor_sequence_value_info("present", FLOAT, None))
    graph.op("SequenceInsert", "past", graph.input("x", ("rows", 2)), out="present")
    add_checksum(graph, graph.op("ConcatFromSequence", "present", axis=0))
    model = save_model(graph.build_model(), tmp_path / "model.onnx")
    path = save_samples(wrap_as_samples(ITEMS), tmp_path / "samples")
    assert get_checksum(model, path, *CARRY) == compute_checksum(*ITEMS)


SYMBOLIC_CACHE = ("batch", 2, "past", "head"), ("batch", 2, "total", "head")


def test_head_size_that_the_model_checks_is_searched_for(tmp_path):
    model = make_cache_model(tmp_path, *SYMBOLIC_CACHE, head_size=5, checks_head_size=True)
    assert_initial_state(
        model, wrap_as_samples([draw_uniform(1, 4, 10)] * 2), (1, 2, 0, 5), tmp_path
    )


def test_head_size_beyond_the_search_limit_is_rejected(tmp_path):
    model = make_cache_model(tmp_path, *SYMBOLIC_CACHE, head_size=300, checks_head_size=True)
    message = run_calibrate(
        model, write_npy(tmp_path, draw_uniform(1, 4, 600)), *CARRY, status=1
    ).stderr
    assert "no initial shape for `past`" in message and "np.zeros(shape)" in message


def test_unusable_file_is_an_error_with_carry(tmp_path):
    model = make_cache_model(tmp_path, ("batch", 2, "past", 24), ("batch", 2, "total", 24))
    path = save_samples(
        wrap_as_samples([draw_uniform(1, 4, 48), draw_uniform(1, 4, 47)]), tmp_path / "samples"
    )
    assert "0001.npz" in run_calibrate(model, path, *CARRY, status=1).stderr
