"""The summary and `qcc explain` give each node the same label."""

import re
from collections import Counter
from pathlib import Path

import pytest

from support.command import run_qcc, save_model, save_samples
from support.graph_builder import Graph, create_gaussian_feed, draw_samples

SHAPE = (1, 32, 8, 8)
LABEL = r"\w+ compute|weight-only|prequantized|float"


@pytest.fixture
def model(tmp_path: Path) -> Path:
    g = Graph()
    conv = g.op("Conv", g.input("x", SHAPE), g.const(g.random(32, 32, 3, 3)))
    product = g.op("MatMul", g.op("Flatten", conv), g.matrix(32 * 6 * 6, 64))
    g.output(g.op("Sin", product, out="y"), (1, 64))
    save_samples(draw_samples(create_gaussian_feed(SHAPE), 8), tmp_path / "samples")
    return save_model(g.build_model(), tmp_path / "model.onnx")


def count_summary_labels(summary: str) -> Counter[tuple[str, str]]:
    """Returns the number of nodes for each operator and label."""
    counts: Counter[tuple[str, str]] = Counter()
    for label, rows in re.findall(rf"^  ({LABEL}) +(.*(?:\n {{3,}}.*)*)", summary, re.MULTILINE):
        for row in rows.splitlines():
            for count, operator in re.findall(r"(\d+) (\w+)", row.partition(":")[0]):
                counts[operator, label] += int(count)
    return counts


def count_explain_labels(explanation: str) -> Counter[tuple[str, str]]:
    """Returns the number of nodes for each operator and label."""
    pattern = rf"^(\w+) '.*\n(?:  .*\n)*?  ({LABEL}) "
    return Counter(re.findall(pattern, explanation, re.MULTILINE))


@pytest.mark.parametrize(
    ("flags", "conv_label", "flatten_label", "matmul_label"),
    [
        ("--mode dynamic", "weight-only", "float", "int8 compute"),
        ("--mode qdq --calib samples --plain", "int8 compute", "int8 compute", "int8 compute"),
        (
            "--mode qdq --calib samples --plain --activation-type u16 -D force",
            *("int16 compute", "int16 compute", "int16 compute"),
        ),
        ("--mode weights", "weight-only", "float", "weight-only"),
        ("--mode fp16", "f16 compute", "f16 compute", "f16 compute"),
    ],
)
def test_summary_and_explain_give_the_same_labels(
    model: Path, flags: str, conv_label: str, flatten_label: str, matmul_label: str
) -> None:
    labels = {"Conv": conv_label, "Flatten": flatten_label, "MatMul": matmul_label, "Sin": "float"}
    summary = run_qcc(model, "--dry-run", *flags.split(), cwd=model.parent).stderr
    explanation = run_qcc("explain", model, *flags.split(), cwd=model.parent).stdout
    assert count_summary_labels(summary) == Counter(labels.items()), summary
    assert count_explain_labels(explanation) == Counter(labels.items()), explanation


def test_summary_and_explain_give_the_same_fallback_reason(model: Path) -> None:
    flags = ["--calib", model.with_name("samples"), "--min-sqnr", 50]
    summary = run_qcc(model, "--dry-run", *flags).stderr
    explanation = run_qcc("explain", model, *flags).stdout
    assert count_summary_labels(summary) == count_explain_labels(explanation)
    reason = "fell back to weight-only (16-bit) to meet --min-sqnr 50"
    assert reason in summary and reason in explanation
