"""The figures that qcc reports for a causal language model, and its synthetic text."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.command import RULES, calibrate_abs_max, run_qcc, save_model
from support.graph_builder import INT64, Graph
from support.inference import run_model
from support.language_models import (
    HEAD_SIZE,
    VOCABULARY_SIZE,
    build_decoder,
    build_encoder,
    build_fused_decoder,
    draw_word_ids,
)
from support.merged_decoder import build_merged_decoder, create_random_weights

SEGMENTED = ("-D", "segment_size=0.02")
SHORT_WINDOWS = ("-D", "text_length=16")


def quantize_to_json(model, *flags):
    arguments = ("-r", RULES, model, "-o", model.with_name("quantized.onnx"), "--bits", 4)
    return json.loads(run_qcc(*arguments, "--json", *flags).stdout)


def save_tokens(directory, sample_count, length, **other_arrays):
    ids = np.reshape(draw_word_ids(sample_count * length), (sample_count, 1, length))
    np.savez(directory / "tokens.npz", input_ids=ids, **other_arrays)
    return directory / "tokens.npz", ids


def compute_log_probabilities(model, ids):
    names = [f"past_key_values.{layer}.{kind}" for layer in (0, 1) for kind in ("key", "value")]
    sample = {name: np.zeros((len(ids), 1, 0, HEAD_SIZE), "f") for name in names}
    outputs = run_model(model, [sample | {"input_ids": ids, "attention_mask": np.ones_like(ids)}])
    logits = np.float64(outputs[0][0])
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def compute_perplexity(log_probabilities, ids):
    return np.exp(-np.take_along_axis(log_probabilities[:, :-1], ids[:, 1:, None], -1).mean())


def test_figures_match_an_independent_computation(tmp_path):
    """40 samples make two chunks, and the padding at the end of each must not count."""
    model = save_model(build_fused_decoder(), tmp_path / "model.onnx")
    mask = np.broadcast_to(np.arange(12) < 10, (40, 1, 12)).astype(np.int64)
    path, ids = save_tokens(tmp_path, 40, 12, attention_mask=mask)
    accuracy = quantize_to_json(model, "--eval", path, "--min-sqnr", "off", *SEGMENTED)["accuracy"]
    quantized = tmp_path / "quantized.onnx"
    comparison = run_qcc("compare", "-r", RULES, model, quantized, "--eval", path, "--json")

    ids = ids[:, 0, :10]
    expected, actual = (compute_log_probabilities(file, ids) for file in (model, quantized))
    float_perplexity, perplexity = (compute_perplexity(x, ids) for x in (expected, actual))
    figures = {
        "kl": (np.exp(expected) * (expected - actual)).sum(-1).mean(),
        "agreement": (expected.argmax(-1) == actual.argmax(-1)).mean(),
        "float_perplexity": float_perplexity,
        "perplexity": perplexity,
        "perplexity_change": perplexity / float_perplexity - 1,
    }
    for measured in (accuracy, json.loads(comparison.stdout)["accuracy"]):
        score = measured["scores"][0]
        assert {key: score[key] for key in figures} == pytest.approx(figures, rel=5e-3)
        assert measured["prefill_tokens"] == 12
        assert measured["step_seconds"] > 0 and measured["float_step_seconds"] > 0
        assert all(score["sqnr"] > 10 for score in measured["scores"][1:])


def test_summary_has_perplexity_and_both_timings(tmp_path):
    model = save_model(build_decoder(), tmp_path / "model.onnx")
    path, _ = save_tokens(tmp_path, 24, 256)
    summary = run_qcc("-r", RULES, model, "--bits", 8, "--calib", path).stderr
    for text in (
        "on 2 validation samples",
        "top-1 agreement; KL",
        "; perplexity ",
        "for a one-token step",
        "for a prefill of 64 tokens",
        "derived from the tokens: `position_ids`, `attention_mask`, 2 empty caches",
    ):
        assert text in summary


def test_fixed_shape_has_no_step_and_masked_model_no_perplexity(tmp_path):
    path, _ = save_tokens(tmp_path, 2, 8)
    flags = ("--eval", path, "--min-sqnr", "off")
    model = save_model(build_decoder((1, 8), has_cache=False), tmp_path / "model.onnx")
    accuracy = quantize_to_json(model, *flags)["accuracy"]
    assert accuracy["prefill_tokens"] == 8 and "step_seconds" not in accuracy
    assert "perplexity" in accuracy["scores"][0]
    save_model(build_encoder(has_logits=True), model)
    accuracy = quantize_to_json(model, *flags)["accuracy"]
    assert "prefill_tokens" not in accuracy and "perplexity" not in accuracy["scores"][0]


def convert_floats(model, element_type):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = np.maximum(numpy_helper.to_array(tensor), -1e4).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = element_type
    return model


@pytest.mark.parametrize("build", [build_decoder, build_fused_decoder])
def test_16_bit_sources_calibrate_like_f32(build, tmp_path):
    path, _ = save_tokens(tmp_path, 24, 64)

    def measure_divergence(element_type, *flags):
        model = save_model(convert_floats(build(), element_type), tmp_path / "model.onnx")
        accuracy = quantize_to_json(model, "--calib", path, "--eval", path, *flags)["accuracy"]
        return accuracy["scores"][0]["kl"]

    expected = measure_divergence(onnx.TensorProto.FLOAT)
    for element_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16):
        assert measure_divergence(element_type, *SEGMENTED) == pytest.approx(expected, rel=0.3)


def sharpen_logits(model):
    """Makes the predictions confident, so that only the model's own text has a low perplexity."""
    for tensor in model.graph.initializer:
        if tensor.dims[-1:] == [VOCABULARY_SIZE] or tensor.name == "ln_f.weight":
            tensor.CopyFrom(numpy_helper.from_array(4 * numpy_helper.to_array(tensor), tensor.name))
    return model


@pytest.mark.parametrize(
    ("build", "length"),
    [
        (build_fused_decoder, 16),
        (build_decoder, 16),
        (lambda: build_merged_decoder(create_random_weights(1, 64, VOCABULARY_SIZE, 16)), 16),
        (lambda: build_decoder(has_cache=False), 5),  # four passes reach the fixed point
    ],
)
def test_synthetic_text_follows_the_model(build, length, tmp_path):
    model = save_model(sharpen_logits(build()), tmp_path / "model.onnx")
    flags = ("--eval", "synthetic", "--min-sqnr", "off", "-D", f"text_length={length}")
    score = quantize_to_json(model, *flags)["accuracy"]["scores"][0]
    assert 1.2 < score["float_perplexity"] < 10  # random tokens give over 1000


def test_synthetic_text_depends_only_on_the_seed(tmp_path):
    model = save_model(build_fused_decoder(), tmp_path / "model.onnx")

    def calibrate(*flags):
        return calibrate_abs_max(model, "--calib", "synthetic", *SHORT_WINDOWS, *flags)

    assert calibrate() == calibrate("--seed", 0) != calibrate("--seed", 1)


def test_a_large_model_generates_with_quantized_weights(tmp_path):
    model = save_model(sharpen_logits(build_fused_decoder()), tmp_path / "model.onnx")
    flags = ("--eval", "synthetic", "--min-sqnr", "off", *SHORT_WINDOWS)
    whole, large = (
        quantize_to_json(model, *flags, *size_flags)["accuracy"]["scores"][0]["float_perplexity"]
        for size_flags in ((), SEGMENTED)
    )
    assert 1.01 * whole < large < 10


def test_synthetic_text_does_not_loop(tmp_path):
    """The model always predicts token 0, and the calibrated sum counts the other tokens."""
    g = Graph()
    ids = g.input("input_ids", (1, "length"), INT64)
    table = g.random(VOCABULARY_SIZE, VOCABULARY_SIZE) + 30 * (np.arange(VOCABULARY_SIZE) == 0)
    g.output(g.op("Gather", g.const(table), ids, out="logits"), (1, "length", VOCABULARY_SIZE))
    is_other = g.op("Cast", g.op("Greater", ids, g.ints(0)), to=onnx.TensorProto.FLOAT)
    g.output(g.op("ReduceSum", is_other, out="count"), (1, 1))
    model = save_model(g.build_model(), tmp_path / "model.onnx")
    assert 63 <= calibrate_abs_max(model, "--calib", "synthetic", "--max-samples", 1)["count"] < 128


def test_synthetic_text_needs_a_causal_model(tmp_path):
    model = save_model(build_encoder(has_logits=True), tmp_path / "model.onnx")
    stderr = run_qcc("-r", RULES, model, "--calib", "synthetic", status=2).stderr
    assert "synthetic text needs a causal language model" in stderr
