"""Dataflow analyses that a user's rule file declares."""

import json

import pytest

from support.command import run_qcc
from support.inspection import count_operators
from support.transforming import assert_same_outputs, save_rules, save_text_model, transform_model

NONNEGATIVE = """
analysis nonnegative(x) forward = false because if nonnegative(x) then "never negative" else none
infer nonnegative_source { match y = Exp | Sigmoid(_) set nonnegative(y) = true }
infer nonnegative_sum { match y = Add(a, b) set nonnegative(y) = nonnegative(a) and nonnegative(b) }
"""
DROP_ABS = "prepare drop_abs { match y = Abs(x) when nonnegative(x) rewrite y = x }"
DROP_ABS_BY_HOOK = """
lua { function is_known_nonnegative(x) return x:fact("nonnegative") end }
prepare drop_abs { match y = Abs(x) when is_known_nonnegative(x) rewrite y = x }
"""
SIGNATURE = "g (float[4] x) => (float[4] y)"


@pytest.mark.parametrize("rule", [DROP_ABS, DROP_ABS_BY_HOOK], ids=["expression", "hook"])
@pytest.mark.parametrize(("op_type", "abs_count"), [("Sigmoid", 0), ("Tanh", 1)])
def test_forward_fact_decides_a_rewrite(op_type, abs_count, rule, tmp_path):
    body = f"a = Exp(x) b = {op_type}(x) c = Add(a, b) d = Abs(c) y = Sin(d)"
    model = save_text_model(tmp_path, f"{SIGNATURE} {{ {body} }}")
    result = transform_model(model, rules=NONNEGATIVE + rule)
    assert count_operators(result)["Abs"] == abs_count
    assert_same_outputs(model, result)


def test_long_chain_needs_no_recursion(tmp_path):
    chain = " ".join(f"t{index + 1} = Add(t{index}, t0)" for index in range(20000))
    body = f"t0 = Exp(x) {chain} d = Abs(t20000) y = Sin(d)"
    model = save_text_model(tmp_path, f"{SIGNATURE} {{ {body} }}")
    assert count_operators(transform_model(model, rules=NONNEGATIVE + DROP_ABS))["Abs"] == 0


@pytest.mark.parametrize(("consumer", "neg_count"), [("Cos", 0), ("Sin", 1)])
def test_backward_fact_enters_a_branch(consumer, neg_count, tmp_path):
    rules = """
    analysis consumers(x) backward = []
    infer direct_consumer { match y = Sin | Cos(x) set consumers(x) = [op(y)] }
    infer branch_consumer {
      match y = If(_) { then_branch, else_branch }
      set   consumers(then_branch + else_branch) = consumers(y)
    }
    prepare drop_sign { match y = Neg(x) when consumers(y) == ["Cos"] rewrite y = Identity(x) }"""
    model = save_text_model(
        tmp_path,
        f"""g (float[4] x, bool flag) => (float[4] y) {{
          chosen = If(flag) <then_branch = t () => (float[4] a) {{ a = Neg(x) }},
                             else_branch = e () => (float[4] b) {{ b = Exp(x) }}>
          y = {consumer}(chosen) }}""",
    )
    assert count_operators(transform_model(model, rules=rules))["Neg"] == neg_count


def test_fact_that_depends_on_itself_is_the_default(tmp_path):
    rules = """
    analysis depth(x) forward = 7
    infer cyclic_depth { match y = Exp(_) set depth(y) = depth(y) + 1 }
    prepare drop_abs { match y = Abs(x) when depth(x) == 7 rewrite y = x }"""
    model = save_text_model(tmp_path, f"{SIGNATURE} {{ a = Exp(x) b = Abs(a) y = Sin(b) }}")
    assert count_operators(transform_model(model, rules=rules))["Abs"] == 0


def test_explain_shows_the_description_of_a_fact(tmp_path):
    model = save_text_model(tmp_path, f"{SIGNATURE} {{ a = Exp(x) y = Sqrt(a) }}")
    keep = 'keep root { match Sqrt(x) when nonnegative(x) because "it is a root" }'
    rules = save_rules(tmp_path, NONNEGATIVE + keep)
    process = run_qcc("explain", model, "op:Sqrt", "-r", rules, "--json")
    assert "never negative" in json.dumps(json.loads(process.stdout))
