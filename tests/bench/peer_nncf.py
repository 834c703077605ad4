"""Runs NNCF with qcc's flags, as bench/reference.py runs ONNX Runtime's quantizer."""

import argparse
import os
from pathlib import Path

import numpy as np
import onnx

os.environ["NNCF_CI"] = "1"  # no telemetry
import nncf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--mode", choices=["qdq"], required=True)
    parser.add_argument("--calib", type=Path, required=True)
    parser.add_argument("--target", choices=["cpu", "cpu-vnni"], default="cpu")
    flags = parser.parse_args()

    model = onnx.load(flags.model)
    samples = [dict(np.load(path)) for path in sorted(flags.calib.glob("*.npz"))]
    fix = nncf.OverflowFix.ENABLE if flags.target == "cpu" else nncf.OverflowFix.DISABLE
    result = nncf.quantize(
        model,
        nncf.Dataset(samples),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER if "input_ids" in samples[0] else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
    )
    onnx.save(result, flags.output)


if __name__ == "__main__":
    main()
