"""The mixed-precision search: sensitive layers fall back until the result meets --min-sqnr."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from support.accuracy_models import (
    WIDTH,
    build_argmax_model,
    build_concatenated_heads,
    build_detector,
    build_matmul_chain,
    build_recurrent_model,
    build_two_head_model,
    create_outlier_weight,
    create_row_samples,
    create_weight,
    create_zero_column_weight,
    get_scores,
    rename_values,
)
from support.command import run_qcc, save_samples
from support.graph_builder import Array
from support.inference import compute_sqnr, create_session, run_model
from support.inspection import load_constants
from support.text_models import FORMATS, Case, Result, f32, i64

VALIDATION_SAMPLES = create_row_samples(16, seed=900)
NO_SEARCH = ("--min-sqnr", "off")
# --plain disables GPTQ and smoothing, which could correct the layer before the search.
SEARCH_ONLY = ("--plain", "--min-sqnr", 20)


def find_fallback_weights(result: Result) -> set[str]:
    """Returns the names of the weights that fell back to 16-bit storage or to float."""
    constants = load_constants(result.path).items()
    fallback_names = (
        name for name, array in constants if array.size == WIDTH**2 and array.itemsize > 1
    )
    return {name.removesuffix("_quantized") for name in fallback_names}


def run_float_and_quantized(result: Result) -> tuple[Array, Array]:
    """Returns the first output of the float model and of the result, on validation samples."""
    expected, actual = (
        np.concatenate([outputs[0] for outputs in run_model(path, VALIDATION_SAMPLES)])
        for path in (result.path.with_name("float.onnx"), result.path)
    )
    return expected, actual


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("sensitive_layer", [1, 3, 5])
def test_only_the_sensitive_layer_falls_back(
    tmp_path: Path, mode: str, sensitive_layer: int
) -> None:
    case = build_matmul_chain(create_row_samples(16), sensitive_layer)
    assert case.quantize(tmp_path, mode, "--plain").measure_sqnr(VALIDATION_SAMPLES) < 10
    result = case.quantize(tmp_path, mode, *SEARCH_ONLY)
    assert find_fallback_weights(result) == {f"w{sensitive_layer}"}
    assert result.report["accuracy"]["raised"] == 1
    assert result.measure_sqnr(VALIDATION_SAMPLES) > 20


def test_weight_falls_back_to_16_bits_before_float(tmp_path: Path) -> None:
    for threshold, dtype in ((20, np.int16), (40, np.float32)):
        case = build_matmul_chain(create_row_samples(16), sensitive_layer=3)
        result = case.quantize(
            tmp_path, "dynamic", "--eval", case.write(tmp_path)[1], "--min-sqnr", threshold
        )
        constants = load_constants(result.path)
        assert constants.get("w3_quantized", constants.get("w3")).dtype == dtype
        assert result.measure_sqnr(VALIDATION_SAMPLES) > threshold


def test_default_threshold_is_20_db(tmp_path: Path) -> None:
    result = build_matmul_chain(create_row_samples(16), sensitive_layer=2).quantize(tmp_path, "qdq")
    assert result.report["accuracy"]["floor"] == 20
    assert result.measure_sqnr(VALIDATION_SAMPLES) > 20


def test_accurate_model_has_no_fallbacks(tmp_path: Path) -> None:
    case = build_matmul_chain(create_row_samples(16))
    result = case.quantize(tmp_path, "qdq")
    measured = result.report["accuracy"]
    assert (measured["raised"], measured["validated"]) == (0, True)
    assert (result.report["samples"], measured["samples"]) == (12, 4)
    validation_samples = [case.samples[index] for index in (2, 4, 11, 13)]  # one per stratum
    assert measured["worst"] == pytest.approx(result.measure_sqnr(validation_samples), abs=0.3)
    assert not find_fallback_weights(result)


@pytest.mark.parametrize("threshold", [33, 37, 42, 48])
def test_threshold_holds_on_new_samples(tmp_path: Path, threshold: int) -> None:
    result = build_matmul_chain(create_row_samples(32), depth=10).quantize(
        tmp_path, "qdq", "--min-sqnr", threshold
    )
    assert result.report["accuracy"]["raised"] > 0
    assert threshold - 1 < result.measure_sqnr(VALIDATION_SAMPLES) < threshold + 4


def test_eval_flag_leaves_all_calibration_samples_for_calibration(tmp_path: Path) -> None:
    validation_directory = save_samples(VALIDATION_SAMPLES, tmp_path / "eval")
    result = build_matmul_chain(create_row_samples(8)).quantize(
        tmp_path, "qdq", "--eval", validation_directory
    )
    assert (result.report["samples"], result.report["accuracy"]["samples"]) == (
        8,
        len(VALIDATION_SAMPLES),
    )
    assert result.report["accuracy"]["worst"] == pytest.approx(
        result.measure_sqnr(VALIDATION_SAMPLES), abs=0.3
    )


def test_single_sample_is_not_validated(tmp_path: Path) -> None:
    case = build_matmul_chain(create_row_samples(1), sensitive_layer=3)
    result = case.quantize(tmp_path, "qdq", *SEARCH_ONLY)
    assert not result.report["accuracy"]["validated"]
    assert "not validated" in result.messages
    assert result.measure_sqnr() > 20


@pytest.mark.parametrize(
    "flags", [("--mode", "dynamic"), ("--bits", 8)], ids=["dynamic", "weights"]
)
@pytest.mark.parametrize("source", ["--calib", "--eval"])
def test_search_runs_in_dynamic_and_weight_only_modes(
    tmp_path: Path, flags: tuple[object, ...], source: str
) -> None:
    case = build_matmul_chain(create_row_samples(16), sensitive_layer=3)
    model, samples = case.write(tmp_path)
    output = model.with_name("quantized.onnx")
    process = run_qcc(model, "-o", output, source, samples, "--json", *flags, *SEARCH_ONLY)
    result = Result(case, output, json.loads(process.stdout), process.stderr)
    assert find_fallback_weights(result) == {"w3"}
    assert result.measure_sqnr(VALIDATION_SAMPLES) > 20


# Output selection


def test_detector_is_evaluated_before_nms(tmp_path: Path) -> None:
    result = build_detector(create_row_samples(16)).quantize(tmp_path, "qdq", *SEARCH_ONLY)
    scores = get_scores(result.report)
    assert not scores["kept"]["judged"] and 0 <= scores["kept"]["agreement"] <= 1
    proxy_scores = [score for score in scores.values() if score.get("stands_for") == "kept"]
    assert len(proxy_scores) == 2 and all(
        score["judged"] and score["sqnr"] > 20 for score in proxy_scores
    )
    assert find_fallback_weights(result) == {"ws"}
    assert [output.name for output in create_session(result.path).get_outputs()] == ["kept"]


def test_token_ids_are_evaluated_at_their_logits(tmp_path: Path) -> None:
    case = build_argmax_model(create_row_samples(16))
    assert (
        np.mean(np.equal(*run_float_and_quantized(case.quantize(tmp_path, "qdq", "--plain")))) < 0.5
    )
    result = case.quantize(tmp_path, "qdq", *SEARCH_ONLY)
    scores = get_scores(result.report)
    assert scores["raw"]["stands_for"] == "ids"
    assert scores["ids"]["agreement"] > 0.9
    assert np.mean(np.equal(*run_float_and_quantized(result))) > 0.9


def test_concatenated_outputs_are_evaluated_separately(tmp_path: Path) -> None:
    case = build_concatenated_heads(create_row_samples(16))
    expected, actual = run_float_and_quantized(case.quantize(tmp_path, "qdq", "--plain"))
    assert compute_sqnr(expected, actual) > 25 and compute_sqnr(expected[:, 4:], actual[:, 4:]) < 15
    expected, actual = run_float_and_quantized(case.quantize(tmp_path, "qdq", *SEARCH_ONLY))
    assert compute_sqnr(expected[:, 4:], actual[:, 4:]) > 20


def test_layer_after_topk_is_evaluated(tmp_path: Path) -> None:
    body = """top, ids = TopK<axis = 0>(x, k) h = MatMul(top, w0) y = MatMul(h, w1)"""
    case = Case(
        body,
        create_row_samples(16),
        k=i64([8]),
        w0=create_zero_column_weight(0),
        w1=create_outlier_weight(1),
    )
    for flags in ((), ("--judge", "y")):
        assert (
            case.quantize(tmp_path, "qdq", *SEARCH_ONLY, *flags).measure_sqnr(VALIDATION_SAMPLES)
            > 20
        )


def test_judge_flag_excludes_other_outputs(tmp_path: Path) -> None:
    case = build_two_head_model("", "boxes scores", create_row_samples(16))
    assert case.quantize(tmp_path, "qdq", *SEARCH_ONLY).report["accuracy"]["raised"] == 1
    result = case.quantize(tmp_path, "qdq", *SEARCH_ONLY, "--judge", "box*")
    scores = get_scores(result.report)
    assert result.report["accuracy"]["raised"] == 0
    assert scores["boxes"]["judged"] and not scores["scores"]["judged"]


def test_kl_metric_is_invariant_to_a_logit_offset(tmp_path: Path) -> None:
    case = build_two_head_model(
        "logits = Add(raw, offset)", "logits", create_row_samples(16), offset=f32(1000)
    )
    flags = (*SEARCH_ONLY, "--exclude", "op:Add")
    assert case.quantize(tmp_path, "qdq", "--plain", "--exclude", "op:Add").measure_sqnr() > 20
    result = case.quantize(tmp_path, "qdq", *flags, "--judge", "logits:kl")
    assert find_fallback_weights(result) == {"ws"}
    assert 0 < get_scores(result.report)["logits"]["kl"] < 0.005


def test_each_model_uses_its_own_carried_state(tmp_path: Path) -> None:
    def run_with_state(model: Path) -> Array:
        session, states = create_session(model), [np.zeros((16, WIDTH), np.float32)]
        for sample in case.samples:
            states += session.run(None, {"x": sample["x"], "state": states[-1]})
        return np.stack(states)

    def measure_stateful_sqnr(result: Result) -> float:
        return compute_sqnr(
            run_with_state(result.path.with_name("float.onnx")), run_with_state(result.path)
        )

    case = build_recurrent_model(64)
    without_search = case.quantize(tmp_path, "qdq", "--plain", "--carry", "next=state")
    assert measure_stateful_sqnr(without_search) < 28
    result = case.quantize(tmp_path, "qdq", "--plain", "--carry", "next=state", "--min-sqnr", 30)
    assert result.report["accuracy"]["raised"] > 0
    assert measure_stateful_sqnr(result) > 30


def test_nan_output_cannot_meet_the_threshold(tmp_path: Path) -> None:
    body = "h = MatMul(x, w) y = Add(h, nan)"
    model, samples = Case(body, create_row_samples(8), w=create_weight(0), nan=f32(np.nan)).write(
        tmp_path
    )
    flags = (model, "--mode", "dynamic", "--eval", samples, "--dry-run")
    assert "output 'y' is unknown" in run_qcc(*flags).stderr
    assert "cannot be verified" in run_qcc(*flags, "--min-sqnr", 20, status=3).stderr


# Limits and errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((*SEARCH_ONLY, "--max-size", 30), "the result that meets --min-sqnr 20 is"),
        (("--max-size", 5), "exceeds --max-size 5"),
        (("--min-sqnr", 150), "no quantized configuration meets --min-sqnr 150"),
    ],
)
def test_missed_limit_writes_nothing(tmp_path: Path, flags: Any, message: str) -> None:
    model, samples = build_matmul_chain(create_row_samples(16), sensitive_layer=3).write(tmp_path)
    output, rules = tmp_path / "out.onnx", tmp_path / "saved.qrule"
    output.write_bytes(b"as it was")
    flags = (*flags, "--calib", samples, "--save-rules", rules, "--json")
    report = json.loads(run_qcc(model, "-o", output, *flags, status=3).stdout)
    assert message in report["error"]
    assert output.read_bytes() == b"as it was" and not rules.exists()


def test_feasible_max_size_is_met(tmp_path: Path) -> None:
    report = (
        build_matmul_chain(create_row_samples(16), sensitive_layer=3)
        .quantize(tmp_path, "qdq", *SEARCH_ONLY, "--max-size", 48)
        .report
    )
    assert report["size_after"] <= 0.48 * report["size_before"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--min-sqnr 30", "--min-sqnr has no effect"),
        ("--judge y", "--judge has no effect"),
        ("--save-rules saved.qrule", "--save-rules has no effect"),
        ("--calib random --min-sqnr 30", "--min-sqnr has no effect"),
        ("--mode dynamic --calib calib --eval calib", "--calib has no effect"),
        ("--calib calib --judge nothing", "'nothing' matches no output"),
        ("--calib calib --min-sqnr loud", "--min-sqnr loud"),
        ("--calib calib --min-sqnr nan", "--min-sqnr nan"),
    ],
)
def test_ineffective_and_invalid_flags_are_rejected(
    tmp_path: Path, flags: str, message: str
) -> None:
    model, _ = build_matmul_chain(create_row_samples(8)).write(tmp_path)
    assert message in run_qcc(model, *flags.split(), status=2, cwd=model.parent).stderr
    assert sorted(path.name for path in model.parent.iterdir()) == ["calib", "float.onnx"]


def test_min_sqnr_off_calibrates_on_all_samples_without_fallbacks(tmp_path: Path) -> None:
    result = build_matmul_chain(create_row_samples(16), sensitive_layer=3).quantize(
        tmp_path, "qdq", *NO_SEARCH
    )
    assert result.report["samples"] == 16 and not find_fallback_weights(result)


# Saved rules

SPECIAL_NAMES = [
    'a "quoted" \\ name',
    "*",
    "tab\there\r\nand {braces} # too",
    "名前/é:0",
    "\x1b[2J",
]


@pytest.mark.parametrize("mode", FORMATS)
@pytest.mark.parametrize("names", [[], SPECIAL_NAMES], ids=["usual", "odd"])
def test_saved_rules_give_the_same_bytes(tmp_path: Path, mode: str, names: list[str]) -> None:
    case = rename_values(
        build_matmul_chain(create_row_samples(16), sensitive_layer=3),
        {f"h{i}": name for i, name in enumerate(names)},
    )
    model, samples = case.write(tmp_path)
    first, second, rules = (
        tmp_path / "first.onnx",
        tmp_path / "again.onnx",
        tmp_path / "saved.qrule",
    )
    flags = (model, "--mode", mode, "--calib", samples, "--json")

    searched = run_qcc(*flags, "-o", first, "--min-sqnr", 44, "--save-rules", rules)
    assert json.loads(searched.stdout)["accuracy"]["raised"] > 3
    assert rules.read_text().startswith("use std\n")
    assert "no warnings" in run_qcc("check", rules).stderr

    for threshold in ((), ("--min-sqnr", 44)):
        replayed = run_qcc(*flags, "-o", second, "-r", rules, *threshold)
        assert json.loads(replayed.stdout)["accuracy"]["raised"] == 0
        assert second.read_bytes() == first.read_bytes()


def test_search_does_not_depend_on_threads(tmp_path: Path) -> None:
    case = build_matmul_chain(create_row_samples(16), sensitive_layer=3)
    one, two = (case.quantize(tmp_path, "qdq", "--min-sqnr", 40, "-j", n) for n in (1, 2))
    assert one.path.read_bytes() == two.path.read_bytes()


def test_all_zero_samples_cannot_meet_the_threshold(tmp_path: Path) -> None:
    zeros = [{"x": np.zeros((16, WIDTH), np.float32)}] * 8
    model, samples = Case("y = MatMul(x, w)", zeros, w=create_weight(0)).write(tmp_path)
    flags = (model, "--calib", samples, "--dry-run")
    assert "output 'y' is unknown" in run_qcc(*flags).stderr
    assert "cannot be verified" in run_qcc(*flags, "--min-sqnr", 20, status=3).stderr


def test_calibration_samples_do_not_count_as_validation(tmp_path: Path) -> None:
    model, samples = build_matmul_chain(create_row_samples(8)).write(tmp_path)
    assert "not validated" in run_qcc(model, "--calib", samples, "--eval", samples).stderr
