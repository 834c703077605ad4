"""`qcc MODEL`, with no flag and no samples, beside the reference's `quantize_dynamic`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from bench import measure, pytorch
from bench.workloads import EXPORTED, prepare_workload, preprocess_model
from support.command import load_samples
from support.inference import Outputs, compute_min_sqnr, create_session

ROWS = {f"{name}-default": name for name in ("minilm", *EXPORTED)}
WORD_ERROR_ROWS = {"whisper_encoder-wer": "whisper_encoder"}
TOOLS = *measure.QCC_TOOLS, "reference"
CAUSAL_LANGUAGE_MODELS = {"distilgpt2"}


@dataclass
class Result:
    sqnr: float  # dB, of the worst output
    kl_divergence: float | None  # only for a causal language model
    size: float  # relative to the float model
    cost: measure.Cost
    speed: float = np.nan  # the float model's latency divided by this model's


def quantize_workload(tool: str, name: str, output: Path, timeout: float) -> measure.Cost:
    if tool == "reference":
        model, flags = preprocess_model(name), ["--mode", "dynamic"]
    else:
        model, flags = prepare_workload(name) / "model.onnx", []
    measure.read_into_cache(model)
    return measure.run_quantizer(tool, model, output, flags, timeout)


def compute_kl_divergence(expected: Outputs, actual: Outputs) -> float:
    """Returns the mean of KL(expected || actual) over all tokens, in nats. Output 0 is logits."""
    divergences = []
    for outputs in zip(expected, actual, strict=True):
        log_p, log_q = (log_softmax(logits.astype(np.float64), -1) for logits, *_ in outputs)
        divergences.append(np.sum(np.exp(log_p) * (log_p - log_q), -1))
    return float(np.concatenate(divergences, axis=None).mean())


def measure_defaults(
    name: str, outputs: dict[str, Path], timeout: float
) -> dict[str, Result | measure.QuantizerError]:
    """`outputs` maps each tool to the path of the model that it writes."""
    model = prepare_workload(name) / "model.onnx"
    samples, float_session = list(load_samples(model.with_name("eval"))), create_session(model)
    expected = measure.run_session(float_session, samples)
    results: dict[str, Result | measure.QuantizerError] = {}
    sessions = []
    for tool, output in outputs.items():
        try:
            cost = quantize_workload(tool, name, output, timeout)
            with measure.validate_model(output):
                session = create_session(output)
                actual = measure.run_session(session, samples)
        except measure.QuantizerError as error:
            results[tool] = error
            continue
        sessions.append(session)
        results[tool] = Result(
            compute_min_sqnr(expected, actual),
            compute_kl_divergence(expected, actual) if name in CAUSAL_LANGUAGE_MODELS else None,
            measure.get_model_size(output) / measure.get_model_size(model),
            cost,
        )
    valid_results = [result for result in results.values() if isinstance(result, Result)]
    speedups = measure.measure_speedups(float_session, sessions, samples)
    for result, speedup in zip(valid_results, speedups, strict=True):
        result.speed = speedup
    return results


def measure_word_error_rates(*encoders: Path) -> list[float]:
    return [float(line) for line in pytorch.run_module("bench.transcribe", *encoders).split()]
