"""Patterns of several clauses, `each`, named patterns and `shared`."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import run_qcc
from support.inspection import count_operators
from support.transforming import (
    assert_same_outputs,
    get_transform_error,
    save_rules,
    save_text_model,
    transform_model,
)

MERGE_ADDS = """prepare merge_adds {
  match   a = Add(x, p)
  match   b = Add(x, q)
  rewrite a, b = Split(Add(Concat(x, x) { axis: 0 }, Concat(p, q) { axis: 0 }))
}"""


def apply_rules(directory: Path, body: str, rules: str, outputs: str = "y") -> dict[str, int]:
    """Checks that `rules` keep the outputs of the nodes in `body`, and counts the operators."""
    declared_outputs = ", ".join(f"float[?] {name}" for name in outputs.split())
    model = save_text_model(
        directory, f"g (float[4] x, float[4] u, bool flag) => ({declared_outputs}) {{ {body} }}"
    )
    result = transform_model(model, rules=rules)
    assert_same_outputs(model, result, [{"flag": np.array(True)}])
    return count_operators(result)


@pytest.mark.parametrize(
    "consumer",
    [
        "c = Sin(a)",
        "s = Sin(a) c = Cos(s)",
        """c = If(flag) <then_branch = t () => (float[4] s) { s = Sin(a) },
                         else_branch = e () => (float[4] n) { n = Neg(u) }>""",
    ],
    ids=["node", "chain", "subgraph"],
)
def test_consumer_between_two_roots_is_moved_after_them(tmp_path: Path, consumer: str) -> None:
    body = f"a = Add(x, u) {consumer} late = Exp(u) b = Add(x, late) y = Mul(b, c)"
    assert apply_rules(tmp_path, body, MERGE_ADDS)["Split"] == 1


@pytest.mark.parametrize(
    "dependency",
    [
        "late = Sin(a)",
        """late = If(flag) <then_branch = t () => (float[4] s) { s = Sin(a) },
                            else_branch = e () => (float[4] n) { n = Neg(u) }>""",
    ],
    ids=["node", "subgraph"],
)
def test_rewrite_that_would_create_a_cycle_declines(tmp_path: Path, dependency: str) -> None:
    body = f"a = Add(x, u) {dependency} y = Add(x, late)"
    assert apply_rules(tmp_path, body, MERGE_ADDS)["Split"] == 0


def test_root_that_reads_the_other_root_declines(tmp_path: Path) -> None:
    assert apply_rules(tmp_path, "a = Add(x, u) y = Add(x, a)", MERGE_ADDS)["Split"] == 0


def test_both_roots_may_be_graph_outputs(tmp_path: Path) -> None:
    body = "y = Add(x, u) late = Exp(u) z = Add(late, x)"
    assert apply_rules(tmp_path, body, MERGE_ADDS, "y z")["Split"] == 1


def test_each_skips_consumers_that_differ_or_are_in_a_subgraph(tmp_path: Path) -> None:
    rules = """prepare merge_products {
      match   Mul(x: is_input, _)
      each    ys = Mul(x, Sin(factors))
      when    length(ys) > 1
      let     joined = Concat(factors...) { axis: 0 }
      rewrite ys = Split(Mul(Sin(joined), Concat([x for _ in ys]...) { axis: 0 }))
    }"""
    body = """s = Sin(u) a = Mul(x, s) e = Exp(u) t = Sin(e) b = Mul(t, x) c = Mul(x, e)
        d = If(flag) <then_branch = p () => (float[4] m) { i = Sin(c) m = Mul(x, i) },
                      else_branch = q () => (float[4] n) { n = Neg(u) }>
        y = Concat <axis = 0> (a, b, c, d)"""
    counts = apply_rules(tmp_path, body, rules)
    assert (counts["Split"], counts["Mul"], counts["Sin"]) == (1, 3, 2)


REORDERED_EACH = """prepare merge_products {
  match   Mul(x: is_input, _)
  each    ys = Mul(x, Sin(factors))
  when    length(ys) > 1
  let     reversed = reverse_list(ys)
  let     joined = Concat(reverse_list(factors)...) { axis: 0 }
  rewrite reversed = Split(Mul(Sin(joined), Concat(x, x) { axis: 0 }))
}"""


@pytest.mark.parametrize(("outputs", "split_count"), [("a b", 1), ("a b t", 0)])
def test_list_from_let_is_rewritten_unless_an_inner_node_has_another_consumer(
    tmp_path: Path, outputs: str, split_count: int
) -> None:
    body = "s = Sin(u) a = Mul(x, s) e = Exp(u) t = Sin(e) b = Mul(t, x)"
    assert apply_rules(tmp_path, body, REORDERED_EACH, outputs)["Split"] == split_count


@pytest.mark.parametrize(("marker", "negation_count"), [("shared", 1), ("", 2)])
def test_shared_covers_the_nodes_below_it(tmp_path: Path, marker: str, negation_count: int) -> None:
    rules = f"prepare r {{ match y = Neg({marker} Abs(Neg(x))) rewrite y = Mul(Abs(x), -1) }}"
    body = "n = Neg(x) a = Abs(n) y = Neg(a) z = Exp(n)"
    counts = apply_rules(tmp_path, body, rules, "y z")
    assert counts["Neg"] == negation_count


def test_named_patterns_nest_and_backtrack(tmp_path: Path) -> None:
    rules = """pattern optionally_negated(x, negation) = negation = Neg(x) or x
    pattern product(a, b, negation) = Mul(optionally_negated(a, negation), b)
    prepare square {
      match   y = product(x, x, negation)
      rewrite y = if negation == none then Pow(x, 2.0) else Sub(0, Pow(x, 2.0))
    }"""
    body = """n = Neg(x) a = Mul(x, n) m = Neg(u) b = Mul(m, m) c = Mul(a, b)
              y = Concat <axis = 0> (a, b, c)"""
    counts = apply_rules(tmp_path, body, rules)
    assert (counts["Pow"], counts["Sub"], counts["Mul"]) == (2, 1, 1)


def test_unused_optional_output_of_a_second_root_is_omitted(tmp_path: Path) -> None:
    model = save_text_model(
        tmp_path,
        """g (float[1, 2, 2] x, float[1, 2, 2] u) => (float[1, 2, 2] y) <float[2] gamma = {2, 3}> {
            sum = Add(x, u) y = LayerNormalization(sum, gamma) }""",
    )
    result = transform_model(model, "-r", "std/optional/skip_normalization")
    assert [node.output for node in onnx.load(result).graph.node] == [["y"]]
    assert_same_outputs(model, result)


def test_output_count_sizes_a_variadic_node_in_let(tmp_path: Path) -> None:
    rules = """prepare relu_in_parts {
      match   y = Relu(x: is_input)
      let     parts = Split(x, [1, 3]) { output_count: 2 }
      rewrite y = Concat([Relu(part) for part in parts]...) { axis: 0 }
    }"""
    assert apply_rules(tmp_path, "y = Relu(x)", rules)["Relu"] == 2


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("parts = Split(x, [1, 3])", "`sizes` must have one element for each output"),
        ("parts = Split(x, [1, 3]) { output_count: 0 }", "must be from 1 to 65536, but is 0"),
        ("parts, _ = Split(x, [1, 3]) { output_count: 3 }", "2 values, but `output_count` is 3"),
        ("parts = Abs(x) { output_count: 2 }", "expected 2 values, but Abs has 1 output"),
    ],
)
def test_wrong_output_count_is_an_error(tmp_path: Path, binding: str, message: str) -> None:
    model = save_text_model(tmp_path, "g (float[4] x) => (float[4] y) { y = Relu(x) }")
    rules = f"prepare r {{ match y = Relu(x) let {binding} rewrite y = Sum(parts...) }}"
    assert message in get_transform_error(model, rules=rules)


@pytest.mark.parametrize("word", ["pattern", "table", "each", "elements", "binds", "interface"])
def test_keyword_is_still_a_valid_name(tmp_path: Path, word: str) -> None:
    rules = f"""
    op acme.Named({word}) -> y: {word}
    op acme.Attributed(x) {{ {word}: 1 }} -> y: x
    def identity({word}) = [{word} for {word} in [{word}]][0]
    prepare {word} {{
      match   y = Neg({word}: float)
      when    rank({word}) == 1 and {word} != none
      rewrite y = Mul(identity({word}: {word}), -1)
    }}
    prepare as_result {{ match {word} = Abs(x) rewrite {word} = Max(x, Mul(x, -1)) }}
    prepare as_binding {{ match y = Relu(x) let {word} = x rewrite y = Max({word}, 0) }}
    prepare as_attribute {{ match y = acme.Attributed(x) {{ {word} }} when {word} rewrite y = x }}
    """
    counts = apply_rules(tmp_path, "n = Neg(x) a = Abs(n) y = Relu(a)", rules)
    assert counts["Neg"] + counts["Abs"] + counts["Relu"] == 0
    for text in (
        f"def {word}(x) = rank(x) == 1 "
        f'keep k {{ match Neg(x: float {word}) when {word}(x) because "k" }}',
        f'def {word}(x) = rank(x) == 1 keep k {{ match Neg(_: {word} float) because "k" }}',
        f'option {word}: bool = true "o" set {word} = false '
        f'keep k {{ match Neg(_) when {word} because "k" }}',
        f'mode {word} "m" {{}} keep k for {word} {{ match Neg(_) because "k" }}',
        f'keep {word} {{ match Neg(_) because "k" }} disable {word}',
    ):
        run_qcc("check", save_rules(tmp_path, text))
