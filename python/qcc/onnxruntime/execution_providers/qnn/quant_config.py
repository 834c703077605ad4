from collections.abc import Mapping, Sequence
from typing import Any

from qcc._spool import Model
from qcc.onnxruntime._configs import StaticQuantConfig, get_qdq_config
from qcc.onnxruntime._overrides import Overrides
from qcc.onnxruntime._rule_text import merge_options
from qcc.onnxruntime._selection import Names
from qcc.onnxruntime.calibrate import CalibrationDataReader, CalibrationMethod, Providers
from qcc.onnxruntime.quant_utils import QuantType, load_model

# ONNX Runtime's quantizer accepts more than the target does by default.
TARGET_OPTIONS = {
    "target": "qnn",
    "define": {
        "fixed_shapes": False,
        "activation_types": ["u8", "s8", "u16", "s16"],
        "weight_types": ["u8", "s8", "u16", "s16", "u4", "s4"],
    },
}


def add_type_conversion(channels: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
    """Gives the producer and the consumers of a tensor its type, for all their activations."""
    if len(channels) != 1 or not (quant_type := channels[0].get("quant_type")):
        return channels
    return [{"convert": {"quant_type": quant_type}, **channels[0]}]


def get_qnn_qdq_config(
    model_input: Model,
    calibration_data_reader: CalibrationDataReader,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    activation_type: QuantType = QuantType.QUInt8,
    weight_type: QuantType = QuantType.QUInt8,
    per_channel: bool = False,
    init_overrides: Overrides | None = None,
    add_qtype_converts: bool = True,
    activation_symmetric: bool = False,
    weight_symmetric: bool | None = None,
    keep_removable_activations: bool = False,
    stride: int | None = None,
    calibration_providers: Providers = None,
    op_types_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
) -> StaticQuantConfig:
    from qcc import _protos

    model = load_model(model_input, weights=False)
    constants = _protos.get_constants(model.graph)
    overrides = {
        name: add_type_conversion(channels)
        if add_qtype_converts and name not in constants
        else channels
        for name, channels in (init_overrides or {}).items()
    }
    config = get_qdq_config(
        model,
        calibration_data_reader,
        calibrate_method,
        activation_type=activation_type,
        weight_type=weight_type,
        activation_symmetric=activation_symmetric,
        weight_symmetric=weight_symmetric,
        per_channel=per_channel,
        keep_removable_activations=keep_removable_activations,
        min_real_range=0.0001,
        tensor_quant_overrides=overrides,
        calibration_providers=calibration_providers,
        op_types_to_quantize=op_types_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        extra_options={"CalibStridedMinMax": stride},
    )
    config.qcc_options = merge_options(config.qcc_options, TARGET_OPTIONS)
    return config
