import sys

import numpy as np
from onnxruntime import quantization


class Reader(quantization.CalibrationDataReader):
    def __init__(self, path):
        self.batches = list(np.load(path)["pairs"])

    def get_next(self):
        return {"pairs": self.batches.pop()} if self.batches else None


float_model, samples, output = sys.argv[1:]
quantization.quantize_static(
    model_input=float_model,
    model_output=output,
    calibration_data_reader=Reader(samples),
    quant_format=quantization.QuantFormat.QOperator,
    op_types_to_quantize=["Conv", "Gemm", "MatMul"],
    per_channel=True,
    activation_type=quantization.QuantType.QUInt8,
    weight_type=quantization.QuantType.QInt8,
    calibrate_method=quantization.CalibrationMethod.Percentile,
)
