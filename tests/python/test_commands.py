"""The typed results of the commands other than `quantize`, and progress reports."""

import sys

import onnx
import pytest

import qcc
from qcc import _progress
from support.digits import DIGITS, load_batches
from support.inference import measure_accuracy

SAMPLES = load_batches(training=True)[:8]


def test_transform():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (float[2, 3] x) => (float[2, 3] y) {
            t = Transpose<perm = [1, 0]>(x)
            u = Transpose<perm = [1, 0]>(t)
            y = Relu(u)
        }""")
    result = qcc.transform(model, verify=True)
    assert (result.nodes_before, result.nodes_after, result.output) == (3, 1, None)
    assert [node.op_type for node in result.model.graph.node] == ["Relu"]
    assert result.rules and result.summary.startswith("model -> output\n")


def test_compare(tmp_path):
    quantized = qcc.quantize(DIGITS, tmp_path / "out.onnx")
    comparison = qcc.compare(DIGITS, quantized.model, eval=[(x, 0) for x in SAMPLES])
    [score] = comparison.accuracy.scores
    expected = measure_accuracy(DIGITS, quantized.output, [{"pairs": x} for x in SAMPLES])
    assert (score.name, score.sqnr) == ("logits", pytest.approx(expected, abs=0.1))
    assert comparison.accuracy.samples == len(SAMPLES)
    assert "Conv" in {layer.op for layer in comparison.layers}
    with pytest.raises(qcc.LimitError) as caught:
        qcc.compare(DIGITS, quantized.output, eval=SAMPLES, min_sqnr=150)
    assert caught.value.report.json["accuracy"]["floor"] == 150


def test_explain():
    explanation = qcc.explain(DIGITS, "op:Conv", calib=SAMPLES, plain=True, exclude="conv1")
    first, second = (node.decisions[0] for node in explanation.nodes)
    assert (first.verdict, first.grants, second.verdict) == ("excluded", (), "quantized")
    assert {grant.value: grant.type for grant in second.grants}["kernel2"] == "s8"
    [rule] = qcc.explain(DIGITS, rule="matmul_integer", plain=True).rules
    assert [site.name for site in rule.fired] == ["logits"]


def test_lint_returns_errors_as_findings():
    model = qcc.quantize(DIGITS, plain=True).model
    assert qcc.lint(model).is_compatible
    result = qcc.lint(model, target="tensorrt")
    assert not result.is_compatible and result.findings[0].nodes
    with pytest.raises(qcc.UsageError, match="absent"):
        qcc.lint(model, target="absent")


def test_progress_callback():
    reports = []
    result = qcc.quantize(DIGITS, calib=list(SAMPLES), plain=True, progress=reports.append)
    assert reports[7] == qcc.Progress("reading samples", 8, 8)
    assert "calibrating" in {report.task for report in reports}
    assert "calibrating" not in result.summary


def test_exception_in_progress_callback_stops_the_run(tmp_path):
    samples = SAMPLES.repeat(10_000, axis=0)
    with pytest.raises(ZeroDivisionError):
        qcc.quantize(DIGITS, tmp_path / "out.onnx", calib=samples, progress=lambda _: 1 / 0)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("environment", "progress", "is_shown"),
    [
        ("terminal", None, True),
        ("notebook", None, True),
        ("log", None, False),
        ("terminal", False, False),
        ("log", True, True),
    ],
)
def test_progress_bar(environment, progress, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(_progress, "INITIAL_DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: environment == "terminal")
    if environment == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    qcc.quantize(DIGITS, calib=SAMPLES, plain=True, progress=progress)
    text = capsys.readouterr().err
    assert ("\rcalibrating [" in text and text.endswith(" \r")) if is_shown else not text
