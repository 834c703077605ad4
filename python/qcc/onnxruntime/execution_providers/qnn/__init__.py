"""Quantization for the QNN provider, which is qcc's target `qnn`."""

from qcc.onnxruntime.execution_providers.qnn.preprocess import qnn_preprocess_model
from qcc.onnxruntime.execution_providers.qnn.quant_config import get_qnn_qdq_config

__all__ = ["get_qnn_qdq_config", "qnn_preprocess_model"]
