"""The configuration objects that `quantize` takes."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from qcc._spool import Model
from qcc.onnxruntime._overrides import Overrides
from qcc.onnxruntime._selection import Names, get_node_name
from qcc.onnxruntime.calibrate import CalibrationDataReader, CalibrationMethod, Providers
from qcc.onnxruntime.quant_utils import QuantFormat, QuantType, load_model

if TYPE_CHECKING:
    import onnx

# The key in `extra_options` for each key in `calibrate_args`.
CALIBRATION_KEYS = {
    "symmetric": "CalibTensorRangeSymmetric",
    "moving_average": "CalibMovingAverage",
    "averaging_constant": "CalibMovingAverageConstant",
    "max_intermediate_outputs": "CalibMaxIntermediateOutputs",
    "percentile": "CalibPercentile",
}


class QuantConfig:
    """Each field of a subclass is the quantizer's argument of the same name."""

    op_types_to_quantize: Names
    nodes_to_quantize: Names
    nodes_to_exclude: Names
    extra_options: dict[str, Any] | None

    def __post_init__(self) -> None:
        # Scripts add to these containers.
        self.op_types_to_quantize = self.op_types_to_quantize or []
        self.nodes_to_quantize = self.nodes_to_quantize or []
        self.nodes_to_exclude = self.nodes_to_exclude or []
        self.extra_options = self.extra_options or {}


@dataclass
class StaticQuantConfig(QuantConfig):
    calibration_data_reader: CalibrationDataReader
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax
    quant_format: QuantFormat = QuantFormat.QDQ
    activation_type: QuantType = QuantType.QInt8
    weight_type: QuantType = QuantType.QInt8
    op_types_to_quantize: Names = None
    nodes_to_quantize: Names = None
    nodes_to_exclude: Names = None
    per_channel: bool = True
    reduce_range: bool = False
    use_external_data_format: bool = False
    calibration_providers: Providers = None
    extra_options: dict[str, Any] | None = None
    qcc_options: dict[str, Any] = field(default_factory=dict, kw_only=True)


@dataclass
class DynamicQuantConfig(QuantConfig):
    weight_type: QuantType = QuantType.QInt8
    op_types_to_quantize: Names = None
    nodes_to_quantize: Names = None
    nodes_to_exclude: Names = None
    per_channel: bool = True
    reduce_range: bool = False
    use_external_data_format: bool = False
    extra_options: dict[str, Any] | None = None
    qcc_options: dict[str, Any] = field(default_factory=dict, kw_only=True)


def get_qdq_config(
    model_input: Model,
    calibration_data_reader: CalibrationDataReader,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibrate_args: Mapping[str, Any] | None = None,
    activation_type: QuantType = QuantType.QUInt8,
    weight_type: QuantType = QuantType.QInt8,
    activation_symmetric: bool = False,
    weight_symmetric: bool | None = None,
    per_channel: bool = True,
    reduce_range: bool = False,
    keep_removable_activations: bool = False,
    min_real_range: float | None = None,
    tensor_quant_overrides: Overrides | None = None,
    calibration_providers: Providers = None,
    op_types_to_quantize: Names = None,
    nodes_to_exclude: "Names | Callable[[onnx.ModelProto, onnx.NodeProto], bool]" = None,
    extra_options: Mapping[str, Any] | None = None,
) -> StaticQuantConfig:
    """Returns a configuration that puts every node that qcc can quantize between Q/DQ pairs."""
    from qcc import _protos

    model = load_model(model_input, weights=False)
    nodes = list(_protos.walk_model_nodes(model))
    if callable(nodes_to_exclude):
        nodes_to_exclude = [get_node_name(node) for node in nodes if nodes_to_exclude(model, node)]
    calibration = {
        CALIBRATION_KEYS[key]: value
        for key, value in (calibrate_args or {}).items()
        if key in CALIBRATION_KEYS
    }
    return StaticQuantConfig(
        calibration_data_reader,
        calibrate_method,
        activation_type=activation_type,
        weight_type=weight_type,
        op_types_to_quantize=list(op_types_to_quantize or sorted({node.op_type for node in nodes})),
        nodes_to_exclude=list(nodes_to_exclude or ()),
        per_channel=per_channel,
        reduce_range=reduce_range,
        use_external_data_format=any(
            tensor.data_location == tensor.EXTERNAL for tensor in _protos.walk_tensors(model)
        ),
        calibration_providers=calibration_providers,
        extra_options={
            "ActivationSymmetric": activation_symmetric,
            "ForceQuantizeNoInputCheck": True,
            "MinimumRealRange": min_real_range,
            "QDQKeepRemovableActivations": keep_removable_activations,
            "TensorQuantOverrides": copy.deepcopy(dict(tensor_quant_overrides or {})),
            "WeightSymmetric": weight_symmetric,
            **calibration,
            **(extra_options or {}),
        },
        qcc_options={"define": {"float_products": False, "stores_weights": False}},
    )
