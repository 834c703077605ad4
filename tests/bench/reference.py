"""Runs ONNX Runtime's quantizer with qcc's flags, so that both can be timed as commands.

Imports count towards the measured time, so it imports only what the selected mode needs.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization as ort

METHODS = {
    "minmax": ort.CalibrationMethod.MinMax,
    "percentile": ort.CalibrationMethod.Percentile,
    "entropy": ort.CalibrationMethod.Entropy,
}
FORMATS = {"qdq": ort.QuantFormat.QDQ, "qoperator": ort.QuantFormat.QOperator}


class SampleReader:
    def __init__(self, directory: Path) -> None:
        self.samples = (dict(np.load(path)) for path in sorted(directory.glob("*.npz")))

    def get_next(self) -> dict[str, Any] | None:
        return next(self.samples, None)


def quantize_weights(flags: argparse.Namespace, is_large: bool) -> None:
    from onnxruntime.quantization import matmul_nbits_quantizer as blocks

    quantizer = blocks.MatMulNBitsQuantizer(str(flags.model), 4, 32, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(flags.output), is_large)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--mode", choices=["dynamic", "weights", "fp16", *FORMATS], required=True)
    parser.add_argument("--calib", type=Path)
    parser.add_argument("--method", choices=METHODS, default="minmax")
    parser.add_argument("--target", choices=["cpu", "cpu-vnni"], default="cpu")
    flags = parser.parse_args()
    logging.disable(logging.WARNING)

    # It avoids saturation on CPUs without VNNI by using 7-bit weights.
    weights = {"per_channel": True, "reduce_range": flags.target == "cpu"}
    is_large = Path(f"{flags.model}.data").exists()
    if flags.mode == "dynamic":
        ort.quantize_dynamic(
            flags.model, flags.output, use_external_data_format=is_large, **weights
        )
    elif flags.mode == "weights":
        quantize_weights(flags, is_large)
    elif flags.mode == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(str(flags.model), keep_io_types=True), flags.output)
    else:
        ort.quantize_static(
            flags.model,
            flags.output,
            SampleReader(flags.calib),
            quant_format=FORMATS[flags.mode],
            activation_type=ort.QuantType.QUInt8,
            calibrate_method=METHODS[flags.method],
            **weights,
        )


if __name__ == "__main__":
    main()
