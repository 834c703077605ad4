import sys

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantType, get_qdq_config, quantize


class Reader(CalibrationDataReader):
    def __init__(self, path):
        self.feeds = ({"pairs": batch} for batch in np.load(path)["pairs"][:32])

    def get_next(self):
        return next(self.feeds, None)


float_model, samples, output = sys.argv[1:]
config = get_qdq_config(
    float_model,
    Reader(samples),
    calibrate_args={"moving_average": False},
    activation_type=QuantType.QUInt8,
    weight_type=QuantType.QInt8,
    per_channel=True,
    min_real_range=0.0001,
    nodes_to_exclude=lambda model, node: node.op_type == "MatMul",
)
config.extra_options["QDQKeepRemovableActivations"] = True
quantize(float_model, output, config)
