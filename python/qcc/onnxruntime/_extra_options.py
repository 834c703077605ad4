"""Translates `extra_options` to rule options and rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from qcc._errors import UsageError, warn_caller
from qcc._flags import Setting
from qcc._spool import Model
from qcc.onnxruntime._overrides import Overrides, create_axis_overrides, format_override_rules

QDQ = {"qdq"}
STATIC = {"qdq", "qoperator"}
ALL = {"dynamic", *STATIC}
# The modes in which each key has an effect. In the others it is ignored, as in ONNX Runtime.
MODES = {
    "ActivationRestrictedAsymmetric": STATIC,
    "ActivationSymmetric": STATIC,
    "AddQDQPairToWeight": QDQ,
    "BlockSize": QDQ,
    "CalibMaxIntermediateOutputs": set(),  # memory use is independent of the sample count
    "CalibMovingAverage": STATIC,
    "CalibMovingAverageConstant": STATIC,
    "CalibPercentile": STATIC,
    "CalibStridedMinMax": set(),
    "CalibTensorRangeSymmetric": STATIC,
    "DedicatedQDQPair": QDQ,
    "DefaultTensorType": set(),  # qcc infers the types itself
    "EnableSubgraph": ALL,
    "ForceQuantizeNoInputCheck": STATIC,
    "MatMulConstBOnly": ALL,
    "MinimumRealRange": ALL,
    "OpTypesToExcludeOutputQuantization": STATIC,
    "QDQDisableWeightAdjustForInt32Bias": QDQ,
    "QDQKeepRemovableActivations": QDQ,
    "QDQOpTypePerChannelSupportToAxis": QDQ,
    "QuantizeBias": QDQ,
    "SmoothQuant": STATIC,
    "SmoothQuantAlpha": STATIC,
    "SmoothQuantFolding": STATIC,
    "TensorQuantOverrides": ALL,
    "UseQDQContribOps": QDQ,
    "WeightSymmetric": ALL,
    "extra.Sigmoid.nnapi": {"qoperator"},
}
# These are off by default in both qcc and ONNX Runtime.
OPTIONS = {
    "ActivationSymmetric": "activation_symmetric",
    "AddQDQPairToWeight": "float_weights",
    "CalibMovingAverageConstant": "averaging",
    "CalibPercentile": "percentile",
    "CalibTensorRangeSymmetric": "activation_symmetric",
    "DedicatedQDQPair": "dedicated_pairs",
    "ForceQuantizeNoInputCheck": "force",
    "MinimumRealRange": "min_range",
    "OpTypesToExcludeOutputQuantization": "float_outputs",
    "QDQKeepRemovableActivations": "keep_activations",
    "UseQDQContribOps": "contrib_pairs",
}
# The only supported value of each key, and the reason.
FIXED_VALUES = {
    "ActivationRestrictedAsymmetric": (False, "it has no such scheme; use ActivationSymmetric"),
    "BlockSize": (0, "it has blocks only in weight-only quantization; use MatMulNBitsQuantizer"),
    "QDQDisableWeightAdjustForInt32Bias": (False, "it always prevents the overflow of a bias"),
    "SmoothQuantAlpha": (0.5, "it always smooths with an alpha of 0.5"),
    "SmoothQuantFolding": (True, "it always folds the smoothing factors where it can"),
}
NNAPI_SIGMOID_RULE = """use std
quantize _nnapi_sigmoid for qoperator priority 1 {
  match   y = Sigmoid(x: float)
  rewrite y = act(Same(act(x)), scale: 1 / 256, zero_point: 0)
}"""


@dataclass
class Extras:
    define: dict[str, Setting] = field(default_factory=dict)
    rules: list[str] = field(default_factory=list)
    has_overrides: bool = False
    subgraphs: bool = True
    moving_average: bool = False


def select_effective_options(extra_options: Mapping[str, Any], mode: str) -> dict[str, Any]:
    for key in extra_options:
        if key not in MODES:
            warn_caller(f"extra_options[{key!r}] is unknown, and has no effect")
    return {
        key: value
        for key, value in extra_options.items()
        if value is not None
        and mode in MODES.get(key, ())
        and (extra_options.get("SmoothQuant") or key == "SmoothQuant" or "SmoothQuant" not in key)
    }


def translate_extra_options(
    model: Model, extra_options: Mapping[str, Any] | None, mode: str, per_channel: bool
) -> Extras:
    extras = Extras()
    overrides: Overrides = {}
    for key, value in select_effective_options(extra_options or {}, mode).items():
        match key:
            case _ if key in OPTIONS and value:
                extras.define[OPTIONS[key]] = value
            case _ if key in FIXED_VALUES and value != FIXED_VALUES[key][0]:
                raise UsageError(
                    f"qcc does not support extra_options[{key!r}] = {value!r}: "
                    + FIXED_VALUES[key][1]
                )
            case "WeightSymmetric":
                extras.define["weight_symmetric"] = bool(value)
            case "EnableSubgraph":
                extras.subgraphs = bool(value)
            case "MatMulConstBOnly" if mode == "dynamic":
                extras.define["dynamic_products"] = not value
            case "MatMulConstBOnly" if value:
                extras.rules.append("disable matmul_of_activations")
            case "QuantizeBias" if not value:
                extras.define["float_bias"] = True
            case "SmoothQuant":
                extras.define["smooth"] = bool(value)
            case "CalibMovingAverage":
                extras.moving_average = bool(value)
            case "extra.Sigmoid.nnapi" if value:
                extras.rules.append(NNAPI_SIGMOID_RULE)
            case "TensorQuantOverrides":
                overrides = {**overrides, **value}
            case "QDQOpTypePerChannelSupportToAxis" if per_channel:
                overrides = {**create_axis_overrides(model, value), **overrides}
    override_rules = format_override_rules(model, overrides, is_static=mode in STATIC)
    extras.rules += override_rules
    extras.has_overrides = bool(override_rules)
    return extras
