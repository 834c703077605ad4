"""`qcc compare` on the results of qcc and ONNX Runtime's quantizer, checked against NumPy."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from onnxruntime import quantization

from support.accuracy_models import (
    build_argmax_model,
    build_concatenated_heads,
    build_detector,
    build_matmul_chain,
    build_recurrent_model,
    create_outlier_weight,
    create_row_samples,
    create_weight,
    create_zero_column_weight,
    get_scores,
    rename_values,
    run_compare,
)
from support.command import measure_peak_megabytes, quantize_model, run_qcc, save_model
from support.graph_builder import Array, Sample
from support.inference import compute_sqnr, run_model, run_reference_evaluator
from support.inspection import count_operators
from support.text_models import Case, draw_uniform, f32, i64

QUANTIZERS = ["qdq", "qoperator", "dynamic", "weights", "fp16", "QDQ", "QOperator"]


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: list[Sample]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self.samples, None)


def quantize_with(quantizer: str, case: Case, directory: Path) -> tuple[Path, Path, Path]:
    """`quantizer` is a qcc mode or an ONNX Runtime format. Returns run_compare's paths."""
    model, samples = case.write(directory)
    if quantizer.islower():
        flags = {"qdq": ("--calib", samples), "qoperator": ("--calib", samples)}.get(quantizer, ())
        return model, quantize_model(model, "--mode", quantizer, "--plain", *flags), samples
    output = model.with_name("quantized.onnx")
    quantization.quantize_static(
        model,
        output,
        Reader(case.samples),
        quantization.QuantFormat[quantizer],
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QUInt8,
    )
    return model, output, samples


def run_and_concatenate(model: Path, samples: list[Sample]) -> Array:
    return np.concatenate([outputs[0] for outputs in run_model(model, samples)])


def get_layers(report: Any) -> dict[str, Any]:
    return {layer["name"]: layer for layer in report["layers"]}


@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_metrics_match_numpy(tmp_path: Path, quantizer: str) -> None:
    case = build_matmul_chain(create_row_samples(5), depth=4)
    model, quantized, samples = quantize_with(quantizer, case, tmp_path)
    report = run_compare(model, quantized, samples)
    expected, actual = (
        run_and_concatenate(model, case.samples),
        run_and_concatenate(quantized, case.samples),
    )
    if quantizer == "fp16":
        actual = np.concatenate(
            [outputs[0] for outputs in run_reference_evaluator(quantized, case.samples)]
        )
    a, b = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()

    score = get_scores(report)["y"]
    assert score["sqnr"] == pytest.approx(compute_sqnr(expected, actual), abs=0.05)
    assert score["cosine"] == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=1e-5)
    assert "agreement" not in score
    assert report["size_before"] == model.stat().st_size
    assert report["size_after"] == quantized.stat().st_size
    assert report["accuracy"]["seconds"] > 0 and report["accuracy"]["float_seconds"] > 0

    assert list(get_layers(report)) == ["x", "h0", "h1", "h2", "y"]
    layer_sqnrs = [layer["sqnr"] for layer in report["layers"]]
    assert layer_sqnrs[0] > layer_sqnrs[1] > layer_sqnrs[-1] > 10
    assert layer_sqnrs[-1] == pytest.approx(score["sqnr"], abs=0.3)


@pytest.mark.parametrize("quantizer", ["qdq", "qoperator", "dynamic", "QDQ", "QOperator"])
def test_layer_sqnr_locates_the_sensitive_layer(tmp_path: Path, quantizer: str) -> None:
    layers = get_layers(
        run_compare(
            *quantize_with(
                quantizer, build_matmul_chain(create_row_samples(4), sensitive_layer=3), tmp_path
            )
        )
    )
    assert layers["h2"]["sqnr"] > 28 and layers["h3"]["sqnr"] < 10
    assert layers["h3"]["sqnr_before"] == pytest.approx(layers["h2"]["sqnr"])


@pytest.mark.parametrize("quantizer", ["qdq", "qoperator", "QDQ", "QOperator"])
def test_relu_folded_into_a_range_is_not_counted_as_error(tmp_path: Path, quantizer: str) -> None:
    body = "h = MatMul(x, w0) r = Relu(h) y = MatMul(r, w1)"
    case = Case(body, create_row_samples(4), w0=create_weight(0), w1=create_weight(1))
    layers = get_layers(run_compare(*quantize_with(quantizer, case, tmp_path)))
    assert list(layers) == ["x", "r", "y"]
    assert layers["r"]["sqnr"] > 30 and layers["r"]["range"][0] == 0


def test_layers_in_branches_with_the_same_names(tmp_path: Path) -> None:
    body = """y = If(flag) <
        then_branch = a () => (float[16, 64] out) { h = MatMul(x, w0) out = MatMul(h, w1) },
        else_branch = b () => (float[16, 64] out) { h = MatMul(x, w2) out = MatMul(h, w3) }>"""
    samples = [
        sample | {"flag": np.array(i % 2 == 0)} for i, sample in enumerate(create_row_samples(4))
    ]
    case = Case(
        body,
        samples,
        w0=create_zero_column_weight(0),
        w1=create_outlier_weight(1),
        w2=create_weight(2),
        w3=create_weight(3),
    )
    report = run_compare(*quantize_with("dynamic", case, tmp_path))
    worse, better = sorted(layer["sqnr"] for layer in report["layers"] if layer["name"] == "out")
    assert worse < 10 and better > 30


def test_text_table_shows_metrics_and_escapes_names(tmp_path: Path) -> None:
    case = rename_values(build_matmul_chain(create_row_samples(4)), {"h1": "clear\x1b[2J"})
    model, quantized, samples = quantize_with("qdq", case, tmp_path)
    table = run_qcc("compare", model, quantized, "--eval", samples).stdout
    score = get_scores(run_compare(model, quantized, samples))["y"]
    assert f"{score['accuracy']:.1f} dB   {score['cosine']:.5f}" in table
    assert "clear" in table and "\x1b" not in table
    assert "size" in table and "x the float model" in table
    assert not run_qcc("compare", model, quantized, "--eval", samples, "-q").stdout


def test_text_leads_with_the_layer_that_adds_the_most_error(tmp_path: Path) -> None:
    case = build_matmul_chain(create_row_samples(4), sensitive_layer=3)
    model, quantized, samples = quantize_with("QDQ", case, tmp_path)
    text = run_qcc("compare", model, quantized, "--eval", samples).stdout
    outputs, ranking, layers, _ = text.split("\n\n")
    assert outputs.split()[-1] == "y"
    assert ranking.splitlines()[2].split()[-1] == "h3"
    assert layers.splitlines()[2].split()[-1] == "x"


def test_large_activations_are_compared_through_a_file(tmp_path: Path) -> None:
    """Each activation takes 16 MB, so `h4` and `g` exceed the memory budget."""
    steps = " ".join(f"h{i + 1} = Neg(h{i})" for i in range(4))
    body = f"h0 = Expand(x, shape) {steps} g = Mul(h4, k) y = Gather(g, index)"
    (model, samples), (scaled, _) = (
        Case(body, create_row_samples(1), shape=i64([4096, 16, 64]), k=f32(k), index=i64(0)).write(
            tmp_path
        )
        for k in (1, 1.1)
    )
    layers = get_layers(run_compare(model, scaled, samples))
    assert layers["h4"]["sqnr"] > 150 and layers["g"]["sqnr"] == pytest.approx(20, abs=0.01)
    env = {"TMPDIR": str(tmp_path / "missing")}
    process = run_qcc("compare", model, scaled, "--eval", samples, status=1, env=env)
    assert "cannot keep activations in a temporary file" in process.stderr


def test_each_model_uses_its_own_carried_state(tmp_path: Path) -> None:
    operands = quantize_with("dynamic", build_recurrent_model(32), tmp_path)
    stateless, carried = run_compare(*operands), run_compare(*operands, "--carry", "next=state")
    assert carried["accuracy"]["worst"] < stateless["accuracy"]["worst"] - 6
    assert get_layers(carried)["next"]["sqnr"] == pytest.approx(carried["accuracy"]["worst"], abs=1)


def test_peak_memory_is_independent_of_sample_count(tmp_path: Path) -> None:
    def measure_peak(count: int) -> int:
        return measure_peak_megabytes(
            "compare", model, model, "--eval", samples, "--max-samples", count
        )

    body = "wide = Expand(x, shape) h = Relu(wide) y = ReduceMean<axes = [0]>(h)"
    model, samples = Case(body, create_row_samples(40), shape=i64([1024, 16, 64])).write(tmp_path)
    assert measure_peak(40) < measure_peak(4) + 50  # the layer outputs of one sample take 8 MB


# The --min-sqnr threshold


def test_min_sqnr_sets_the_exit_status(tmp_path: Path) -> None:
    operands = quantize_with("QDQ", build_matmul_chain(create_row_samples(4)), tmp_path)
    sqnr = run_compare(*operands)["accuracy"]["worst"]
    run_compare(*operands, "--min-sqnr", sqnr - 0.1)
    report = run_compare(*operands, "--min-sqnr", sqnr + 0.1, status=3)
    assert "'y' has an SQNR of" in report["error"] and report["layers"]


def test_no_threshold_applies_without_min_sqnr(tmp_path: Path) -> None:
    operands = quantize_with(
        "dynamic", build_matmul_chain(create_row_samples(4), sensitive_layer=3), tmp_path
    )
    assert run_compare(*operands)["accuracy"]["worst"] < 10
    run_compare(*operands, "--min-sqnr", "off")


@pytest.mark.parametrize("quantizer", ["qdq", "qoperator", "QDQ", "QOperator"])
@pytest.mark.parametrize(
    "build_case", [build_detector, build_argmax_model, build_concatenated_heads]
)
def test_min_sqnr_applies_to_proxy_tensors(tmp_path: Path, quantizer: str, build_case: Any) -> None:
    report = run_compare(
        *quantize_with(quantizer, build_case(create_row_samples(4)), tmp_path),
        "--min-sqnr",
        20,
        status=3,
    )
    assert any(score["sqnr"] < 15 for score in get_scores(report).values() if "stands_for" in score)


def test_quantized_input_of_argmax_is_matched_through_a_reshape(tmp_path: Path) -> None:
    body = "logits = MatMul(x, w) rows = Reshape(logits, shape) ids = ArgMax<axis = 1>(rows)"
    case = Case(body, create_row_samples(4), "ids", w=create_weight(1), shape=i64([-1, 16]))
    model, quantized, samples = quantize_with("qoperator", case, tmp_path)
    assert count_operators(quantized)["DequantizeLinear"] == 0
    report = run_compare(model, quantized, samples)
    proxies = [score for score in get_scores(report).values() if "stands_for" in score]
    assert proxies and all(score["sqnr"] > 30 for score in proxies)


def test_kl_divergence_matches_numpy(tmp_path: Path) -> None:
    def compute_log_probabilities(path: Path) -> Array:
        logits = run_and_concatenate(path, case.samples).astype(np.float64)
        return np.asarray(logits - np.log(np.exp(logits).sum(1, keepdims=True)))

    case = build_matmul_chain(create_row_samples(4))
    model, quantized, samples = quantize_with("weights", case, tmp_path)
    p, q = compute_log_probabilities(model), compute_log_probabilities(quantized)
    score = get_scores(run_compare(model, quantized, samples, "--judge", "y:kl"))["y"]
    assert score["kl"] == pytest.approx((np.exp(p) * (p - q)).sum(1).mean(), rel=1e-3)
    assert score["agreement"] == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)))


def test_error_after_topk_is_detected(tmp_path: Path) -> None:
    body = "top, ids = TopK<axis = 0>(x, k) h = MatMul(top, w0) y = MatMul(h, w1)"
    case = Case(
        body,
        create_row_samples(4),
        k=i64([8]),
        w0=create_zero_column_weight(0),
        w1=create_outlier_weight(1),
    )
    report = run_compare(*quantize_with("dynamic", case, tmp_path), "--min-sqnr", 20, status=3)
    assert "'y' has an SQNR of" in report["error"]


def test_min_sqnr_fails_without_a_matching_proxy_tensor(tmp_path: Path) -> None:
    model, samples = build_argmax_model(create_row_samples(4)).write(tmp_path)
    other = save_model(
        rename_values(build_argmax_model(create_row_samples(4)), {"raw": "other"}).model,
        tmp_path / "other.onnx",
    )
    assert get_scores(run_compare(model, other, samples))["ids"]["agreement"] == 1
    assert (
        "cannot be verified"
        in run_compare(model, other, samples, "--min-sqnr", 1, status=3)["error"]
    )
    run_compare(model, model, samples, "--min-sqnr", 100)


@pytest.mark.parametrize(
    ("original", "quantized"),
    [
        ("y = Relu(x)", "y = Add(x, nan)"),
        ("y = Add(x, nan)", "y = Add(x, nan)"),
        ("y = Relu(x)", "y = Transpose(x)"),
        ("y = Shape(x)", "y = Shape(x)"),
    ],
)
def test_unmeasurable_output_fails_min_sqnr(tmp_path: Path, original: str, quantized: str) -> None:
    model, samples = Case(original, create_row_samples(2), nan=f32(np.nan)).write(tmp_path)
    other, _ = Case(quantized, create_row_samples(2), nan=f32(np.nan)).write(tmp_path)
    run_compare(model, other, samples, "--min-sqnr", -50, status=3)


# Errors


@pytest.mark.parametrize(
    ("body", "sample", "message"),
    [
        ("z = Relu(x)", {"x": draw_uniform(16, 64)}, "lacks the output 'y'"),
        ("y = Relu(v)", {"v": draw_uniform(16, 64)}, "lacks the input 'x'"),
        ("y = Add(x, v)", {"x": draw_uniform(16, 64), "v": draw_uniform(1)}, "needs the input 'v'"),
        ("y = Relu(x)", {"x": draw_uniform(16, 32)}, "input 'x' has a different shape"),
        ("y = Relu(x)", {"x": draw_uniform(16, 64).astype(np.float16)}, "input 'x' is f32"),
        ("y = Cast<to = 7>(x)", {"x": draw_uniform(16, 64)}, "output 'y' is f32"),
    ],
)
def test_mismatched_inputs_and_outputs_are_rejected(
    tmp_path: Path, body: str, sample: Sample, message: str
) -> None:
    model, samples = Case("y = Relu(x)", create_row_samples(2)).write(tmp_path)
    other, _ = Case(body, [sample], body[0]).write(tmp_path)
    assert message in run_compare(model, other, samples, status=1)["error"]


def test_usage_errors(tmp_path: Path) -> None:
    model, samples = build_matmul_chain(create_row_samples(2)).write(tmp_path)
    assert "--eval PATH" in run_qcc("compare", model, model, status=2).stderr
    assert "FLOAT QUANTIZED" in run_qcc("compare", model, "--eval", samples, status=2).stderr
    assert "no effect" in run_compare(model, model, samples, "--mode", "qdq", status=2)["error"]
    assert "no output" in run_compare(model, model, samples, "--judge", "z", status=2)["error"]
    assert (
        "missing.onnx" in run_compare(model, tmp_path / "missing.onnx", samples, status=1)["error"]
    )
