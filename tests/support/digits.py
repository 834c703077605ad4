"""The example model, with real samples."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np

from support.command import ROOT
from support.graph_builder import Array

DIGITS = ROOT / "examples/digits.onnx"


@cache
def load_batches(training: bool) -> Array:
    """Returns 256 batches of one image each."""
    pairs: Array = runpy.run_path(str(ROOT / "examples/digits.py"))["load_dataset"](training)[0]
    return pairs[:256, None]


def save_calibration_samples(directory: Path) -> Path:
    np.savez(directory / "calib.npz", pairs=load_batches(training=True))
    return directory / "calib.npz"


def load_validation_samples() -> list[dict[str, Array]]:
    return [{"pairs": np.concatenate(load_batches(training=False))}]
