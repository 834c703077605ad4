"""The accuracy metric and the selection of evaluated outputs reject inaccurate results."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.accuracy_models import (
    WIDTH,
    build_matmul_chain,
    create_outlier_weight,
    create_row_samples,
    create_weight,
    create_zero_column_weight,
    get_scores,
    run_compare,
)
from support.command import run_qcc, save_model, save_samples
from support.inference import compute_sqnr, run_model, run_reference_evaluator
from support.text_models import Case, Result, draw_uniform, f32, i64

VALIDATION_SAMPLES = create_row_samples(16, seed=900)
# Round to nearest, so that only the search can correct a sensitive layer.
THRESHOLD_ONLY = ("--plain", "--min-sqnr", 20)


def quantize_and_evaluate(case, directory, *flags, status=0):
    """Quantizes with the case's samples as --eval samples."""
    model, samples = case.write(directory)
    output = model.with_name("quantized.onnx")
    process = run_qcc(model, "-o", output, "--eval", samples, "--json", *flags, status=status)
    return Result(case, output, json.loads(process.stdout), process.stderr)


def run_float_and_quantized(result, samples):
    """Returns the first output of the float model and of the result, over all samples."""
    paths = result.path.with_name("float.onnx"), result.path
    return [np.concatenate([outputs[0] for outputs in run_model(path, samples)]) for path in paths]


def build_sensitive_head(tail, outputs, samples=None, **constants):
    """`raw` loses its signal when the second weight is rounded."""
    body = f"h = MatMul(x, w0) g = MatMul(h, w1) raw = MatMul(g, w2) {tail}"
    weights = {
        "w0": create_weight(5),
        "w1": create_zero_column_weight(1),
        "w2": create_outlier_weight(3),
    }
    return Case(body, samples or create_row_samples(16), outputs, **weights, **constants)


# Components that are excluded from the signal power


@pytest.mark.parametrize("name", ["logits", "y"])
@pytest.mark.parametrize("mask", [None, -1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_offsets_and_masks_are_excluded_from_the_signal(name, mask, tmp_path):
    bias = np.full(WIDTH, -70, np.float32)
    if mask is not None:
        bias[:2] = mask
    case = build_sensitive_head(f"{name} = Add(raw, bias)", name, bias=bias)
    expected, actual = (
        values[:, 2:] + 70
        for values in run_float_and_quantized(
            quantize_and_evaluate(case, tmp_path), VALIDATION_SAMPLES
        )
    )
    assert compute_sqnr(expected, actual) > 20


def test_bias_vector_is_excluded_from_the_signal(tmp_path):
    bias = 100 * draw_uniform(WIDTH)
    result = quantize_and_evaluate(
        build_sensitive_head("y = Add(raw, bias)", "y", bias=bias), tmp_path
    )
    assert (
        compute_sqnr(
            *(values - bias for values in run_float_and_quantized(result, VALIDATION_SAMPLES))
        )
        > 20
    )


def test_probabilities_near_one_do_not_inflate_sqnr(tmp_path):
    tail = "s = Mul(raw, gain) z = Add(s, bias) y = Sigmoid(z)"
    case = build_sensitive_head(tail, "y", gain=f32(0.3), bias=f32(4))
    assert (
        compute_sqnr(
            *(
                1 - values
                for values in run_float_and_quantized(
                    quantize_and_evaluate(case, tmp_path), VALIDATION_SAMPLES
                )
            )
        )
        > 20
    )


def test_large_row_does_not_dominate_sqnr(tmp_path):
    samples = [{"x": sample["x"] * f32([[300]] + [[1]] * 15)} for sample in create_row_samples(8)]
    result = quantize_and_evaluate(build_matmul_chain(samples, depth=2), tmp_path)
    expected, actual = run_float_and_quantized(result, samples[:1])
    assert compute_sqnr(expected[1:], actual[1:]) > 20


@pytest.mark.parametrize("replacement", [np.nan, 0, 1e4])
def test_infinite_mask_must_be_preserved(replacement, tmp_path):
    (model, samples), (changed, _) = (
        Case(
            "logits = Add(x, mask)", create_row_samples(2), "logits", mask=f32([mask] + [0] * 63)
        ).write(tmp_path)
        for mask in (-np.inf, replacement)
    )
    run_compare(model, changed, samples, "--min-sqnr", 10, status=3)


def test_padding_rows_are_excluded_from_the_signal(tmp_path):
    def make_sample(seed):
        mask = i64([[1] * 8 + [0] * 8])
        return {"x": draw_uniform(1, 16, WIDTH, seed=seed), "attention_mask": mask}

    tail = """m = Cast<to = 1>(attention_mask) u = Unsqueeze(m, axes) p = Sub(one, u)
              garbage = Mul(p, large) y = Add(raw, garbage)"""
    samples = [make_sample(seed) for seed in range(8)]
    constants = {"axes": i64([2]), "one": f32(1), "large": 40 * draw_uniform(WIDTH)}
    result = quantize_and_evaluate(build_sensitive_head(tail, "y", samples, **constants), tmp_path)
    expected, actual = run_float_and_quantized(result, samples)
    assert compute_sqnr(expected[:, :8], actual[:, :8]) > 20


@pytest.mark.parametrize(
    "scales",
    [[100] + [1] * 7, [0.02] * 12 + [1] * 20, [1] * 26 + [0.02] * 6, [1, 1, 1, 0.001]],
    ids=["few_large", "small_first", "small_last", "periodic"],
)
def test_large_samples_do_not_dominate_sqnr(scales, tmp_path):
    def make_samples(seed):
        return [
            {"x": sample["x"] * f32(scales[index % len(scales)])}
            for index, sample in enumerate(create_row_samples(32, seed))
        ]

    result = build_matmul_chain(make_samples(100), depth=2).quantize(tmp_path, "qdq")
    assert min(result.measure_sqnr([sample]) for sample in make_samples(900)) > 18


def test_validation_samples_are_stratified(tmp_path):
    """Only one class of samples has a signal in `y`, so validation must include both."""
    for zero_indices in (range(12), range(4, 16), range(0, 16, 2), range(1, 16, 2)):
        samples = [
            {"x": s["x"] * f32(i not in zero_indices)} for i, s in enumerate(create_row_samples(16))
        ]
        assert (
            "worst"
            in build_matmul_chain(samples, depth=2).quantize(tmp_path, "qdq").report["accuracy"]
        )


# Kinds of outputs


@pytest.mark.parametrize(
    ("tail", "name", "kind"),
    [
        ("y = Tanh(raw)", "y", "signal"),
        ("logits = Identity(raw)", "logits", "logits"),
        ("y = LogSoftmax(raw)", "y", "logits"),
        ("y = Softmax(raw)", "y", "distribution"),
        ("y = Sigmoid(raw)", "y", "probabilities"),
        ("y = MatMul(raw, vocabulary)", "y", "logits"),
        ("y = MatMul(raw, embedding)", "y", "signal"),
    ],
)
def test_outputs_are_classified(tail, name, kind, tmp_path):
    projection = draw_uniform(WIDTH, 1024)
    case = Case(
        f"raw = MatMul(x, w) {tail}",
        create_row_samples(4),
        name,
        w=create_weight(0),
        vocabulary=projection,
        embedding=projection / 50,
    )
    result = quantize_and_evaluate(case, tmp_path, "--min-sqnr", "off")
    score = get_scores(result.report)[name]
    has_classes = kind in ("logits", "distribution")
    assert (score["kind"], "kl" in score) == (kind, kind == "logits")
    assert ("agreement" in score) == ("top-1" in result.messages) == has_classes


def test_suffix_overrides_the_kind(tmp_path):
    case = Case("logits = MatMul(x, w)", create_row_samples(4), "logits", w=create_weight(0))
    assert (
        get_scores(quantize_and_evaluate(case, tmp_path, "--judge", "*:sqnr").report)["logits"][
            "kind"
        ]
        == "signal"
    )


def test_low_top1_agreement_fails_the_threshold(tmp_path):
    """The probabilities are nearly uniform, so their SQNR is high whatever the top class."""
    case = build_sensitive_head("s = Mul(raw, small) y = Softmax(s)", "y", small=f32(1e-3))
    without_search = case.quantize(tmp_path, "dynamic")
    assert without_search.measure_sqnr() > 40
    operands = (
        without_search.path.with_name("float.onnx"),
        without_search.path,
        without_search.path.with_name("calib"),
    )
    assert get_scores(run_compare(*operands, "--min-sqnr", 20, status=3))["y"]["agreement"] < 0.5
    expected, actual = run_float_and_quantized(
        quantize_and_evaluate(case, tmp_path), VALIDATION_SAMPLES
    )
    assert np.mean(expected.argmax(1) == actual.argmax(1)) > 0.8


def test_unusable_result_is_rejected_without_a_threshold(tmp_path):
    case = build_sensitive_head("logits = Add(raw, bias)", "logits", bias=f32(-70))
    flags = ("--bits", 2, "--plain")
    rejected = quantize_and_evaluate(case, tmp_path, *flags, status=3)
    assert "unusable" in rejected.report["error"] and not rejected.path.exists()
    assert quantize_and_evaluate(case, tmp_path, *flags, "--min-sqnr", "off").path.exists()


@pytest.mark.parametrize("name", ["present.0.value", "extended"])
def test_cache_output_is_skipped_if_another_output_depends_on_it(name, tmp_path):
    samples = [
        {"x": draw_uniform(1, 4, WIDTH, seed=i), "past": draw_uniform(1, 3, WIDTH)}
        for i in range(4)
    ]

    def evaluate_decoder(operand):
        body = f"""v = MatMul(x, w) cache = Concat<axis = 1>(past, v) y = MatMul({operand}, w)"""
        case = Case(body, samples, "y cache", w=create_weight(0))
        case.model.graph.node[1].output[0] = case.model.graph.output[1].name = name
        case.model.graph.node[2].input[0] = name if operand == "cache" else operand
        return get_scores(quantize_and_evaluate(case, tmp_path).report)[name]

    assert not evaluate_decoder("cache")["judged"]
    assert evaluate_decoder("past")["judged"]


def test_layer_between_two_argmax_nodes_is_evaluated(tmp_path):
    body = """a = MatMul(x, w0) first = ArgMax<axis = 1, keepdims = 0>(a) e = Gather(table, first)
              g = MatMul(e, w1) raw = MatMul(g, w2) y = ArgMax<axis = 1>(raw)"""
    weights = {
        "w0": create_weight(0),
        "table": create_weight(4),
        "w1": create_zero_column_weight(1),
        "w2": create_outlier_weight(3),
    }
    result = quantize_and_evaluate(Case(body, create_row_samples(16), **weights), tmp_path)
    assert np.mean(np.equal(*run_float_and_quantized(result, VALIDATION_SAMPLES))) > 0.85


def test_label_must_agree_with_its_scores(tmp_path):
    (model, samples), (changed, _) = (
        Case(
            f"h = MatMul(x, w) y = {op}<axis = 1>(h)", create_row_samples(2), w=create_weight(0)
        ).write(tmp_path)
        for op in ("ArgMax", "ArgMin")
    )
    run_compare(model, changed, samples, "--min-sqnr", 20, status=3)


def build_container_case(container):
    case = build_sensitive_head("p = Softmax(raw)", "p")
    graph = case.model.graph
    del graph.output[:]
    if container == "sequence":
        graph.node.append(helper.make_node("SequenceConstruct", ["h", "raw"], ["y"]))
        graph.output.append(helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None))
        return case
    labels = {"classlabels_strings": [f"class{index}" for index in range(WIDTH)]}
    graph.node.append(helper.make_node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml", **labels))
    entry = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    sequence = helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.STRING, entry)
    )
    graph.output.append(helper.make_value_info("y", sequence))
    case.model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return case


@pytest.mark.parametrize(("container", "proxy"), [("sequence", "raw"), ("map", "p")])
def test_container_output_is_evaluated_at_a_float_proxy(container, proxy, tmp_path):
    report = quantize_and_evaluate(
        build_container_case(container), tmp_path, "--min-sqnr", 20
    ).report
    score = get_scores(report)[proxy]
    assert score["stands_for"] == "y" and score["sqnr"] > 20
    assert report["accuracy"]["raised"] == 1 and not report["warnings"]


# Random operators


@pytest.mark.parametrize("operator", ["RandomNormalLike", "RandomUniformLike"])
def test_random_operators_use_the_same_seed_in_both_models(operator, tmp_path):
    case = build_sensitive_head(f"noise = {operator}(raw) y = Add(raw, noise)", "y")
    result = quantize_and_evaluate(case, tmp_path)
    assert result.report["accuracy"]["raised"] == 1
    assert not result.find_nodes(operator)[0].attribute
    operands = result.path.with_name("float.onnx"), result.path, result.path.with_name("calib")
    assert run_compare(*operands)["accuracy"]["worst"] > 25


def test_change_of_length_is_reported_once(tmp_path):
    tail = """a = Abs(raw) total = ReduceSum<keepdims = 0>(a) c = Ceil(total) n = Cast<to = 7>(c)
              steps = Range(zero, n, one) t = Cast<to = 1>(steps) y = RandomNormalLike(t)"""
    case = build_sensitive_head(tail, "y", zero=i64(0), one=i64(1))
    report = quantize_and_evaluate(case, tmp_path, "--min-sqnr", "off").report
    assert get_scores(report)["y"]["size_change"] > 0
    assert len(report["warnings"]) == 1 and "length of output 'y' changes" in report["warnings"][0]


# The baseline


@pytest.mark.parametrize(
    ("body", "match", "rewrite"),
    [
        ("r = Relu(h) y = MatMul(r, w)", "Relu(x)", "Min(x, 0)"),
        ("y = ArgMax<axis = 1>(h)", "ArgMax(x) { axis }", "ArgMin(x) { axis }"),
    ],
    ids=["float", "label"],
)
def test_error_names_an_incorrect_rewrite_rule(body, match, rewrite, tmp_path):
    rules = tmp_path / "own.qrule"
    rules.write_text(f"use std\nprepare wrong {{ match y = {match} rewrite y = {rewrite} }}")
    case = Case(f"h = MatMul(x, w) {body}", create_row_samples(4), w=create_weight(0))
    result = quantize_and_evaluate(case, tmp_path, "-r", rules, status=3)
    assert "(`wrong`)" in result.report["error"] and not result.path.exists()


def test_baseline_is_upgraded_if_the_input_model_does_not_load(tmp_path):
    case = Case(
        "h = MatMul(x, w) y = Add(h, h)", create_row_samples(4), opset=6, w=create_weight(0)
    )
    report = quantize_and_evaluate(case, tmp_path).report
    assert report["accuracy"]["worst"] > 30
    assert any("against the model at opset 11" in note for note in report["notes"])


# Confidence


def test_confidence_interval_is_printed_for_few_samples(tmp_path):
    few, many = (
        quantize_and_evaluate(build_matmul_chain(create_row_samples(count)), tmp_path)
        for count in (2, 32)
    )
    for result in (few, many):
        low, high = result.report["accuracy"]["interval"]
        assert low < result.measure_sqnr(VALIDATION_SAMPLES) < high
        assert (f"{low:.1f} to {high:.1f} dB" in result.messages) == (result is few)


# f16


def amplify_samples(samples):
    return [{"x": 600 * sample["x"]} for sample in samples]


def build_overflow_case():
    """The constants do not show the overflow, which needs large inputs."""
    body = "a = MatMul(x, w0) b = MatMul(a, w1) r = Relu(b) c = MatMul(r, w2) y = MatMul(c, w3)"
    gains = (1, 600, 1 / 1000, 1)
    weights = {f"w{index}": gain * create_weight(index) for index, gain in enumerate(gains)}
    return Case(body, amplify_samples(create_row_samples(8)), **weights)


def test_compare_rounds_every_f16_tensor(tmp_path):
    case = build_overflow_case()
    result = quantize_and_evaluate(case, tmp_path, "--mode", "fp16", "--plain", "--min-sqnr", "off")
    assert result.measure_sqnr() > 50  # the CPU provider computes in f32
    assert not np.isfinite(run_reference_evaluator(result.path, case.samples)[0][0]).all()
    assert "not finite" in result.messages
    operands = result.path.with_name("float.onnx"), result.path, result.path.with_name("calib")
    run_compare(*operands, "--min-sqnr", 0, status=3)


@pytest.mark.parametrize("flags", [(), THRESHOLD_ONLY], ids=["ranges", "search"])
def test_only_overflowing_nodes_fall_back_to_f32(flags, tmp_path):
    result = quantize_and_evaluate(build_overflow_case(), tmp_path, "--mode", "fp16", *flags)
    samples = amplify_samples(VALIDATION_SAMPLES)
    expected = run_model(result.path.with_name("float.onnx"), samples)
    for (a,), (b,) in zip(expected, run_reference_evaluator(result.path, samples), strict=True):
        assert compute_sqnr(a, b) > 40
    assert result.report["quantized"]["MatMul"] == 2


def test_node_without_a_weight_can_fall_back(tmp_path):
    """The Softmax underflows, and the Log magnifies that."""
    body = "h = MatMul(x, w0) z = MatMul(h, w1) p = Softmax(z) l = Log(p) y = MatMul(l, w0)"
    case = Case(body, create_row_samples(8), w0=create_weight(0), w1=20 * create_weight(1))
    result = quantize_and_evaluate(case, tmp_path, "--mode", "fp16", *THRESHOLD_ONLY)
    assert result.report["quantized"]["MatMul"] == 3
    assert all(np.isfinite(y).all() for (y,) in run_reference_evaluator(result.path, case.samples))


def test_compare_rounds_inside_local_functions(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 17, "local": 1]>
        main (float[16, 64] x) => (float[16, 64] y) { y = local.Scale(x) }
        <domain: "local", opset_import: ["": 17]>
        Scale (x) => (y) {
            h = Cast<to = TYPE>(x) c = Constant<value_float = 1000.0>() k = Cast<to = TYPE>(c)
            a = Mul(h, k) b = Mul(a, k) d = Div(b, k) y = Cast<to = 1>(d)
        }"""
    model, converted = (
        save_model(onnx.parser.parse_model(text.replace("TYPE", code)), tmp_path / f"{code}.onnx")
        for code in ("1", "10")
    )
    run_compare(
        model,
        converted,
        save_samples(create_row_samples(2), tmp_path / "samples"),
        "--min-sqnr",
        0,
        status=3,
    )


# Warnings


def test_search_reports_each_warning_once(tmp_path):
    model, samples = build_matmul_chain(create_row_samples(16), sensitive_layer=3).write(tmp_path)
    (tmp_path / "own.qrule").write_text('use std\npin "absent" { symmetric: true }')
    flags = ("-r", tmp_path / "own.qrule", "--mode=qdq", "--calib", samples, "--dry-run", "--json")
    process = run_qcc(model, *flags, env={"QCC_OPENBLAS": str(tmp_path / "missing.so")})
    report = json.loads(process.stdout)
    assert report["accuracy"]["raised"] > 0
    assert [("OpenBLAS" in text, "absent" in text) for text in report["warnings"]] == [
        (True, False),
        (False, True),
    ]
