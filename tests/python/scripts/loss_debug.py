import sys

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from onnxruntime.quantization.qdq_loss_debug import (
    collect_activations,
    compute_activation_error,
    compute_weight_error,
    create_activation_matching,
    create_weight_matching,
    modify_model_output_intermediate_tensors,
)


class Reader(CalibrationDataReader):
    def __init__(self, path):
        self.feeds = ({"pairs": batch} for batch in np.load(path)["pairs"][:16])

    def get_next(self):
        return next(self.feeds, None)


def collect_model_activations(model, augmented_model):
    modify_model_output_intermediate_tensors(model, augmented_model)
    return collect_activations(augmented_model, Reader(samples))


float_model, samples, output = sys.argv[1:]
quantize_static(
    float_model,
    output,
    Reader(samples),
    op_types_to_quantize=["Conv", "Relu", "MatMul"],
    activation_type=QuantType.QUInt8,
    per_channel=True,
)
weight_errors = compute_weight_error(create_weight_matching(float_model, output))
float_activations = collect_model_activations(float_model, f"{output}.float.onnx")
qdq_activations = collect_model_activations(output, f"{output}.qdq.onnx")
activation_errors = compute_activation_error(
    create_activation_matching(qdq_activations, float_activations)
)
