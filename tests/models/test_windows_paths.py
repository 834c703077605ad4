"""External data locations with backslashes, as exporters on Windows write them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import quantize_model, run_qcc, save_model
from support.graph_builder import build_matmul_model, draw_gaussian

MODEL = build_matmul_model(draw_gaussian(np.random.default_rng(0), (64, 64)))
MODEL_BYTES = MODEL.SerializeToString()


def save_with_location(directory: Path, location: str, data_path: str) -> Path:
    model = onnx.load_from_string(MODEL_BYTES)
    weight = model.graph.initializer[0]
    (directory / "model/weights").mkdir(parents=True)
    (directory / "model" / data_path).write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    (directory / "model/model.onnx").write_bytes(model.SerializeToString())
    return directory / "model/model.onnx"


@pytest.mark.parametrize(
    ("location", "data_path"),
    [(r"weights\w", "weights/w"), (r".\w", "w"), (r"weights\w", r"weights\w")],
)
def test_backslash_in_location_is_accepted(tmp_path: Path, location: str, data_path: str) -> None:
    expected = quantize_model(save_model(MODEL, tmp_path / "whole.onnx")).read_bytes()
    assert (
        quantize_model(save_with_location(tmp_path, location, data_path)).read_bytes() == expected
    )


@pytest.mark.parametrize("location", [r"..\w", r"weights\..\../w", r"\w", r"C:\w", r"outside\w"])
def test_backslash_location_stays_in_the_model_directory(tmp_path: Path, location: str) -> None:
    model = save_with_location(tmp_path, location, "../w")
    model.with_name("outside").symlink_to("..")
    expected = "a file outside" if "outside" in location else "must be a relative path"
    assert expected in run_qcc(model, status=1).stderr
