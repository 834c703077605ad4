"""Rule files change the result without a rebuild: custom operators, precedence and overrides."""

import json
import shutil
from pathlib import Path
from typing import Any

import onnx
import pytest

from support.command import RULES, run_qcc, save_model, save_samples
from support.graph_builder import Graph, create_gaussian_feed, draw_samples
from support.inference import compute_min_sqnr, run_model
from support.inspection import count_operators

SAMPLES = draw_samples(create_gaussian_feed((4, 64)), 16)
# Selects the rule `matmul_dynamic` for the small layers of these tests.
PER_TENSOR_SCALES = ("-D", "activation_scales=tensor")

CUSTOM = """
op acme.Dense(x, w) { gain: 1.0 } -> y: x  means Mul(MatMul(x, w), gain)
lua { function gentle(gain) return gain < LIMIT, "its gain is too high" end }
quantize dense {
  match   y = acme.Dense(x: float, w: const) { gain }
  when    gentle(gain)
  rewrite y = if calibrates then act(Same(act(x), weight(w, axis: 1, sums: 0)))
              else Same(dynamic(x), weight(w, axis: 1, sums: 0))
}
"""
LOWERING = (
    "lower decompose_dense "
    "{ match y = acme.Dense(x, w) { gain } rewrite y = Mul(MatMul(x, w), gain) }"
)


def build_two_layer_model(custom: bool = False) -> onnx.ModelProto:
    """Builds two matrix products, and doubles the second."""
    g = Graph()
    x = g.input("x", (4, 64))
    if custom:
        hidden = g.op("Dense", x, g.matrix(64, 64), domain="acme")
        g.op("Dense", hidden, g.matrix(64, 64), out="y", domain="acme", gain=2.0)
    else:
        hidden = g.op("MatMul", x, g.matrix(64, 64), out="hidden")
        product = g.op("MatMul", hidden, g.matrix(64, 64))
        g.op("Add", product, product, out="y")
    g.output("y", (4, 64))
    return g.build_model(domain="acme" if custom else "")


def write_rules_and_get_flags(directory: Path, texts: tuple[str, ...], mode: str) -> list[object]:
    flags: list[object] = ["-r", RULES, "--mode", mode]
    if mode == "dynamic":
        flags += PER_TENSOR_SCALES
    for index, text in enumerate(texts):
        (directory / f"{index}.qrule").write_text(text)
        flags += ["-r", directory / f"{index}.qrule"]
    if mode != "dynamic":
        samples = directory / "samples"
        flags += ["--calib", samples if samples.exists() else save_samples(SAMPLES, samples)]
    return flags


def get_decisions(directory: Path, *texts: str, mode: str = "dynamic") -> list[dict[str, Any]]:
    """Returns the decisions for both MatMuls, with each text as an additional rule set."""
    model = save_model(build_two_layer_model(), directory / "model.onnx")
    process = run_qcc(
        "explain", model, "op:MatMul", "--json", *write_rules_and_get_flags(directory, texts, mode)
    )
    return [node["decisions"][0] for node in json.loads(process.stdout)["nodes"]]


def get_selected_rules(directory: Path, *texts: str) -> list[str]:
    return [decision["rule"] for decision in get_decisions(directory, *texts)]


def format_matmul_rule(name: str, modifiers: str = "") -> str:
    return f"""quantize {name} {modifiers} {{
      match y = MatMul(a, w: const) rewrite y = MatMul(dynamic(a), rounded(w, u8)) }}\n"""


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "qoperator"])
def test_hook_selects_custom_operator_nodes(tmp_path: Path, mode: str) -> None:
    quantized_op = "MatMulInteger" if mode == "dynamic" else "QuantizeLinear"
    model, output = (
        save_model(build_two_layer_model(custom=True), tmp_path / "custom.onnx"),
        tmp_path / "out.onnx",
    )
    expected = run_model(save_model(build_two_layer_model(), tmp_path / "float.onnx"), SAMPLES)
    counts = []
    for limit in ("0", "1.5", "3"):
        text = CUSTOM.replace("LIMIT", limit) + LOWERING
        run_qcc(model, "-o", output, *write_rules_and_get_flags(tmp_path, (text,), mode))
        onnx.checker.check_model(output, full_check=True)
        assert compute_min_sqnr(expected, run_model(output, SAMPLES)) > 30
        counts.append(count_operators(output)[quantized_op])
    assert counts[0] == 0 < counts[1] < counts[2]


def test_custom_operator_that_is_not_lowered_stays(tmp_path: Path) -> None:
    model, output = (
        save_model(build_two_layer_model(custom=True), tmp_path / "custom.onnx"),
        tmp_path / "out.onnx",
    )
    run_qcc(
        model,
        "-o",
        output,
        *write_rules_and_get_flags(tmp_path, (CUSTOM.replace("LIMIT", "3"),), "qdq"),
    )
    assert count_operators(output) == {"Dense": 2, "QuantizeLinear": 3, "DequantizeLinear": 5}


def test_file_added_to_a_rule_directory_changes_the_result(tmp_path: Path) -> None:
    model, rules = save_model(build_two_layer_model(), tmp_path / "model.onnx"), tmp_path / "rules"
    shutil.copytree(RULES, rules)
    (rules / "mine.qrule").write_text("disable matmul_dynamic")
    run_qcc("-r", rules, model, "-o", tmp_path / "with.onnx", *PER_TENSOR_SCALES)
    (rules / "mine.qrule").unlink()
    run_qcc("-r", rules, model, "-o", tmp_path / "without.onnx", *PER_TENSOR_SCALES)
    assert count_operators(tmp_path / "with.onnx")["MatMulInteger"] == 0
    assert count_operators(tmp_path / "without.onnx")["MatMulInteger"] == 2


def test_later_rule_set_overrides_priority(tmp_path: Path) -> None:
    assert get_selected_rules(
        tmp_path, format_matmul_rule("a", "priority 9"), format_matmul_rule("b", "priority -9")
    ) == ["b", "b"]


def test_priority_overrides_position_within_a_rule_set(tmp_path: Path) -> None:
    assert get_selected_rules(tmp_path, format_matmul_rule("b") + format_matmul_rule("a")) == [
        "b",
        "b",
    ]
    assert get_selected_rules(
        tmp_path, format_matmul_rule("b") + format_matmul_rule("a", "priority 1")
    ) == ["a", "a"]


def test_rule_is_replaced_by_name(tmp_path: Path) -> None:
    assert "matmul_dynamic" not in get_selected_rules(
        tmp_path, format_matmul_rule("matmul_dynamic", "for qdq")
    )


def test_disabled_rule_can_be_redefined_in_a_later_rule_set(tmp_path: Path) -> None:
    off = "disable matmul_dynamic"
    assert "matmul_dynamic" not in get_selected_rules(tmp_path, off)
    assert (
        get_selected_rules(tmp_path, off, format_matmul_rule("matmul_dynamic"))
        == ["matmul_dynamic"] * 2
    )


def test_keep_is_overridden_only_by_a_later_rule_set(tmp_path: Path) -> None:
    keep = 'keep first { match MatMul(x, _) when is_input(x) because "it reads the input" }\n'
    first, second = get_decisions(tmp_path, keep + format_matmul_rule("mine"))
    assert (first["verdict"], first["reason"]) == ("kept", "it reads the input")
    assert second["rule"] == "mine"
    assert get_selected_rules(tmp_path, keep, format_matmul_rule("mine")) == ["mine", "mine"]


def test_tune_sets_an_option_for_some_nodes(tmp_path: Path) -> None:
    tune = 'tune coarse { match y = MatMul(...) when named(y, "*_1") set per_channel = false }'
    assert [item["grants"][1].get("axis") for item in get_decisions(tmp_path, tune)] == [1, None]


def test_set_changes_a_default(tmp_path: Path) -> None:
    decisions = get_decisions(tmp_path, "set weight_type = u8 for dynamic")
    assert [item["grants"][1]["type"] for item in decisions] == ["u8", "u8"]


def test_pin_fixes_the_parameters_of_a_value(tmp_path: Path) -> None:
    _, second = get_decisions(tmp_path, 'pin "hid*" { scale: 0.0625, zero_point: 100 }', mode="qdq")
    spec = second["grants"][0]
    assert (spec["scale"], spec["zero_point"]) == ([0.0625] * 2, [100] * 2)


def test_pin_that_matches_no_value_is_reported(tmp_path: Path) -> None:
    flags = write_rules_and_get_flags(tmp_path, ('pin "nothing" { type: u16 }',), "dynamic")
    process = run_qcc(save_model(build_two_layer_model(), tmp_path / "model.onnx"), *flags)
    assert "0.qrule:1: no rule quantizes a value named 'nothing'" in process.stderr


@pytest.mark.parametrize("mode", ["qdq", "qoperator"])
@pytest.mark.parametrize(
    "policy",
    [
        'pin "hidden" { type: u16 }',
        'pin "hidden" { range: [-6, 6] }',
        'pin "const_0" { axis: none, symmetric: false, type: u8 }',
        'tune wide { match y = MatMul(...) when named(y, "*_1") set activation_type = u16 }',
    ],
)
def test_policy_changes_the_output_and_it_runs(tmp_path: Path, mode: str, policy: str) -> None:
    model = save_model(build_two_layer_model(), tmp_path / "model.onnx")
    default_output, changed = tmp_path / "usual.onnx", tmp_path / "changed.onnx"
    run_qcc(model, "-o", default_output, *write_rules_and_get_flags(tmp_path, (), mode))
    run_qcc(model, "-o", changed, *write_rules_and_get_flags(tmp_path, (policy,), mode))
    assert changed.read_bytes() != default_output.read_bytes()
    onnx.checker.check_model(changed, full_check=True)
    assert compute_min_sqnr(run_model(model, SAMPLES), run_model(changed, SAMPLES)) > 30


def test_file_overrides_the_rules_and_hooks_that_it_imports(tmp_path: Path) -> None:
    (tmp_path / "hooks.lua").write_text('function excuse(x) return "it reads " .. x:name() end')
    (tmp_path / "base.qrule").write_text('keep all { match MatMul(...) because "of the base" }')
    text = 'use "hooks.lua" use "base.qrule" keep all { match MatMul(x, _) because excuse(x) }'
    reasons = [item["reason"] for item in get_decisions(tmp_path, text)]
    assert reasons == ["it reads x", "it reads hidden"]


def test_node_tuned_to_an_unsupported_type_stays_float(tmp_path: Path) -> None:
    rules = """set activation_types = [u8]
      tune wide { match y = MatMul(...) when named(y, "*_1") set activation_type = u16 }"""
    first, second = get_decisions(tmp_path, rules, mode="qdq")
    assert first["rule"] == "matmul"
    assert second["rule"] != "matmul"
    assert second["declined"][0]["reason"] == "the target supports only the activation types [u8]"


def test_tuned_node_must_meet_what_the_target_requires(tmp_path: Path) -> None:
    rules = "tune mixed { match MatMul(...) set weight_type = u8 }"
    flags = write_rules_and_get_flags(tmp_path, (rules,), "qdq")
    process = run_qcc(
        save_model(build_two_layer_model(), tmp_path / "model.onnx"),
        "--target",
        "xnnpack",
        *flags,
        status=2,
    )
    assert "0.qrule:1: as `mixed` tunes MatMul '" in process.stderr
    assert "--target xnnpack: activations and weights must have the same type" in process.stderr


def test_function_affects_earlier_rule_sets_only_with_override(tmp_path: Path) -> None:
    definition = 'def require_constant_weight(_w) = decline("custom reason")'
    assert get_selected_rules(tmp_path, f"use std {definition}") == get_selected_rules(
        tmp_path, "use std"
    )
    assert "matmul_dynamic" not in get_selected_rules(tmp_path, f"use std override {definition}")
    (tmp_path / "typo.qrule").write_text("use std override def constant_wait(w) = w")
    assert "to override" in run_qcc("check", tmp_path / "typo.qrule", status=1).stderr


@pytest.mark.parametrize(
    "definition", ["def rank(_x) = 99", "lua { function rank(_) return 99 end }"]
)
def test_builtin_is_shadowed_only_in_the_defining_and_later_rule_sets(
    definition: str, tmp_path: Path
) -> None:
    rule = "quantize mine { match y = MatMul(x, w: const) when rank(w) == 99"
    rule += " rewrite y = MatMul(x, storage(w, 1)) }"
    assert get_selected_rules(tmp_path, f"use std {definition}") == get_selected_rules(
        tmp_path, "use std"
    )
    assert "mine" in get_selected_rules(tmp_path, f"use std {definition} {rule}")
    assert "mine" not in get_selected_rules(tmp_path, f"use std {rule}")
