"""qcc under the names of `onnxruntime.quantization`, so that a script changes only its import.

An option that qcc does not support raises `qcc.UsageError`.
"""

from qcc.onnxruntime.calibrate import (
    CalibraterBase,
    CalibrationDataReader,
    CalibrationMethod,
    MinMaxCalibrater,
    TensorData,
    TensorsData,
    create_calibrator,
    load_tensors_data,
    save_tensors_data,
)
from qcc.onnxruntime.matmul_nbits_quantizer import MatMulNBitsQuantizer
from qcc.onnxruntime.quant_utils import (
    QuantFormat,
    QuantizationMode,
    QuantType,
    write_calibration_table,
)
from qcc.onnxruntime.quantize import (
    DynamicQuantConfig,
    StaticQuantConfig,
    get_qdq_config,
    quantize,
    quantize_dynamic,
    quantize_static,
)
from qcc.onnxruntime.shape_inference import quant_pre_process

__all__ = [
    "CalibraterBase",
    "CalibrationDataReader",
    "CalibrationMethod",
    "DynamicQuantConfig",
    "MatMulNBitsQuantizer",
    "MinMaxCalibrater",
    "QuantFormat",
    "QuantType",
    "QuantizationMode",
    "StaticQuantConfig",
    "TensorData",
    "TensorsData",
    "create_calibrator",
    "get_qdq_config",
    "load_tensors_data",
    "quant_pre_process",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
    "save_tensors_data",
    "write_calibration_table",
]
