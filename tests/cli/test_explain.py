"""`qcc explain`, --trace and --dump."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from support.command import quantize_model, run_qcc, save_model, save_samples
from support.graph_builder import INT64, Graph, create_gaussian_feed, draw_samples
from support.inspection import load_constants

SHAPE = (1, 4, 8, 8)


@pytest.fixture
def model(tmp_path: Path) -> Path:
    g = Graph()
    conv = g.op("Conv", g.input("x", SHAPE), g.const(g.random(4, 4, 3, 3)))
    statistics = [g.const(1 + np.abs(g.random(4))) for _ in range(4)]
    normalized = g.op("BatchNormalization", conv, *statistics)
    g.output(g.op("Erf", g.op("Identity", normalized), out="y"), (1, 4, 6, 6))
    sizes = g.op("Shape", "x")
    g.output(g.op("Add", sizes, sizes, out="sizes"), (4,), INT64)
    save_samples(draw_samples(create_gaussian_feed(SHAPE), 8), tmp_path / "samples")
    return save_model(g.build_model(), tmp_path / "model.onnx")


def get_static_flags(model: Path) -> list[object]:
    return ["--calib", model.with_name("samples"), "--mode", "qoperator"]


def run_explain(model: Path, *flags: object) -> dict[str, Any]:
    nodes = json.loads(run_qcc("explain", model, "--json", *flags).stdout)["nodes"]
    return {node["op"]: node for node in nodes}


def read_cited_line(citation: dict[str, Any]) -> str:
    return Path(citation["file"]).read_text().splitlines()[citation["line"] - 1]


def test_explain_reports_the_rule_and_quantization_parameters(model: Path) -> None:
    conv = run_explain(model, *get_static_flags(model))["Conv"]
    (decision,) = conv["decisions"]
    assert read_cited_line(decision).startswith("quantize conv ")
    assert conv["became"] == ["QLinearConv"]
    constants = load_constants(quantize_model(model, *get_static_flags(model)))
    assert decision["grants"][0]["scale"] == pytest.approx([float(constants["x_scale"])] * 2)
    assert decision["grants"][0]["zero_point"] == [constants["x_zero_point"]] * 2


def test_folded_and_removed_nodes_name_their_rules(model: Path) -> None:
    nodes = run_explain(model)
    normalization = nodes["BatchNormalization"]
    assert normalization["rewrites"][0]["rule"] == "fold_batch_norm_into_conv"
    assert normalization["decisions"][0]["op"] == "Conv"
    assert [step["rule"] for step in nodes["Identity"]["rewrites"]] == ["drop_identity"]
    assert nodes["Identity"]["became"] == []


def test_reason_includes_the_primary_rule_and_the_fallback(model: Path) -> None:
    (decision,) = run_explain(model)["Conv"]["decisions"]
    assert decision["rule"] == "conv_dynamic"
    assert decision["reason"].endswith("; its weight has fewer elements than min_stored_size")
    assert "when" in read_cited_line(decision["declined"][0])


def test_decision_for_the_original_node_is_listed_first(model: Path) -> None:
    rules = model.with_name("before.qrule")
    rules.write_text("use std prepare before once { match y = Erf(x) rewrite y = Erf(Abs(x)) }")
    assert [item["op"] for item in run_explain(model, "-r", rules)["Erf"]["decisions"]] == [
        "Erf",
        "Abs",
    ]


def test_reasons_for_excluded_unsupported_and_integer_nodes(model: Path) -> None:
    nodes = run_explain(model, *get_static_flags(model), "--exclude", "op:Conv")
    assert {op: nodes[op]["decisions"][0]["reason"] for op in ("Conv", "Erf", "Add")} == {
        "Conv": "it matches --exclude 'op:Conv'",
        "Erf": "no rule quantizes this operator in qoperator mode",
        "Add": "the tensor type is s64",
    }


@pytest.mark.parametrize(
    ("modifiers", "condition", "reason"),
    [
        ("since 21", "true", "its rule needs opset 21, not 17"),
        ("", "rank(x) == 4 and is_input(x) and true", "the condition `is_input(x)` is false"),
        ("", "plain", "the option `plain` is off"),
    ],
)
def test_reason_names_the_failed_condition(
    model: Path, modifiers: str, condition: str, reason: str
) -> None:
    rules = model.with_name("erf.qrule")
    rules.write_text(f"""use std
      quantize erf {modifiers} {{ match y = Erf(x) when {condition} rewrite y = Erf(dynamic(x)) }}
    """)
    assert run_explain(model, "-r", rules)["Erf"]["decisions"][0]["reason"] == reason


def test_glob_selects_nodes_and_nothing_is_written(model: Path) -> None:
    before = set(model.parent.iterdir())
    assert list(run_explain(model, "Erf_*")) == ["Erf"]
    assert "'nothing' matches no node" in run_qcc("explain", model, "nothing", status=2).stderr
    assert set(model.parent.iterdir()) == before


def test_trace_shows_each_rewrite(model: Path) -> None:
    trace = run_qcc(model, "--trace", "--dry-run").stdout
    assert "prepare drop_identity (" in trace
    assert "  + identity_2_out = batchNormalization_1_out\n" in trace


def test_dump_shows_the_graph_after_a_stage(model: Path) -> None:
    dump = run_qcc(model, "--dump", "quantize", "--dry-run", *get_static_flags(model)).stdout
    assert dump.startswith("# after quantize, at opset 17\ninput  x: f32[1, 4, 8, 8]\n")
    assert " = Q(x, cast(" in dump and "BatchNormalization(" not in dump
    assert "one of interface, upgrade, prepare" in run_qcc(model, "--dump", "all", status=2).stderr


def test_trace_does_not_corrupt_json_output(model: Path) -> None:
    assert "Conv" in run_explain(model, "--trace", "--dump", "tidy")
