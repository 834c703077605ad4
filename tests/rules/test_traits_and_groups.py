"""Traits, `group` items and named inputs. diagnostics.txt has their `qcc check` errors."""

from pathlib import Path

import pytest

from support.command import run_qcc

DECLARATIONS = """use std
trait Pointwise "each output element depends on one input element"
trait Table(input) "the input is indexed by rows"
op acme.Snake(x) -> y: x  traits Pointwise  means Sin(x)
op acme.Wave(x) -> y: x until 12  traits Pointwise  means Cos(x)
op acme.Wave(x) -> y: x since 13  means Cos(x)
op acme.Lookup(rows, ids) -> y: dtype(rows)  traits Table(rows)  means Gather(rows, ids)
"""

TRAIT_CASES = {
    "names_are_lists": """
        example "" {
          input  x: f32[4]
          graph  y = Abs(x)
          expect Pointwise == ["Snake", "Wave"], Table == ["Lookup.rows"]
        }""",
    "pattern_matches_only_members_at_every_opset": """
        prepare negate_input once { match y = Pointwise(x) rewrite y = Pointwise(Neg(x)) }
        example "" since 13 {
          input  x: f32[4]
          graph  snake = acme.Snake(x)
          graph  wave = acme.Wave(x)
          graph  other = Sin(x)
          expect negate_input, op(snake) == "Snake", op(wave) == "Wave"
          expect op(inputs(snake)[0]) == "Neg", op(inputs(wave)[0]) == "Neg"
          expect is_input(inputs(other)[0])
        }""",
    "is_a_tests_membership": """
        example "" {
          input  x: f32[4]
          graph  snake = acme.Snake(x)
          graph  other = Sin(x)
          expect is_a(snake, "Pointwise"), not is_a(other, "Pointwise"), not is_a(x, "Pointwise")
        }""",
    "family_includes_a_trait": """
        family Periodic = Pointwise | Sin
        example "" {
          input  x: f32[4]
          graph  y = acme.Snake(x)
          expect is_a(y, "Periodic"), "Sin" in Periodic, length(Periodic) == 3
        }""",
    "custom_operator_joins_the_standard_options": """
        op acme.Choose(x, table) -> y  traits Selection, Weight(table)
        example "" {
          input  x: f32[4]
          graph  y = Abs(x)
          expect "Choose" in deciding_operators, "ArgMax" in deciding_operators
          expect "Choose.table" in weight_operands, not ("Choose.x" in weight_operands)
        }""",
}

GROUP_CASES = {
    "restricts_a_rule_to_modes_and_targets": """
        group int8_modes = dynamic, qdq
        group saturating = cpu, openvino
        prepare mark for int8_modes on saturating { match y = Sin(x) rewrite y = Cos(x) }
        example "" for dynamic, qdq { input x: f32[4]  graph y = Sin(x)  expect mark }
        example "" for fp16 { input x: f32[4]  graph y = Sin(x)  expect not mark }
        example "" on cpu-vnni { input x: f32[4]  graph y = Sin(x)  expect not mark }""",
    "is_a_list_and_restricts_a_setting": """
        group int8_modes = dynamic, qdq
        option is_int8: bool = false ""
        set is_int8 = true for int8_modes
        example "" for int8_modes, fp16 {
          input  x: f32[4]
          graph  y = Sin(x)
          expect int8_modes == ["dynamic", "qdq"]
          expect (mode in int8_modes) == (mode != "fp16"), is_int8 == (mode != "fp16")
        }""",
}

NAMED_INPUT_CASES = {
    "pattern_binds_and_rewrite_replaces_one_input": """
        prepare double_weight once {
          match   y = Conv(..., .w: const) { ... }
          rewrite y = Same(..., .w = w * 2) { ... }
        }
        example "" {
          input  x: f32[1, 1, 4, 4]
          graph  y = Conv(x, fill([1, 1, 1, 1], 3.0), fill([1], 5.0)) { strides: [2, 2] }
          expect double_weight, number(operand(y, "w")) == 6, number(operand(y, "b")) == 5
          expect is_input(operand(y, "x")), attribute(y, "strides") == [2, 2]
        }
        example "" {
          input  x: f32[1, 1, 4, 4]
          input  w: f32[1, 1, 1, 1]
          graph  y = Conv(x, w)
          expect not double_weight
        }""",
    "name_selects_a_different_index_in_each_operator": """
        op acme.First(gain, x) -> y: x  means Mul(gain, x)
        op acme.Last(x, gain) -> y: x  means Mul(gain, x)
        prepare double_gain once {
          match   y = acme.First | acme.Last(..., .gain: const)
          rewrite y = Same(..., .gain = gain * 2)
        }
        example "" {
          input  x: f32[4]
          graph  first = acme.First(fill([1], 1.0), x)
          graph  last = acme.Last(x, fill([1], 3.0))
          expect double_gain, number(inputs(first)[0]) == 2, number(inputs(last)[1]) == 6
        }""",
    "optional_input_is_added_after_an_absent_one": """
        prepare add_upper_bound {
          match   y = Clip(..., .high?)
          when    high == none
          rewrite y = Same(..., .high = 0.5)
        }
        example "" {
          input  x: f32[4]
          graph  y = Clip(x)
          expect add_upper_bound, operand(y, "low") == none, number(operand(y, "high")) == 0.5
        }
        example "" { input x: f32[4]  graph y = Clip(x, 0.1, 0.9)  expect not add_upper_bound }""",
    "required_input_must_be_present_and_none_removes_it": """
        prepare remove_bound { match y = Clip(..., .high) rewrite y = Same(..., .high = none) }
        example "" {
          input  x: f32[4]
          graph  y = Clip(x, 0.1, 0.9)
          expect remove_bound, length(inputs(y)) == 2
        }
        example "" { input x: f32[4]  graph y = Clip(x, 0.1)  expect not remove_bound }""",
    "input_has_a_nested_pattern": """
        prepare skip_negation {
          match   y = Clip(..., .x = Neg(source))
          rewrite y = Same(..., .x = source)
        }
        example "" {
          input  x: f32[4]
          graph  y = Clip(Neg(x), 0.1, 0.9)
          expect skip_negation, count("Neg") == 0, length(inputs(y)) == 3
        }
        example "" { input x: f32[4]  graph y = Clip(Abs(x), 0.1)  expect not skip_negation }""",
}


def run_examples(directory: Path, text: str, status: int = 0) -> str:
    """Runs `qcc test` on `text`, asserts its exit status, and returns its output."""
    (directory / "own.qrule").write_text(DECLARATIONS + text)
    process = run_qcc("test", "own.qrule", status=None, cwd=directory)
    output = process.stdout + process.stderr
    assert process.returncode == status and "ok 1 " in output, output
    return output


@pytest.mark.parametrize("name", TRAIT_CASES)
def test_trait(tmp_path: Path, name: str) -> None:
    run_examples(tmp_path, TRAIT_CASES[name])


@pytest.mark.parametrize("name", GROUP_CASES)
def test_group(tmp_path: Path, name: str) -> None:
    run_examples(tmp_path, GROUP_CASES[name])


@pytest.mark.parametrize("name", NAMED_INPUT_CASES)
def test_named_input(tmp_path: Path, name: str) -> None:
    run_examples(tmp_path, NAMED_INPUT_CASES[name])


def test_is_a_rejects_an_unknown_trait(tmp_path: Path) -> None:
    """The name is computed, so it is checked only when the expression is evaluated."""
    example = 'example "" { input x: f32[4]  graph y = Sin(x)  expect is_a(y, text("Pointless")) }'
    assert "there is no family or trait `Pointless`" in run_examples(tmp_path, example, status=1)


def test_rewrite_declines_if_the_input_does_not_exist_at_the_opset(tmp_path: Path) -> None:
    rule = """
        op acme.Bounded(x) -> y: x until 20  means Relu(x)
        op acme.Bounded(x, high?) -> y: x since 21  means Clip(x, 0.0, high)
        prepare add_bound once { match y = acme.Bounded(...) rewrite y = Same(..., .high = 0.5) }
        example "" until 20 { input x: f32[4]  graph y = acme.Bounded(x)  expect add_bound }"""
    assert "the operator has no input high at this opset" in run_examples(tmp_path, rule, status=1)
