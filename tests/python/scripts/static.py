import sys

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process


class DigitsReader(CalibrationDataReader):
    def __init__(self, path):
        self.feeds = iter([{"pairs": batch} for batch in np.load(path)["pairs"]])

    def get_next(self):
        return next(self.feeds, None)


float_model, samples, output = sys.argv[1:]
quant_pre_process(float_model, f"{output}.prepared")
quantize_static(
    f"{output}.prepared",
    output,
    DigitsReader(samples),
    quant_format=QuantFormat.QDQ,
    per_channel=False,
    weight_type=QuantType.QInt8,
)
