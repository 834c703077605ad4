"""The summary's `needs` row, and the JSON key `min_onnxruntime`."""

import json

import onnx
import pytest

from support.command import RULES, run_qcc, save_model, save_samples
from support.version_cases import CASES, MODELS


def get_release(model, *flags):
    report = json.loads(run_qcc("-r", RULES, model, "--dry-run", "--json", *flags).stdout)
    return report["min_onnxruntime"]


@pytest.mark.parametrize(("name", "flags", "expected"), CASES)
def test_reported_release_matches_the_verified_one(tmp_path, name, flags, expected):
    model, samples = MODELS[name]()
    flags = flags.replace("SAMPLES", str(save_samples(samples, tmp_path / "calib")))
    assert get_release(save_model(model, tmp_path / "model.onnx"), *flags.split()) == expected


@pytest.mark.parametrize(
    ("name", "flags", "row"),
    [
        ("cnn", "", "ONNX Runtime 1.15 or later; opset 17\n"),
        ("cnn_ir_10", "", "ONNX Runtime 1.18 or later, for IR version 10; opset 17\n"),
        ("cnn_opset_20", "", "ONNX Runtime 1.17 or later, for opset 20; opset 20\n"),
        (
            "vocabulary",
            "--bits 4",
            "1.23 or later, for com.microsoft.GatherBlockQuantized 'Gather_0';",
        ),
    ],
)
def test_row_names_the_cause(tmp_path, name, flags, row):
    model = save_model(MODELS[name]()[0], tmp_path / "model.onnx")
    assert row in run_qcc("-r", RULES, model, "--dry-run", *flags.split()).stderr


def test_operator_inside_a_local_function_counts(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1, "local": 1]>
        main (float[2, 8] x) => (float[2, 3, 4] y) { y = local.Windows(x) }
        <domain: "local", opset_import: ["com.microsoft": 1]>
        Windows (x) => (y) { y = com.microsoft.UnfoldTensor<size = 4, step = 2>(x) }""")
    assert get_release(save_model(model, tmp_path / "model.onnx")) == "1.20"


def test_hook_must_return_a_release(tmp_path):
    rules = tmp_path / "own.qrule"
    rules.write_text("lua { function find_node_release() return 23 end }")
    model = save_model(MODELS["cnn"]()[0], tmp_path / "model.onnx")
    assert "must return a release" in run_qcc("-r", RULES, "-r", rules, model, status=1).stderr
    assert not model.with_name("model.dynamic.onnx").exists()
