"""`qcc explain --rule`, warnings about unused rules, `qcc pattern`, --dump and `print`."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from support.command import RULES, run_qcc, save_model
from support.graph_builder import Graph

SHAPE = ("batch size", 64)


@pytest.fixture
def model(tmp_path: Path) -> Path:
    """`inner` is also a graph output, and `second` is the second output of its node."""
    g = Graph()
    x = g.input("x", SHAPE)
    weight = g.op("Transpose", g.const(g.random(128, 64)))
    product = g.op("MatMul", x, weight)
    g.nodes.append(helper.make_node("Split", [product], ["first", "second"], axis=1))
    inner = g.op("LeakyRelu", "second", alpha=0.1, out="inner")
    scaled = g.op("Mul", g.op("Erf", inner), g.const(np.float32(0.3)), out="scaled")
    g.output(g.op("Softmax", g.op("Add", scaled, inner), axis=0, out="y"), SHAPE)
    g.output(inner, SHAPE)
    g.output(g.op("Add", g.op("Cos", x), g.op("Cos", x), out="z"), SHAPE)
    g.op("Sin", x)
    return save_model(g.build_model(), tmp_path / "model.onnx")


def write_rules(model: Path, source: str) -> Path:
    path = model.with_name("own.qrule")
    path.write_text(f"use std\n{source}\n")
    return path


def explain_rule(model: Path, source: str, *flags: object) -> dict[str, Any]:
    rules = write_rules(model, source)
    output = run_qcc("explain", model, "-r", rules, "--rule", "own", "--json", *flags).stdout
    (rule,) = json.loads(output)["rules"]
    return dict(rule)


def collect_warnings(*arguments: object) -> list[str]:
    return list(json.loads(run_qcc(*arguments, "--dry-run", "--json").stdout)["warnings"])


# The source of a rule, and the outcome, clause, reason and detail of its deepest match.
FAILURES = {
    "prepare own { match y = Softmax(Add(Mul(Tanh(x), _), _)) { ... } rewrite y = x }": (
        "declined", "Tanh(x)", "it does not match", "found Erf"
    ),
    "prepare own { match y = Mul(x, 0.5) rewrite y = x }": (
        "declined", "0.5", "it does not match", "0.3"
    ),
    "prepare own { match y = Erf(LeakyRelu(x) { ... }) rewrite y = x }": (
        "declined", "Erf(LeakyRelu(x) { ... })", "`shared` allows", "'inner' is read by"
    ),
    "prepare own { match y = Erf(x) rewrite y = Unsqueeze(x, [0]) }": (
        "rejected", "Unsqueeze(x, [0])", "the rank would change from 2 to 3", ""
    ),
    "prepare own { match y = Erf(x) rewrite y = Abs(x) }"
    "prepare other priority 1 { match y = Erf(x) rewrite y = Neg(x) }": (
        "preempted", None, "`other` was applied first", ""
    ),
    "prepare own { match y = Transpose(x) rewrite y = x }": (
        "preempted", None, "constant folding was applied first", ""
    ),
    "lower own { match y = Erf(x) rewrite y = x }"
    "prepare other { match y = Erf(x) rewrite y = Neg(x) }": (
        "not tried", None, "`other` replaced the node in the earlier stage `prepare`", ""
    ),
    "tidy own { match y = Erf(x) when rank(x) == 4 rewrite y = x }": (
        "declined", "rank(x) == 4", "is false", "rank(x) is 2"
    ),
    'keep own { match MatMul(_, w: f16) because text(w) }': (
        "declined", "w: f16", "the tensor type is f32", "f32[64, 128]"
    ),
    'interface own { match y = Input() { name } when name == "ids" rewrite y = y }': (
        "declined", 'name == "ids"', "is false", 'name is "x"'
    ),
    "quantize own { match y = Erf(x) rewrite y = Erf(dynamic(x)) }"
    'keep other { match Erf(_) because "it is sensitive" }': (
        "preempted", None, "`other` keeps the node in float", ""
    ),
}  # fmt: skip


@pytest.mark.parametrize("source", FAILURES)
def test_explain_and_the_warning_give_the_deepest_match(model: Path, source: str) -> None:
    outcome, clause, reason, detail = FAILURES[source]
    rule = explain_rule(model, source)
    failure = rule["failures"][0]
    assert rule["fired"] == []
    assert (failure["outcome"], failure.get("clause")) == (outcome, clause)
    assert reason in failure["reason"]
    assert detail in failure["nodes"][0].get("detail", "")
    assert clause is None or failure["line"] == 2
    (warning,) = collect_warnings(model, "-r", model.with_name("own.qrule"))
    assert "own.qrule:2: rule `own` never fired: " in warning and reason in warning


@pytest.mark.parametrize(
    ("header", "reason", "warning_count"),
    [
        ("prepare own for qdq", "it does not apply to mode transform, only to qdq", 0),
        ("prepare own on qnn", "it does not apply to target cpu, only to qnn", 0),
        ("lower own", "the stage `lower` does not run in mode transform", 0),
        ("upgrade own to 18", "needs no upgrade", 0),
        ("prepare own since 21", "whose final opset is 17", 1),
        ("prepare own", "there was no Tanh in the stage `prepare`", 1),
    ],
)
def test_rule_that_is_never_tried(
    model: Path, header: str, reason: str, warning_count: int
) -> None:
    source = f"{header} {{ match y = Tanh(x) rewrite y = x }}"
    assert reason in explain_rule(model, source, "--mode", "transform")["reason"]
    warnings = collect_warnings("transform", model, "-r", model.with_name("own.qrule"))
    assert len(warnings) == warning_count


def test_explain_lists_where_a_rule_fired(model: Path) -> None:
    source = "prepare own { match y = Add(a, b) when is_output(y) rewrite y = Max(a, b) }"
    rule = explain_rule(model, source)
    assert len(rule["fired"]) == len(rule["failures"]) == 1
    assert explain_rule(model, source, rule["fired"][0]["name"])["failures"] == []
    flags = ("-D", "activation_scales=tensor")
    text = run_qcc("explain", model, "--rule", "matmul_dynamic", *flags).stdout
    assert re.search(r"fired +at 1 node\n +MatMul ", text)
    error = run_qcc("explain", model, "--rule", "matmul_dynamc", status=2).stderr
    assert "did you mean `matmul_dynamic`" in error


def test_histories_of_folded_merged_and_dead_nodes(model: Path) -> None:
    nodes = json.loads(run_qcc("explain", model, "--mode", "transform", "--json").stdout)["nodes"]
    by_operator = {node["op"]: node for node in nodes}
    first_cosine = next(node for node in nodes if node["op"] == "Cos")
    assert by_operator["Transpose"]["folded"]
    assert by_operator["Cos"]["merged_into"] == first_cosine["name"]
    assert by_operator["Sin"]["removed"] == "no graph output depends on it"


def test_unmatched_globs_are_reported(model: Path) -> None:
    rules = write_rules(
        model,
        """keep own { match y = Erf(_) when named(y, "Efr*") or named(y, "Erf*") because "a" }
        pin "scald" { symmetric: true }""",
    )
    warnings = "\n".join(
        collect_warnings(model, "-r", rules, "--exclude", "op:Sin", "--include", "op:Cos")
    )
    assert "rule `own` fired, but the glob 'Efr*' of `named` matches no node" in warnings
    assert "it matches no tensor; did you mean `scaled`?" in warnings
    assert "--exclude 'op:Sin' has no effect: the nodes that it matches were folded" in warnings
    assert "--include 'op:Cos' has no effect: at Cos " in warnings
    assert not collect_warnings(model, "--include", "op:MatMul")


def test_warnings_are_limited_to_rules_that_should_fire(model: Path) -> None:
    copy = shutil.copytree(RULES, model.with_name("copy"))
    assert not collect_warnings(model, "-r", copy)
    silent = """prepare _spare { match y = Tanh(x) rewrite y = x }
        forbid no_tanh { match Tanh(_) because "a" }
        measure skip_tanh { match y = Tanh(x) rewrite y = x }"""
    assert not collect_warnings(model, "-r", write_rules(model, silent))
    many = "\n".join(f'keep rule_{i} {{ match Tanh(_) because "a" }}' for i in range(20))
    warnings = collect_warnings(model, "-r", write_rules(model, many))
    assert len(warnings) == 6 and warnings[-1].startswith("15 more rules never fired")
    flags = "-r", write_rules(model, many), "--exclude", "op:Sin", "--allow-unused"
    assert not collect_warnings(model, *flags)


def test_error_in_a_match_that_the_run_does_not_try_is_ignored(model: Path) -> None:
    source = """lua { function raise_error(x) error("unreachable") end }
        prepare own { match y = Mul(x: raise_error, Tanh(_)) rewrite y = x }"""
    assert len(collect_warnings(model, "-r", write_rules(model, source))) == 1


def test_printed_pattern_is_valid_and_preserves_the_model(model: Path) -> None:
    rules = model.with_name("pattern.qrule")
    rules.write_text(run_qcc("pattern", model, "--from", "x", "--to", "y").stdout)
    source = rules.read_text()
    assert "= shared LeakyRelu(" in source and ", 0.3)" in source
    assert ": const" in source and "random(64, 128)" in source
    assert "no errors, no warnings" in run_qcc("check", rules).stderr
    run_qcc("test", rules)

    output = model.with_name("output.onnx")
    report = json.loads(run_qcc("transform", model, "-r", rules, "-o", output, "--json").stdout)
    assert report["rules"]["replace_softmax"] == 1
    feed = {"x": np.random.default_rng(0).standard_normal((3, 64), np.float32)}
    expected, actual = (onnxruntime.InferenceSession(m).run(None, feed) for m in (model, output))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "needs --to"),
        (["--to", "scald"], "did you mean `scaled`"),
        (["--to", "x"], "is a graph input"),
        (["--from", "z", "--to", "y"], "there is no path from --from 'z' to --to 'y'"),
    ],
)
def test_pattern_rejects_invalid_tensors(model: Path, flags: list[str], message: str) -> None:
    assert message in run_qcc("pattern", model, *flags, status=2).stderr


def write_dump_as_example(model: Path, dump_argument: str, expectation: str) -> Path:
    dump = run_qcc("transform", model, "--dry-run", "--dump", dump_argument).stdout
    return write_rules(model, f'example "dump" for transform {{\n{dump}expect {expectation} }}')


def test_filtered_dump_has_shapes_and_runs_as_an_example(model: Path) -> None:
    rules = write_dump_as_example(model, "prepare:op:*Mul", 'count("MatMul") == 1')
    source = rules.read_text()
    assert re.findall(r"graph .* = (\w+)\(", source) == ["MatMul", "Mul"]
    assert "input  x: f32[batch_size, 64]" in source and "# f32[batch size, 128]" in source
    run_qcc("test", rules)


def test_dump_of_awkward_names_and_nodes_passes_check(tmp_path: Path) -> None:
    g = Graph()
    value = g.input("if", ("a\nb", None))
    for name in [
        "none",
        "cast",
        "f32",
        "sqnr",
        "9",
        "Ü",
        'a"\n#',
        "lua",
        *map(str, range(99, 220)),
    ]:
        value = g.op("Sin", value, out=name)
    value = g.op("Max", value, g.const(np.array([[-np.inf]], np.float32)))
    value = g.op("Slice", value, *(g.ints([n]) for n in (-1, -(2**63), 0, -1)))
    output = helper.make_tensor_value_info("branch", onnx.TensorProto.FLOAT, None)
    body = helper.make_graph([helper.make_node("Cos", [value], ["branch"])], "body", [], [output])
    condition = g.input("condition", (), onnx.TensorProto.BOOL)
    g.output(g.op("Tanh", g.op("If", condition, then_branch=body, else_branch=body)), (None, None))
    model = save_model(g.build_model(), tmp_path / "model.onnx")

    rules = write_dump_as_example(model, "prepare", 'count("Sin") == 129')
    assert "because it has a subgraph" in rules.read_text()
    assert "no errors, no warnings" in run_qcc("check", rules).stderr
    run_qcc("test", rules)
    assert "\ngraph  branch" in write_dump_as_example(model, "prepare:op:Cos", "true").read_text()


def test_print_in_a_hook_is_shown_only_with_trace(model: Path) -> None:
    rules = write_rules(
        model,
        """lua { function inspect(x) print("rank\\27", x:rank(), x) return true end }
        keep own { match Erf(x) when inspect(x) because "a" }""",
    )
    trace = run_qcc(model, "-r", rules, "--dry-run", "--trace").stdout
    assert trace.count(f"print ({rules}:2): rank\\x1b 2 inner\n") == 1
    process = run_qcc(model, "-r", rules, "--dry-run")
    assert "rank" not in process.stdout + process.stderr
