"""Small models with a known source of error, for the tests of accuracy evaluation and search."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from support.command import run_qcc
from support.graph_builder import Array, Sample
from support.text_models import Case, draw_uniform, f32, i64

WIDTH = 64


def create_row_samples(count: int, seed: int = 100) -> list[Sample]:
    return [{"x": draw_uniform(16, WIDTH, seed=seed + i)} for i in range(count)]


def create_weight(seed: int, columns: int = WIDTH) -> Array:
    return draw_uniform(WIDTH, columns, seed=seed) / 4


def create_outlier_weight(seed: int) -> Array:
    """Every 16th row is an outlier, which dominates the scales at any granularity."""
    values = create_weight(seed)
    values[::16] = 300 * np.sign(values[::16])
    return values


def create_zero_column_weight(seed: int) -> Array:
    """Every 16th column is zero, so the next layer's outlier rows do not affect its output."""
    values = create_weight(seed)
    values[:, ::16] = 0
    return values


def build_matmul_chain(
    samples: list[Sample], sensitive_layer: int | None = None, depth: int = 6
) -> Case:
    """Builds `depth` MatMuls. Rounding the weight of `sensitive_layer` destroys the signal."""
    names = ["x", *(f"h{i}" for i in range(depth - 1)), "y"]
    body = " ".join(f"{names[i + 1]} = MatMul({names[i]}, w{i})" for i in range(depth))
    weights: dict[str, Any] = {f"w{i}": create_weight(i) for i in range(depth)}
    if sensitive_layer is not None:
        weights |= {
            f"w{sensitive_layer - 1}": create_zero_column_weight(sensitive_layer - 1),
            f"w{sensitive_layer}": create_outlier_weight(sensitive_layer),
        }
    return Case(body, samples, **weights)


def build_two_head_model(tail: str, outputs: str, samples: list[Sample], **constants: Any) -> Case:
    """The output `boxes` is large and accurate; `scores` is small and quantization-sensitive."""
    body = "h = MatMul(x, w) boxes = MatMul(h, wb) raw = MatMul(h, ws) scores = Sigmoid(raw) "
    return Case(
        body + tail,
        samples,
        outputs,
        w=create_zero_column_weight(1),
        wb=500 * create_weight(2, 4),
        ws=create_outlier_weight(3),
        **constants,
    )


def build_detector(samples: list[Sample]) -> Case:
    tail = """b = Unsqueeze(boxes, zero) t = Transpose(scores) s = Unsqueeze(t, zero)
              kept = NonMaxSuppression(b, s, max_boxes, max_iou, min_score)"""
    return build_two_head_model(
        tail,
        "kept",
        samples,
        zero=i64([0]),
        max_boxes=i64([5]),
        max_iou=f32([0.5]),
        min_score=f32([0.6]),
    )


def build_argmax_model(samples: list[Sample]) -> Case:
    return build_two_head_model("ids = ArgMax<axis = 1>(raw)", "ids", samples)


def build_concatenated_heads(samples: list[Sample]) -> Case:
    return build_two_head_model("y = Concat<axis = 1>(boxes, scores)", "y", samples)


def build_recurrent_model(count: int) -> Case:
    """Each step is accurate in isolation, but the state accumulates the errors of all steps."""
    rotation = np.linalg.qr(draw_uniform(WIDTH, WIDTH, seed=1))[0]
    samples = [
        sample | {"state": np.zeros((16, WIDTH), np.float32)}
        for sample in create_row_samples(count)
    ]
    body = "a = MatMul(x, w) b = MatMul(state, turn) next = Add(a, b)"
    return Case(body, samples, "next", w=create_weight(2), turn=f32(rotation))


def rename_values(case: Case, names: dict[str, str]) -> Case:
    """Renames the values in `names`, and their producer nodes."""
    graph: onnx.GraphProto = case.model.graph
    for node in graph.node:
        node.name = names.get(node.output[0], node.name)
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for output in graph.output:
        output.name = names.get(output.name, output.name)
    return case


def run_compare(
    original: Path, quantized: Path, samples: Path, *flags: object, status: int = 0
) -> Any:
    process = run_qcc(
        "compare", original, quantized, "--eval", samples, "--json", *flags, status=status
    )
    return json.loads(process.stdout)


def get_scores(report: Any) -> dict[str, Any]:
    return {score["name"]: score for score in report["accuracy"]["scores"]}
