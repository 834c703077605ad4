"""Ranges files and rule files that users stored with the release at commit c949952."""

import json
import shutil
import tarfile

import pytest

from support.command import RULES, quantize_model, run_qcc, save_samples
from support.inference import measure_accuracy
from support.inspection import count_operators
from support.released_models import CASES, FLAG_SETS, RELEASED_DATA


@pytest.fixture(scope="module")
def released_rules(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED_DATA / "rules.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "rules"


def copy_model(name, directory):
    return shutil.copy(RELEASED_DATA / f"{name}.onnx", directory / "model.onnx")


@pytest.mark.parametrize("label", FLAG_SETS)
@pytest.mark.parametrize("name", CASES)
def test_released_ranges_apply(name, label, tmp_path):
    model, ranges = copy_model(name, tmp_path), RELEASED_DATA / f"{name}.{label}.ranges"
    flags = ("--ranges", ranges, *FLAG_SETS[label], "--json")
    report = json.loads(run_qcc(model, "-o", tmp_path / "quantized.onnx", *flags).stdout)
    assert report["samples"] == len(CASES[name]().samples)
    # Release 0.1.0 folded a node that is now kept, so the adjacent values have no statistics.
    has_unsound_fold = name in ("large_offset", "default_input")
    assert ["stay in float" in text for text in report["warnings"]] == [True] * has_unsound_fold
    assert has_unsound_fold or count_operators(tmp_path / "quantized.onnx")["QuantizeLinear"] >= 2


@pytest.mark.parametrize("name", CASES)
def test_released_ranges_give_an_accurate_model(name, tmp_path):
    model = copy_model(name, tmp_path)
    quantized = quantize_model(model, "--ranges", RELEASED_DATA / f"{name}.default.ranges")
    assert measure_accuracy(model, quantized, CASES[name]().samples) > 20


@pytest.mark.parametrize("name", CASES)
def test_released_ranges_apply_with_released_rules(name, released_rules, tmp_path):
    model, output = copy_model(name, tmp_path), tmp_path / "quantized.onnx"
    ranges = RELEASED_DATA / f"{name}.default.ranges"
    run_qcc("-r", released_rules, model, "--ranges", ranges, "-o", output)
    assert count_operators(output)["QuantizeLinear"] >= 2


@pytest.mark.parametrize("name", CASES)
def test_released_ranges_apply_with_a_copy_of_the_standard_rules(name, tmp_path):
    model, ranges = copy_model(name, tmp_path), RELEASED_DATA / f"{name}.default.ranges"
    rules = shutil.copytree(RULES, tmp_path / "rules")
    expected = quantize_model(model, "--ranges", ranges).read_bytes()
    run_qcc("-r", rules, model, "--ranges", ranges, "-o", tmp_path / "actual.onnx")
    assert (tmp_path / "actual.onnx").read_bytes() == expected


def test_released_ranges_of_another_model_are_rejected(tmp_path):
    ranges = RELEASED_DATA / "default_input.default.ranges"
    process = run_qcc(copy_model("large_offset", tmp_path), "--ranges", ranges, status=1)
    assert "another model" in process.stderr


def test_released_rules_have_no_diagnostics_and_pass_their_examples(released_rules):
    assert "no errors, no warnings" in run_qcc("check", released_rules).stderr
    results = run_qcc("test", released_rules).stdout.splitlines()
    assert sum(line.startswith("ok") for line in results) > 200
    assert not [line for line in results if line.startswith("not ok")]


@pytest.mark.parametrize("mode", ["dynamic", "qdq", "qoperator", "weights", "fp16"])
def test_released_rules_quantize_and_measure(mode, released_rules, tmp_path):
    model, output = copy_model("loop", tmp_path), tmp_path / "quantized.onnx"
    samples = CASES["loop"]().samples
    flags = ("--mode", mode, "--calib", save_samples(samples, tmp_path / "calib"), "--json")
    report = json.loads(run_qcc("-r", released_rules, model, "-o", output, *flags).stdout)
    assert report["quantized"] and report["accuracy"]["worst"] > 20
    assert measure_accuracy(model, output, samples) > 20


@pytest.mark.parametrize("name", ["folded_convs", "loop"])
def test_stored_ranges_of_format_2_apply(name, tmp_path):
    model, ranges = copy_model(name, tmp_path), RELEASED_DATA.parent / f"ranges2/{name}.ranges"
    report = json.loads(run_qcc(model, "--ranges", ranges, "--json").stdout)
    assert report["quantized"] and not report["warnings"]
    assert measure_accuracy(model, tmp_path / "model.qdq.onnx", CASES[name]().samples) > 20


@pytest.mark.parametrize("name", CASES)
def test_converted_ranges_give_the_same_bytes(name, tmp_path):
    model, released = copy_model(name, tmp_path), RELEASED_DATA / f"{name}.default.ranges"
    run_qcc("calibrate", model, "--ranges", released, "-o", tmp_path / "converted")
    expected = quantize_model(model, "--ranges", released).read_bytes()
    assert quantize_model(model, "--ranges", tmp_path / "converted").read_bytes() == expected
