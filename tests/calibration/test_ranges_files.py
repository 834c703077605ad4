"""Ranges files and TensorRT tables: saving, merging and validating calibration statistics."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest

from support.command import (
    RULES,
    calibrate_abs_max,
    quantize_model,
    run_qcc,
    save_samples,
)
from support.released_models import build_folded_convs
from support.text_models import FORMATS, Case, create_samples, draw_uniform, f32, i64

SAMPLES = [{"x": draw_uniform(1, 4, 8, 8, seed=i) * f32(1 + i % 5) ** 2} for i in range(9)]
BODY = "a = Conv(x, W); r = Relu(a); y = Conv(r, V)"
WEIGHTS = {"W": draw_uniform(4, 4, 3, 3) * f32([[[[1]]], [[[1]]], [[[0.1]]], [[[0.01]]]])}
WEIGHTS["V"] = draw_uniform(4, 4, 1, 1) * f32([[[1]], [[1]], [[10]], [[100]]])
CASE = Case(BODY, SAMPLES, **WEIGHTS)


def save_ranges(model, output, *flags):
    run_qcc("calibrate", "-r", RULES, model, "-o", output, *flags)
    return output


@pytest.fixture(scope="module")
def saved_parts(tmp_path_factory):
    """Returns the model, its samples, and ranges files for three unequal subsets of them."""
    model, calib = CASE.write(tmp_path_factory.mktemp("saved"))
    parts = []
    for index, samples in enumerate((SAMPLES[:1], SAMPLES[1:6], SAMPLES[6:])):
        part = save_samples(samples, model.with_name(f"part{index}"))
        parts.append(save_ranges(model, part.with_suffix(".ranges"), "--calib", part, "--plain"))
    return model, calib, parts


def build_ranges_flags(paths):
    return [argument for path in paths for argument in ("--ranges", path)]


def get_ranges_error(model, path, *flags):
    return run_qcc("-r", RULES, model, "--ranges", path, "--dry-run", *flags, status=1).stderr


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("method", ["minmax", "moving-average", "percentile", "entropy", "mse"])
def test_merged_ranges_give_the_same_bytes_as_one_run(method, mode, saved_parts):
    model, calib, parts = saved_parts
    flags = ("--plain", "--method", method, "--mode", mode)
    expected = quantize_model(model, *flags, "--calib", calib).read_bytes()
    assert quantize_model(model, *flags, *build_ranges_flags(parts)).read_bytes() == expected
    if method != "moving-average":
        assert (
            quantize_model(model, *flags, *build_ranges_flags(parts[::-1])).read_bytes() == expected
        )
    assert quantize_model(model, *flags, *build_ranges_flags(parts[:1])).read_bytes() != expected


def test_files_merge_into_one_and_with_more_samples(saved_parts, tmp_path):
    model, calib, parts = saved_parts
    flags = ("--plain", "--method", "percentile", "-D", "percentile=99")
    expected = quantize_model(model, *flags, "--calib", calib).read_bytes()
    merged = save_ranges(model, tmp_path / "merged", "--plain", *build_ranges_flags(parts[:2]))
    rest = parts[2].with_suffix("")
    assert (
        quantize_model(model, *flags, "--ranges", merged, "--calib", rest).read_bytes() == expected
    )


def test_statistics_are_independent_of_thread_count(tmp_path):
    model, calib = Case("y = Relu(x)", create_samples(300, 1000)).write(tmp_path)
    one, three = (save_ranges(model, tmp_path / j, "--calib", calib, "-j", j) for j in "13")
    assert one.read_bytes() == three.read_bytes()


DATA_MOVEMENT_BODY = """
    r = Relu(x); t = Transpose(r); f = Flatten(t); u = Unsqueeze(f, zero); s = Squeeze(u, zero);
    d = DepthToSpace<blocksize = 2>(x); e = SpaceToDepth<blocksize = 2>(d); y = Reshape(e, flat);
    n = Sub(x, nine); z = Relu(n);
    l = Loop(three, "") <body = b (int64 i, bool on) => (bool more, TYPE[1, 4, 30, 30] o) {
        more = Identity(on) o = Relu(x) }>"""


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float16, "float16")])
def test_shared_statistics_equal_separately_collected_ones(dtype, name, tmp_path):
    samples = [{"x": sample["x"].astype(dtype)} for sample in create_samples(1, 4, 30, 30)]
    samples[1]["x"].flat[:5] = np.nan, np.inf, -np.inf, 0, -0.0
    constants = {"zero": i64([0]), "flat": i64([-1]), "three": i64(3), "nine": np.array(9, dtype)}
    case = Case(DATA_MOVEMENT_BODY.replace("TYPE", name), samples, "s y z l", **constants)
    model, calib = case.write(tmp_path)

    unshared_rules = shutil.copytree(RULES, tmp_path / "rules")
    removed = 0
    for path in unshared_rules.glob("schema/*.qrule"):
        text, count = re.subn(r" shared x\b", "", path.read_text())
        path.write_text(text)
        removed += count
    assert removed
    run_qcc(
        "calibrate",
        "-r",
        unshared_rules,
        model,
        "--calib",
        calib,
        "--plain",
        "-o",
        tmp_path / "alone",
    )
    shared = save_ranges(model, tmp_path / "shared", "--calib", calib, "--plain")
    assert shared.read_bytes() == (tmp_path / "alone").read_bytes()


def test_incorrect_shared_declaration_is_reported(tmp_path):
    model, calib = Case("y = Sigmoid(x)", create_samples(4, 8)).write(tmp_path)
    rules = tmp_path / "own.qrule"
    rules.write_text("op Sigmoid(x) -> y: x shared x")
    process = run_qcc("calibrate", "-r", RULES, "-r", rules, model, "--calib", calib, status=1)
    assert "Sigmoid says `shared`, but `y` has elements that are not in its input" in process.stderr


def test_ranges_apply_to_other_types_and_targets(saved_parts):
    model, calib, parts = saved_parts
    flags = ("--plain", "--activation-type", "s8", "--target", "cpu-vnni", "--per-tensor")
    expected = quantize_model(model, *flags, "--calib", calib).read_bytes()
    assert quantize_model(model, *flags, *build_ranges_flags(parts)).read_bytes() == expected


def test_ranges_are_independent_of_internal_names(saved_parts, tmp_path):
    renamed = Case("p = Conv(x, W); q = Relu(p); y = Conv(q, V)", SAMPLES, **WEIGHTS)
    model, calib = renamed.write(tmp_path)
    expected = quantize_model(model, "--plain", "--calib", calib).read_bytes()
    assert (
        quantize_model(model, "--plain", *build_ranges_flags(saved_parts[2])).read_bytes()
        == expected
    )


@pytest.mark.parametrize(
    "other",
    [
        Case(BODY, SAMPLES, W=WEIGHTS["W"] * f32(1.001), V=WEIGHTS["V"]),
        Case(BODY.replace("Relu", "Sigmoid"), SAMPLES, **WEIGHTS),
        Case(BODY.replace("Conv(x", "Conv<strides = [2, 2]>(x"), SAMPLES, **WEIGHTS),
    ],
    ids=["weight", "operator", "attribute"],
)
def test_ranges_of_another_model_are_rejected(other, saved_parts, tmp_path):
    assert "another model" in get_ranges_error(
        other.write(tmp_path)[0], saved_parts[2][0], "--plain"
    )


def test_rule_whose_values_have_no_statistics_is_not_applied(saved_parts):
    """Without --plain, the channels would be equalized, and the same names hold other values."""
    model, calib, parts = saved_parts
    output = model.with_name("skipped.onnx")
    process = run_qcc(model, *build_ranges_flags(parts), "-o", output)
    assert "rule `equalize_through_relu` is not applied" in process.stderr
    rules = model.with_name("unequalized.qrule")
    rules.write_text("use std\ndisable equalize_through_relu")
    all_ranges = save_ranges(model, model.with_name("whole.ranges"), "-r", rules, "--calib", calib)
    expected = quantize_model(model, "-r", rules, "--ranges", all_ranges)
    assert output.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize(
    "rule", ["fold_batch_norm_into_conv", "equalize_through_relu", "fuse_hard_swish"]
)
@pytest.mark.parametrize("is_disabled_when_saving", [False, True])
def test_ranges_stay_usable_after_a_rule_change(rule, is_disabled_when_saving, tmp_path):
    case = build_folded_convs()
    model, calib = case.write(tmp_path)
    (tmp_path / "changed.qrule").write_text(f"use std\ndisable {rule}")
    changed = ("-r", tmp_path / "changed.qrule")
    saving, loading = (changed, ()) if is_disabled_when_saving else ((), changed)
    path = save_ranges(model, tmp_path / "saved", "--calib", calib, *saving)
    report = json.loads(run_qcc(model, "--ranges", path, "--json", *loading).stdout)
    assert report["quantized"]["Conv"] == 3
    assert all("is not applied" in warning for warning in report["warnings"])


def test_different_averaging_constant_is_rejected(saved_parts):
    flags = ("--plain", "--method", "moving-average", "-D", "averaging=0.5")
    assert "0.01, not 0.5" in get_ranges_error(saved_parts[0], saved_parts[2][0], *flags)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda b: b.replace(b"qcc ranges\x10\x02", b"qcc ranges\x10\x63"), "format version 99"),
        (lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], "is corrupt"),
        (lambda b: b[: len(b) // 2], "not a ranges file"),
        (lambda b: b"", "not a ranges file"),
        (lambda b: CASE.model.SerializeToString(), "not a ranges file"),
    ],
    ids=["version", "bit", "half", "empty", "model"],
)
def test_corrupt_ranges_file_is_rejected(corrupt, message, saved_parts, tmp_path):
    (tmp_path / "corrupt").write_bytes(corrupt(saved_parts[2][0].read_bytes()))
    assert message in get_ranges_error(saved_parts[0], tmp_path / "corrupt", "--plain")


def test_ranges_from_random_samples_mark_the_model(saved_parts, tmp_path):
    random_ranges = save_ranges(saved_parts[0], tmp_path / "random", "--calib", "random", "--plain")
    result = onnx.load(
        quantize_model(
            saved_parts[0], "--plain", *build_ranges_flags([random_ranges, *saved_parts[2]])
        )
    )
    assert any("unfit to deploy" in entry.value for entry in result.metadata_props)


# TensorRT's table


@pytest.mark.parametrize("method", ["minmax", "moving-average", "percentile", "entropy", "mse"])
def test_tensorrt_table_holds_the_maximum_magnitude(method, tmp_path):
    case = Case(
        "y = MatMul(x, W)", create_samples(512, 8, low=-10), W=2 * np.eye(8, dtype=np.float32)
    )
    model, calib = case.write(tmp_path)
    abs_max = calibrate_abs_max(model, "--calib", calib, "--method", method)
    assert abs_max == pytest.approx({"x": 10, "y": 20}, rel=0.02)


def test_tensorrt_table_describes_the_unmodified_model(saved_parts):
    """TensorRT reads the input model, in which no channel is equalized."""
    model, calib, _ = saved_parts
    flags = ("--calib", calib, "--method", "minmax")
    assert calibrate_abs_max(model, *flags) == calibrate_abs_max(model, *flags, "--plain")
