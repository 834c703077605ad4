"""Translates `TensorQuantOverrides` to `pin` and `tune` rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from qcc._errors import UsageError
from qcc._spool import Model
from qcc.onnxruntime._rule_text import format_tune_rule, quote_string
from qcc.onnxruntime._selection import get_node_name
from qcc.onnxruntime.quant_utils import TYPE_NAMES, load_model

if TYPE_CHECKING:
    import onnx

Override = Mapping[str, Any]
# For each tensor, one entry for all of it, or one for each channel.
Overrides = Mapping[str, Sequence[Override]]
BOOLEAN_KEYS = {"symmetric": "symmetric", "reduce_range": "reduced"}
NUMERIC_KEYS = {"scale": float, "zero_point": int}
KEYS = {"quant_type", "axis", "rmin", "rmax", *BOOLEAN_KEYS, *NUMERIC_KEYS}
# The axes on which qcc quantizes weights per channel anyway.
CHANNEL_AXES = {"Conv": 0, "ConvTranspose": 1, "MatMul": 1}
# The operators into which qcc fuses other nodes.
FUSED_OPERATORS = {"Gemm", "Gelu", "HardSigmoid", "HardSwish", "LayerNormalization", "Reshape"}


def create_error(name: str, reason: str) -> UsageError:
    return UsageError(f"TensorQuantOverrides of '{name}': {reason}")


def create_axis_overrides(model: Model, axes: Mapping[str, int]) -> Overrides:
    """Translates `QDQOpTypePerChannelSupportToAxis`."""
    if axes.items() <= CHANNEL_AXES.items():
        return {}
    from qcc import _protos

    graph = load_model(model, weights=False).graph
    constants = _protos.get_constants(graph)
    return {
        name: [{"axis": axes[node.op_type]}]
        for node in graph.node
        if node.op_type in axes
        for name in node.input[:2]
        if name in constants
    }


def format_pin(name: str, channels: Sequence[Override]) -> str:
    first = channels[0]
    for channel in channels:
        for key, value in channel.items():
            if key not in KEYS:
                raise create_error(name, f"qcc does not support '{key}'")
            if key not in NUMERIC_KEYS and value != first.get(key):
                raise create_error(name, f"qcc takes one '{key}' for all channels")
    if ("rmin" in first) != ("rmax" in first):
        raise create_error(name, "qcc takes 'rmin' and 'rmax' only together")
    if len(channels) > 1 and "axis" not in first:
        raise create_error(name, "several channels need an 'axis'")

    arguments = {
        argument: "true" if first[key] else "false"
        for key, argument in BOOLEAN_KEYS.items()
        if key in first
    }
    if "quant_type" in first:
        arguments["type"] = TYPE_NAMES[first["quant_type"].name]
    if "axis" in first:
        arguments["axis"] = str(int(first["axis"]))
    if "rmin" in first:
        arguments["range"] = str([float(first["rmin"]), float(first["rmax"])])
    for key, kind in NUMERIC_KEYS.items():
        values = [kind(channel[key]) for channel in channels if key in channel]
        if 0 < len(values) < len(channels):
            raise create_error(name, f"only some channels have a '{key}'")
        if values:
            arguments[key] = str(values if len(values) > 1 else values[0])
    return f"pin {quote_string(name)} {{ {', '.join(f'{k}: {v}' for k, v in arguments.items())} }}"


def remove_none_values(name: str, channels: Sequence[Override]) -> list[dict[str, Any]]:
    if isinstance(channels, Mapping):
        raise create_error(name, "expected a list of dictionaries")
    return [{key: value for key, value in item.items() if value is not None} for item in channels]


def extract_conversion(
    name: str, override: dict[str, Any], nodes: Sequence["onnx.NodeProto"]
) -> dict[str, Any]:
    """Removes `convert` from `override`, and returns the activation type for each affected node.

    A pin would apply on both sides of the conversion, so it remains only if the types are equal.
    """
    [conversion] = remove_none_values(name, [override.pop("convert")])
    receivers = conversion.pop("recv_nodes", None)
    source_type, converted_type = override.get("quant_type"), conversion.pop("quant_type", None)
    if converted_type is None:
        raise create_error(name, "'convert' needs a 'quant_type'")
    if source_type != converted_type:
        override.pop("quant_type", None)
        conversion |= override
        override.clear()
    if keys := [key for key, value in conversion.items() if value is not False]:
        raise create_error(name, f"qcc does not support {keys} on either side of 'convert'")
    types = {}
    for node in nodes:
        if name in node.input and (not receivers or get_node_name(node) in receivers):
            types[get_node_name(node)] = converted_type
        elif source_type is not None and (name in node.input or name in node.output):
            types[get_node_name(node)] = source_type
    return types


def format_conversion_rules(
    overrides: Mapping[str, list[dict[str, Any]]], nodes: Sequence["onnx.NodeProto"]
) -> list[str]:
    """Sets the activation types of the nodes around each conversion, which qcc then inserts."""
    node_types: dict[str, Any] = {}
    for name, channels in overrides.items():
        if channels and "convert" in channels[0]:
            node_types |= extract_conversion(name, channels[0], nodes)
    groups = defaultdict(list)
    for node in nodes:
        if get_node_name(node) in node_types and not node.domain:
            groups[TYPE_NAMES[node_types[get_node_name(node)].name]].append(node)
    return [
        format_tune_rule(
            f"_convert_to_{type_name}",
            {node.op_type for node in group} | FUSED_OPERATORS,
            map(get_node_name, group),
            {"activation_type": type_name},
        )
        for type_name, group in groups.items()
    ]


def format_product_rule(names: Sequence[str]) -> str:
    """Returns a rule that quantizes the MatMul and Gemm outputs among `names`."""
    return f"""tune _pinned_products {{
        match y = MatMul | Gemm(...)
        when  name(y) in [{", ".join(map(quote_string, names))}]
        set   float_products = false
    }}"""


def format_override_rules(model: Model, overrides: Overrides, is_static: bool) -> list[str]:
    if not overrides:
        return []
    from qcc import _protos

    nodes = list(_protos.walk_model_nodes(load_model(model, weights=False)))
    if absent := overrides.keys() - {
        name for node in nodes for name in (*node.input, *node.output)
    }:
        raise create_error(min(absent), "the model has no tensor of that name")
    entries = {name: remove_none_values(name, channels) for name, channels in overrides.items()}
    names = [name for name, channels in entries.items() if any(channels)]
    rules = (
        [*format_conversion_rules(entries, nodes), format_product_rule(names)]
        if is_static and names
        else []
    )
    return rules + [format_pin(name, entries[name]) for name in names if any(entries[name])]
