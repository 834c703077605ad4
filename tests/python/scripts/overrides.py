import sys

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_static


class Reader:
    def __init__(self, path):
        self.feeds = ({"pairs": batch} for batch in np.load(path)["pairs"])

    def get_next(self):
        return next(self.feeds, None)


float_model, samples, output = sys.argv[1:]
overrides = {
    "padded": [{"quant_type": QuantType.QUInt16}],
    "kernel2": [{"quant_type": QuantType.QInt8, "symmetric": True, "axis": 0}],
    "features": [{"rmin": np.float32(0), "rmax": np.float32(16)}],
}
quantize_static(
    onnx.load(float_model),
    output,
    Reader(samples),
    activation_type=QuantType.QUInt8,
    extra_options={"TensorQuantOverrides": overrides, "MinimumRealRange": 0.0001},
)
