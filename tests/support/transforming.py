"""Runs `qcc transform` on models in ONNX's text format, and checks the results independently."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from support.command import run_qcc, save_model
from support.graph_builder import Sample
from support.inference import create_session, run_model


def save_text_model(directory: Path, graph: str, opset: int = 17) -> Path:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>\n{graph}')
    return save_model(model, directory / "model.onnx")


def save_rules(directory: Path, text: str) -> Path:
    """The first line of `text` is line 2 of the file, after `use std`."""
    path = directory / "own.qrule"
    path.write_text(f"use std\n{text}\n")
    return path


def transform_model(model: Path, *flags: object, rules: str = "") -> Path:
    """Applies the standard rules and `rules`, and runs the ONNX checker on the result."""
    output = model.with_name("transformed.onnx")
    run_qcc("transform", "-r", save_rules(model.parent, rules), model, "-o", output, *flags)
    onnx.checker.check_model(output, full_check=True)
    return output


def get_transform_error(model: Path, *flags: object, rules: str = "", status: int = 1) -> str:
    """Asserts that qcc fails and writes no model, and returns its standard error."""
    output = model.with_name("rejected.onnx")
    rules_path = save_rules(model.parent, rules)
    process = run_qcc("transform", "-r", rules_path, model, "-o", output, *flags, status=status)
    assert not output.exists()
    return process.stderr


def draw_float_inputs(model: Path, dynamic_size: int = 3) -> Sample:
    """Returns random values for the f32 inputs of `model`."""
    rng = np.random.default_rng(0)
    return {
        declared.name: rng.standard_normal(
            [size if isinstance(size, int) else dynamic_size for size in declared.shape], np.float32
        )
        for declared in create_session(model, optimize=False).get_inputs()
        if declared.type == "tensor(float)"
    }


def assert_same_outputs(
    original: Path, result: Path, extra_inputs: Sequence[Sample] = ({},)
) -> None:
    """Runs both models on random f32 inputs, once with each item of `extra_inputs`."""
    samples = [draw_float_inputs(original) | extra for extra in extra_inputs]
    assert get_output_names(result) == get_output_names(original)
    for expected, actual in zip(
        run_model(original, samples, optimize=False),
        run_model(result, samples, optimize=False),
        strict=True,
    ):
        for expected_array, actual_array in zip(expected, actual, strict=True):
            np.testing.assert_allclose(actual_array, expected_array, 1e-4, 1e-5, strict=True)


def get_input_names(model: Path) -> list[str]:
    return [declared.name for declared in onnx.load(model).graph.input]


def get_output_names(model: Path) -> list[str]:
    return [declared.name for declared in onnx.load(model).graph.output]
