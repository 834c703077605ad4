import sys

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
from onnxruntime.quantization.execution_providers.qnn import (
    get_qnn_qdq_config,
    qnn_preprocess_model,
)


class Reader(CalibrationDataReader):
    def __init__(self, path):
        self.feeds = ({"pairs": batch} for batch in np.load(path)["pairs"][:32])

    def get_next(self):
        return next(self.feeds, None)


float_model, samples, output = sys.argv[1:]
preprocessed_model = f"{output}.preprocessed.onnx"
if qnn_preprocess_model(float_model, preprocessed_model):
    float_model = preprocessed_model
config = get_qnn_qdq_config(
    float_model, Reader(samples), activation_type=QuantType.QUInt16, weight_type=QuantType.QUInt8
)
quantize(float_model, output, config)
