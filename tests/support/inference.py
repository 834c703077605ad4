"""Runs models and measures their accuracy, independently of qcc."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

from support.graph_builder import Array, Sample
from support.inspection import load_constants

Outputs = list[list[Array]]  # by sample, then by output


def create_session(model: Path | bytes, optimize: bool = True) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_model(model: Path | bytes, samples: Sequence[Sample], optimize: bool = True) -> Outputs:
    session = create_session(model, optimize)
    return [session.run(None, sample) for sample in samples]


def run_reference_evaluator(model: Path, samples: Sequence[Sample]) -> Outputs:
    """Runs ONNX's own evaluator, which stores every f16 tensor as f16."""
    evaluator = ReferenceEvaluator(onnx.load(model))
    with np.errstate(all="ignore"):
        return [[np.asarray(y) for y in evaluator.run(None, sample)] for sample in samples]


def compute_sqnr(expected: Array, actual: Array) -> float:
    """Returns the SQNR in dB, or minus infinity if `actual` is not finite."""
    assert expected.shape == actual.shape and expected.dtype == actual.dtype
    signal = expected.astype(np.float64)
    ratio = np.sum(signal**2) / max(np.sum((signal - actual) ** 2), 1e-30)
    return float(10 * np.log10(ratio)) if ratio > 0 else -np.inf


def compute_min_sqnr(expected: Outputs, actual: Outputs) -> float:
    """Returns the minimum over the outputs of the SQNR over all samples."""

    def concatenate_samples(outputs: Outputs) -> list[Array]:
        return [np.concatenate(output, axis=None) for output in zip(*outputs, strict=True)]

    return min(
        compute_sqnr(a, b)
        for a, b in zip(concatenate_samples(expected), concatenate_samples(actual), strict=True)
    )


def would_saturate(target: str) -> bool:
    """Whether `target` requires VNNI and this CPU is an x86 without it."""
    features = Path("/proc/cpuinfo").read_text()
    return target in ("cpu-vnni", "web") and "avx2" in features and "vnni" not in features


def convert_weights_to_u8(path: Path) -> bytes:
    """Converts s8 weights to equivalent u8 weights, whose kernels cannot saturate."""
    model, constants = onnx.load(path), load_constants(path)

    def is_signed(name: str) -> bool:
        return name in constants and constants[name].dtype == np.int8

    for index, node in enumerate(model.graph.node):
        if node.op_type == "DequantizeLinear":
            input_indices = 0, 2
        elif node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm"):
            input_indices = 3, 5
            if is_signed(node.input[2]):  # no kernel takes s8 data with u8 weights
                continue
        elif node.op_type == "MatMulInteger":
            input_indices = 1, 3
            node.input.extend([""] * (4 - len(node.input)))
        else:
            continue
        for input_index in input_indices if is_signed(node.input[input_indices[0]]) else ():
            quantized_values = np.array(
                constants.get(node.input[input_index], 0) + np.int32(128), np.uint8
            )
            node.input[input_index] = f"unsigned_{index}_{input_index}"
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(quantized_values, node.input[input_index])
            )
    return bytes(model.SerializeToString())


def measure_accuracy(
    original: Path, quantized: Path, samples: Sequence[Sample], target: str = "cpu"
) -> float:
    """Returns the minimum SQNR over the outputs, with the graph optimizer on and off."""
    expected = run_model(original, samples)
    model = convert_weights_to_u8(quantized) if would_saturate(target) else quantized
    return min(
        compute_min_sqnr(expected, run_model(model, samples, optimize))
        for optimize in (True, False)
    )
