"""The rules of rules/canonicalize/subgraphs.qrule, and shape inference through subgraphs."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import run_qcc
from support.inspection import count_operators
from support.transforming import assert_same_outputs, save_text_model, transform_model

BOTH_FLAG_VALUES = [{"flag": np.array(value)} for value in (True, False)]
TRIP_COUNTS = [{"count": np.array(value, np.int64)} for value in (0, 1, 3)]

UNUSED_BRANCH = "unused () => (float[2] u1, float[2] u2) { u1 = Abs(x) u2 = Abs(x) }"
TAKEN_BRANCHES = {
    "computed": "(float[2] a, float[2] b) { a = Sin(x) b = Cos(a) }",
    "outer value": "(float[2] a, float[2] b) { a = Identity(outer) b = Identity(x) }",
    "initializer": "(float[2] a, float[2] w) <float[2] w = {1, 2}> { a = Mul(x, w) }",
    "clashing names": """(float[2] a, float[2] b) <float[2] later_weight = {3, 4}> {
        later = Mul(x, later_weight) a = Sin(later) b = Cos(later) }""",
    "nested subgraph": """(float[2] a, float[2] b) <float[2] w = {5, 6}> {
        a = Sin(outer)
        b = If(flag) <then_branch = t () => (float[2] later) { later = Mul(a, w) },
                      else_branch = e () => (float[2] c) { c = Add(a, x) }> }""",
    "nested constant If": """(float[2] a, float[2] b) {
        a = Sin(outer)
        b = If(condition) <then_branch = t () => (float[2] later) { later = Cos(a) },
                           else_branch = e () => (float[2] later) { later = Neg(a) }> }""",
}
# Another subgraph that uses the same names as the taken branch.
SIBLING = """
    z = If(flag) <then_branch = t () => (float[2] later) <float[2] later_weight = {7, 8}> {
                      a = Add(first, later_weight) later = Mul(a, second) },
                  else_branch = e () => (float[2] b) { b = Sub(first, second) }>"""


@pytest.mark.parametrize("name", TAKEN_BRANCHES)
@pytest.mark.parametrize(("condition", "results_are_outputs"), [(1, True), (0, False)])
def test_constant_if_is_inlined(
    tmp_path: Path, name: str, condition: int, results_are_outputs: bool
) -> None:
    taken = f"taken () => {TAKEN_BRANCHES[name]}"
    then_branch, else_branch = (taken, UNUSED_BRANCH) if condition else (UNUSED_BRANCH, taken)
    outputs = "float[2] first, float[2] second, " if results_are_outputs else ""
    model = save_text_model(
        tmp_path,
        f"""g (float[2] x, bool flag) => ({outputs}float[2] z) <bool condition = {{{condition}}}> {{
            outer = Exp(x)
            first, second = If(condition) <then_branch = {then_branch}, else_branch = {else_branch}>
            {SIBLING}
        }}""",
    )
    result = transform_model(model)
    counts = count_operators(result)
    assert (counts["If"], counts["Abs"]) == (1 + (name == "nested subgraph"), 0)
    assert_same_outputs(model, result, BOTH_FLAG_VALUES)


@pytest.mark.parametrize(
    ("branch", "equivalent_nodes"),
    [
        ("(float[2] outer, float[2] x) {}", "y = Exp(x) z = Identity(x)"),
        ("(float[2] a, float[2] a) { a = Sin(x) }", "y = Sin(x) z = Sin(x)"),
        (
            "(float[2] w, float[2] w) <float[2] w = {1, 2}> {}",
            "y = Constant <value_floats = [1.0, 2.0]> () z = Identity(y)",
        ),
    ],
    ids=["outer values", "one value twice", "one initializer twice"],
)
def test_branch_without_a_node_for_each_result_is_inlined(
    tmp_path: Path, branch: str, equivalent_nodes: str
) -> None:
    """ONNX Runtime rejects or miscomputes these, so the baseline is an equivalent model."""
    header = "g (float[2] x) => (float[2] y, float[2] z) <bool condition = {1}>"
    (tmp_path / "expected").mkdir()
    expected = save_text_model(tmp_path / "expected", f"{header} {{ {equivalent_nodes} }}")
    model = save_text_model(
        tmp_path,
        f"""{header} {{
            outer = Exp(x)
            y, z = If(condition) <then_branch = t () => {branch}, else_branch = {UNUSED_BRANCH}>
        }}""",
    )
    result = transform_model(model)
    assert count_operators(result)["If"] == 0
    assert_same_outputs(expected, result)


def test_if_on_a_fixed_size_is_inlined_inside_a_loop(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path,
        """g (float[2] x, int64 count) => (float[2] y) <int64[1] two = {2}> {
            y = Loop(count, "", x) <body = b (int64 i, bool go, float[N] state)
                => (bool go_on, float[N] next) {
                go_on = Identity(go)
                size = Shape(state)
                is_pair = Equal(size, two)
                next = If(is_pair) <
                    then_branch = t () => (float[N] a) <float[2] w = {2, 3}> { a = Mul(state, w) },
                    else_branch = e () => (float[N] c) { c = Neg(state) }>
            }>
        }""",
    )
    result = transform_model(model)
    assert count_operators(result)["If"] == 0
    assert_same_outputs(model, result, TRIP_COUNTS)


@pytest.mark.parametrize("returned", ["w_in", "w_copy"])
def test_invariant_state_is_hoisted(tmp_path: Path, returned: str) -> None:
    model = save_text_model(
        tmp_path,
        f"""g (float[2] x, int64 count) => (float[2] w_final, float[2] y, float[?, 2] history)
            <float[2] w = {{2, 3}}> {{
            w_final, y, history = Loop(count, "", w, x) <
                body = b (int64 i, bool go, float[2] w_in, float[2] state)
                    => (bool go_on, float[2] {returned}, float[2] next, float[2] step) {{
                    go_on = Identity(go)
                    w_copy = Identity(w_in)
                    next = Mul(state, w_in)
                    step = Add(next, w_copy)
                }}>
        }}""",
    )
    result = transform_model(model)
    (loop,) = (node for node in onnx.load(result).graph.node if node.op_type == "Loop")
    assert loop.input[2:] == ["x"]
    assert_same_outputs(model, result, TRIP_COUNTS)


def test_hoisted_state_may_be_returned_as_another_result(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path,
        """g (float[2] x, float[2] w, int64 count) => (float[2] w_final, float[?, 2] history) {
            w_final, history = Loop(count, "", w) <body = b (int64 i, bool go, float[2] w_in)
                => (bool go_on, float[2] w_out, float[2] w_in) {
                go_on = Identity(go) w_out = Identity(w_in)
            }>
        }""",
    )
    result = transform_model(model)
    (loop,) = (node for node in onnx.load(result).graph.node if node.op_type == "Loop")
    assert loop.input[2:] == []
    assert_same_outputs(model, result, TRIP_COUNTS[1:])


def test_states_that_swap_are_not_hoisted(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path,
        """g (float[2] p, float[2] q, int64 count) => (float[2] y, float[2] z) {
            y, z = Loop(count, "", p, q) <body = b (int64 i, bool go, float[2] a, float[2] c)
                => (bool go_on, float[2] next_a, float[2] next_c) {
                go_on = Identity(go) next_a = Identity(c) next_c = Identity(a)
            }>
        }""",
    )
    assert_same_outputs(model, transform_model(model), TRIP_COUNTS)


def test_loop_state_keeps_only_the_sizes_that_do_not_change(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path,
        """g (float[1, 4] x, int64 count) => (int64[1] size, int64[?, 2] shapes) {
            grown, shapes = Loop(count, "", x) <body = b (int64 i, bool go, float[?, ?] state)
                => (bool go_on, float[?, ?] next, int64[2] shape) {
                go_on = Identity(go)
                next = Concat <axis = 0> (state, x)
                shape = Shape(state)
            }>
            rows = Shape <end = 1> (grown)
            columns = Shape <start = 1> (grown)
            size = Mul(rows, columns)
        }""",
    )
    result = transform_model(model)
    assert count_operators(result)["Shape"] == 2
    assert_same_outputs(model, result, TRIP_COUNTS[1:])


def test_size_that_changes_only_in_the_second_iteration_is_not_folded(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path,
        """g (float[2] x, int64 count) => (int64[1] size) {
            last, grown = Loop(count, "", x, x) <body = b (int64 i, bool go, float[?] a, float[?] c)
                => (bool go_on, float[?] next_a, float[?] next_c) {
                go_on = Identity(go) next_a = Neg(c) next_c = Concat <axis = 0> (c, x)
            }>
            sizes = Shape(last)
            size = Abs(sizes)
        }""",
    )
    assert_same_outputs(model, transform_model(model), TRIP_COUNTS)


def test_shapes_are_inferred_through_scan(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path,
        """g (float[4] initial, float[4, 5] x) => (int64[3] sizes) {
            final, stacked = Scan(initial, x) <num_scan_inputs = 1, scan_input_axes = [1],
                body = b (float[?] state, float[?] column) => (float[?] next, float[?] doubled) {
                    next = Add(state, column)
                    doubled = Concat <axis = 0> (next, column)
                }>
            state_shape = Shape(final)
            stacked_shape = Shape(stacked)
            sizes = Concat <axis = 0> (state_shape, stacked_shape)
        }""",
    )
    result = transform_model(model)
    assert count_operators(result)["Scan"] == 0
    assert_same_outputs(model, result)


def test_scan_state_that_changes_shape_is_not_assumed_fixed(tmp_path: Path) -> None:
    """ONNX Runtime rejects such a Scan, so only the graph is checked."""
    model = save_text_model(
        tmp_path,
        """g (float[?] initial, float[5, 4] x) => (int64[1] size) <int64[1] one = {1}> {
            first = Reshape(initial, one)
            final = Scan(first, x) <num_scan_inputs = 1,
                body = b (float[?] state, float[4] row) => (float[?] next) {
                    next = Concat <axis = 0> (state, row)
                }>
            sizes = Shape(final)
            size = Abs(sizes)
        }""",
    )
    run_qcc("transform", model, "-o", tmp_path / "out.onnx")
    assert count_operators(tmp_path / "out.onnx")["Shape"] == 1
