"""The warning for a result that is slower than float.

The slow results do hundreds of times the float model's work, so no test depends on the load.
"""

import json
import re
from pathlib import Path

import onnx
import pytest

from support.accuracy_models import create_row_samples, create_weight, run_compare
from support.command import run_qcc, save_model
from support.text_models import Case, i64

FAST_BODY = "h = MatMul(x, w0) g = MatMul(h, w1) y = MatMul(g, w2)"
SLOW_BODY = """h = MatMul(x, w0)
    wide = Expand(h, shape) copy = ReduceMax<axes = [0], keepdims = 0>(wide) g = MatMul(copy, w1)
    y = MatMul(g, w2)"""
SLOW_RULE = """use std
lower repeat_input {
  match   y = Softsign(x)
  rewrite y = Div(x, Add(Abs(ReduceMax(Expand(x, [2048, 16, 64])) { axes: [0], keepdims: 0 }), 1.0))
}
"""


def write_models(directory: Path) -> tuple[Path, Path, Path]:
    """Returns the paths of a model, a slower equivalent with other node names, and samples."""
    weights = {f"w{index}": create_weight(index) for index in range(3)}
    paths = []
    for name, body, extra in (
        ("fast", FAST_BODY, {}),
        ("slow", SLOW_BODY, {"shape": i64([2048, 16, 64])}),
    ):
        (directory / name).mkdir()
        path, samples = Case(body, create_row_samples(2), **weights, **extra).write(
            directory / name
        )
        model = onnx.load(path)
        for node in model.graph.node:
            node.name = f'{name} "{node.output[0]}"'
        paths.append(save_model(model, path))
    return paths[0], paths[1], samples


def test_compare_names_the_slow_layer_and_leaves_no_file(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    fast, slow, samples = write_models(tmp_path)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.chdir(scratch)
    report = run_compare(fast, slow, samples)
    (warning,) = report["warnings"]
    assert re.findall(r"'(fast[^']*)' \(MatMul", warning) == ['fast "g"']
    assert report["accuracy"]["seconds"] > report["accuracy"]["float_seconds"]
    assert not list(scratch.iterdir())


def test_faster_result_gives_no_warning(tmp_path: Path) -> None:
    fast, slow, samples = write_models(tmp_path)
    assert not run_compare(slow, fast, samples)["warnings"]


@pytest.mark.parametrize(
    ("flags", "expects_warning"),
    [([], True), (["--target", "openvino"], False), (["--mode", "fp16"], False)],
)
def test_warning_is_only_for_cpu_targets(
    tmp_path: Path, flags: list[str], expects_warning: bool
) -> None:
    body = "h = MatMul(x, w) y = Softsign(h)"
    model, samples = Case(body, create_row_samples(2), w=create_weight(0)).write(tmp_path)
    rules = tmp_path / "slow.qrule"
    rules.write_text(SLOW_RULE)
    process = run_qcc(model, "-r", rules, "--calib", samples, "--eval", samples, "--json", *flags)
    warnings = [text for text in json.loads(process.stdout)["warnings"] if "speed" in text]
    assert len(warnings) == expects_warning
    assert all("most time is lost in" in text for text in warnings)
