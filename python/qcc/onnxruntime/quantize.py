"""`quantize`, `quantize_dynamic` and `quantize_static`.

Each also takes the keywords of `qcc.quantize`, which take precedence.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from qcc import _commands
from qcc._errors import UsageError, warn_caller
from qcc._flags import File, convert_to_list
from qcc._results import Result
from qcc._spool import Model
from qcc.onnxruntime._calibration_cache import use_calibration_cache
from qcc.onnxruntime._configs import DynamicQuantConfig as DynamicQuantConfig
from qcc.onnxruntime._configs import QuantConfig as QuantConfig
from qcc.onnxruntime._configs import StaticQuantConfig as StaticQuantConfig
from qcc.onnxruntime._configs import get_qdq_config as get_qdq_config
from qcc.onnxruntime._extra_options import translate_extra_options
from qcc.onnxruntime._rule_text import add_rules, merge_options
from qcc.onnxruntime._selection import Names, select_nodes
from qcc.onnxruntime.calibrate import (
    CalibrationDataReader,
    CalibrationMethod,
    Providers,
    get_method_name,
    get_samples,
    warn_about_providers,
)
from qcc.onnxruntime.matmul_nbits_quantizer import MatMulNBitsQuantizer, WeightOnlyQuantConfig
from qcc.onnxruntime.quant_utils import TYPE_NAMES, QuantFormat, QuantType

LOW_PRECISION_TYPES = {"s4", "u4", "f8e4m3"}


def warn_about_fallbacks(result: Result) -> None:
    if result.accuracy and result.accuracy.raised:
        warn_caller(
            f"{result.accuracy.raised} layers fell back to a higher precision to meet min_sqnr; "
            'min_sqnr="off" quantizes them too'
        )


def quantize_dynamic(
    model_input: Model,
    model_output: File,
    op_types_to_quantize: Names = None,
    per_channel: bool = True,
    reduce_range: bool = False,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
    **qcc_options: Any,
) -> Result:
    extras = translate_extra_options(model_input, extra_options, "dynamic", per_channel)
    extras.define["reduce_range"] = bool(reduce_range)
    # Selects the reference's operators. A copy of older rules lacks this option, and needs none.
    if "std" in convert_to_list(qcc_options.get("rules", "std")):
        extras.define["activation_scales"] = "tensor"
    options: dict[str, Any] = {
        "mode": "dynamic",
        "weight_type": TYPE_NAMES[weight_type.name],
        "per_channel": bool(per_channel),
        "external_data": bool(use_external_data_format),
        **select_nodes(
            model_input,
            op_types_to_quantize,
            only_nodes=nodes_to_quantize,
            excluded=nodes_to_exclude,
            subgraphs=extras.subgraphs,
        ),
    }
    options = merge_options(options, {"define": extras.define}, qcc_options)
    with add_rules(options, extras.rules) as flags:
        return _commands.quantize(model_input, model_output, **flags)


def quantize_static(
    model_input: Model,
    model_output: File,
    calibration_data_reader: CalibrationDataReader | None = None,
    quant_format: QuantFormat = QuantFormat.QDQ,
    op_types_to_quantize: Names = None,
    per_channel: bool = True,
    reduce_range: bool = False,
    activation_type: QuantType = QuantType.QInt8,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibration_providers: Providers = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: File | None = None,
    **qcc_options: Any,
) -> Result:
    warn_about_providers(calibration_providers)
    reader, cache = calibration_data_reader, calibration_cache_path
    is_cached = cache is not None and Path(cache).exists()
    if reader is None and not is_cached:
        raise UsageError("expected a calibration_data_reader, or a calibration cache that exists")

    mode = quant_format.name.lower()
    extras = translate_extra_options(model_input, extra_options, mode, per_channel)
    extras.define["reduce_range"] = bool(reduce_range)
    activations, weights = TYPE_NAMES[activation_type.name], TYPE_NAMES[weight_type.name]
    options: dict[str, Any] = {
        "mode": mode,
        "activation_type": activations,
        "weight_type": weights,
        "per_channel": bool(per_channel),
        "method": get_method_name(calibrate_method, extras.moving_average),
        "external_data": bool(use_external_data_format),
        **select_nodes(
            model_input,
            op_types_to_quantize,
            only_nodes=nodes_to_quantize,
            excluded=nodes_to_exclude,
            subgraphs=extras.subgraphs,
        ),
    }
    # Explicitly selected nodes are quantized regardless of profitability and accuracy.
    if op_types_to_quantize or nodes_to_quantize or extras.has_overrides:
        extras.define["force"] = True
    if nodes_to_quantize or LOW_PRECISION_TYPES & {activations, weights}:
        options["min_sqnr"] = "off"
    # A pinned scale applies to the original tensor, so channels must not be rescaled.
    if extras.has_overrides:
        options["plain"] = True
        if not qcc_options.get("plain"):
            extras.define |= {"refine": True, "float_products": True}

    if reader is not None and not is_cached:
        if (extra_options or {}).get("CalibStridedMinMax"):
            reader.set_range(start_index=0, end_index=len(reader))  # type: ignore[attr-defined,arg-type]
        options["calib"] = get_samples(reader)
    options = merge_options(options, {"define": extras.define}, qcc_options)
    with ExitStack() as stack:
        flags = stack.enter_context(add_rules(options, extras.rules))
        if cache is not None:
            flags = stack.enter_context(use_calibration_cache(model_input, Path(cache), flags))
        result = _commands.quantize(model_input, model_output, **flags)
    warn_about_fallbacks(result)
    return result


def get_arguments(
    config: object, config_class: Any, qcc_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Reads the fields of `config_class` from `config`, which may be ONNX Runtime's own."""
    names = [item.name for item in fields(config_class) if item.name != "qcc_options"]
    arguments = {name: getattr(config, name) for name in names}
    return merge_options(arguments, getattr(config, "qcc_options", {}), qcc_options)


def quantize(
    model_input: Model,
    model_output: File,
    quant_config: QuantConfig | WeightOnlyQuantConfig,
    **qcc_options: Any,
) -> Result:
    if hasattr(quant_config, "algorithm"):
        quantizer = MatMulNBitsQuantizer(model_input, algo_config=quant_config, **qcc_options)  # type: ignore[arg-type]
        return quantizer.write_model(model_output)
    if hasattr(quant_config, "calibration_data_reader"):
        arguments = get_arguments(quant_config, StaticQuantConfig, qcc_options)
        return quantize_static(model_input, model_output, **arguments)
    if hasattr(quant_config, "extra_options"):
        arguments = get_arguments(quant_config, DynamicQuantConfig, qcc_options)
        return quantize_dynamic(model_input, model_output, **arguments)
    raise TypeError(
        "quant_config: expected a StaticQuantConfig, a DynamicQuantConfig or a "
        f"WeightOnlyQuantConfig, not {type(quant_config).__name__}"
    )
