import sys

from onnxruntime.quantization import QuantType, quantize_dynamic

float_model, _, output = sys.argv[1:]
quantize_dynamic(float_model, output, weight_type=QuantType.QUInt8)
