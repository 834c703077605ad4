"""Compares the weights and activations of a float model with those of its QDQ form.

`qcc.compare` measures the error of each layer without keeping activations in memory.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from qcc._errors import InputError
from qcc._flags import File
from qcc._protos import get_constants
from qcc.onnxruntime._rescaling import Array, apply_rescaling, compute_squared_error
from qcc.onnxruntime._selection import Names, find_operator_tensors
from qcc.onnxruntime._weight_matching import create_weight_matching
from qcc.onnxruntime.calibrate import CalibrationDataReader, Providers, get_samples

__all__ = [
    "collect_activations",
    "compute_activation_error",
    "compute_signal_to_quantization_noice_ratio",
    "compute_weight_error",
    "create_activation_matching",
    "create_weight_matching",
    "modify_model_output_intermediate_tensors",
]

Batches = Sequence[Array]
# The metadata of an augmented model that maps each activation's key to a graph output.
SAVED_TENSORS_KEY = "qcc.saved_tensors"
# One side of a Q/DQ pair has the float tensor's name, and the other has one of these suffixes.
PRE_QDQ_SUFFIX, POST_QDQ_SUFFIX = "_QuantizeLinear_Input", "_DequantizeLinear_Output"
GENERATED_POST_QDQ_NAME = re.compile(rf".*(_dequantized|{POST_QDQ_SUFFIX})(_\d+)?")


class Activations(dict[str, list[Array]]):
    """Flattened activations, with what `create_activation_matching` needs to undo rescaling."""

    def __init__(self, may_be_rescaled: bool) -> None:
        self.may_be_rescaled = may_be_rescaled
        self.shapes: dict[str, list[tuple[int, ...]]] = {}


def find_saved_tensors(graph: onnx.GraphProto, operators: Names) -> dict[str, str]:
    """Returns the tensor for each key. The keys of Q/DQ pairs follow ONNX Runtime's names."""
    constants = set(get_constants(graph))
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input[0] in constants:
            constants.update(node.output)
    sources = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "QuantizeLinear"}
    names = find_operator_tensors(graph, operators) - constants
    tensors = {name: name for name in sorted(names)}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in sources:
            before, after = sources[node.input[0]], node.output[0]
            if not names & {before, after}:
                continue
            if GENERATED_POST_QDQ_NAME.fullmatch(after):
                tensors |= {before: before, before + POST_QDQ_SUFFIX: after}
            else:
                tensors |= {after + PRE_QDQ_SUFFIX: before, after: after}
    return tensors


def modify_model_output_intermediate_tensors(
    input_model_path: File,
    output_model_path: File,
    op_types_for_saving: Names = None,
    save_as_external_data: bool = False,
) -> None:
    """Saves a copy of the model that also outputs its activations, for `collect_activations`."""
    model = onnx.load(input_model_path)
    tensors = find_saved_tensors(model.graph, op_types_for_saving)
    for name in sorted(set(tensors.values()) - {output.name for output in model.graph.output}):
        model.graph.output.add(name=name)
    model.metadata_props.add(key=SAVED_TENSORS_KEY, value=json.dumps(tensors))
    onnx.save(model, output_model_path, save_as_external_data=save_as_external_data)


def create_session(model_path: File, options: Any, providers: Providers) -> Any:
    import onnxruntime

    if options is None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model_path, options, providers or ["CPUExecutionProvider"])


def collect_activations(
    augmented_model: File,
    input_reader: CalibrationDataReader | Iterable[Mapping[str, Any]],
    session_options: Any = None,
    execution_providers: Providers = None,
) -> Activations:
    """Returns each float activation, as one flattened array for each sample."""
    session = create_session(augmented_model, session_options, execution_providers)
    metadata = session.get_modelmeta()
    if SAVED_TENSORS_KEY not in metadata.custom_metadata_map:
        raise InputError(f"{augmented_model} is not from modify_model_output_intermediate_tensors")
    tensors = json.loads(metadata.custom_metadata_map[SAVED_TENSORS_KEY])
    float_types = ("tensor(float)", "tensor(float16)")
    names = [output.name for output in session.get_outputs() if output.type in float_types]

    activations = Activations(may_be_rescaled=metadata.producer_name == "qcc")
    for sample in get_samples(input_reader):
        values = dict(zip(names, session.run(names, sample), strict=False))
        for key, name in tensors.items():
            if name in values:
                # An output that is also an input may share the reader's buffer.
                array = values[name].flatten() if name in sample else values[name].ravel()
                activations.setdefault(key, []).append(array)
                activations.shapes.setdefault(key, []).append(values[name].shape)
    if not activations:
        raise InputError("input_reader gave no samples, or the model has no float activations")
    return activations


def match_float_activation(
    float_batches: Batches, post_qdq: Batches, shapes: Sequence[tuple[int, ...]]
) -> Batches:
    """Applies to `float_batches` the channel factors of qcc's equalization and smoothing."""
    original, actual = (
        [array.reshape(shape) for array, shape in zip(batches, shapes, strict=True)]
        for batches in (float_batches, post_qdq)
    )
    return [array.ravel() for array in apply_rescaling(original, actual, [[1], [-1]])]


def create_activation_matching(
    qdq_activations: Mapping[str, Batches], float_activations: Mapping[str, Batches] | None = None
) -> dict[str, dict[str, Batches]]:
    """Returns the `pre_qdq`, `post_qdq` and, if there is one, `float` value of each activation."""
    matches = {}
    for name, batches in qdq_activations.items():
        pre_qdq = qdq_activations.get(name + PRE_QDQ_SUFFIX)
        post_qdq = qdq_activations.get(name + POST_QDQ_SUFFIX)
        if pre_qdq is not None:
            matches[name] = {"pre_qdq": pre_qdq, "post_qdq": batches}
        elif post_qdq is not None:
            matches[name] = {"pre_qdq": batches, "post_qdq": post_qdq}

    for name, match in matches.items():
        float_batches = (float_activations or {}).get(name, ())
        if list(map(np.size, float_batches)) != list(map(np.size, match["post_qdq"])):
            continue
        if isinstance(qdq_activations, Activations) and qdq_activations.may_be_rescaled:
            shapes = qdq_activations.shapes[name]
            float_batches = match_float_activation(float_batches, match["post_qdq"], shapes)
        match["float"] = float_batches
    return matches


def compute_signal_to_quantization_noice_ratio(x: Batches | Array, y: Batches | Array) -> float:
    """Returns the SQNR in dB of `y` against `x`. The spelling is ONNX Runtime's."""
    expected, actual = (
        [value] if isinstance(value, np.ndarray | np.generic) else value for value in (x, y)
    )
    signal = sum(float(np.square(array, dtype=np.float64).sum()) for array in expected)
    noise = compute_squared_error(expected, actual)
    min_energy = np.finfo(np.float64).eps ** 2
    return float(10 * np.log10(max(signal, min_energy) / max(noise, min_energy)))


def compute_weight_error(
    weights_match: Mapping[str, Mapping[str, Array]],
    err_func: Callable[[Array, Array], float] = compute_signal_to_quantization_noice_ratio,
) -> dict[str, float]:
    return {name: err_func(m["float"], m["dequantized"]) for name, m in weights_match.items()}


def compute_activation_error(
    activations_match: Mapping[str, Mapping[str, Batches]],
    err_func: Callable[[Batches, Batches], float] = compute_signal_to_quantization_noice_ratio,
) -> dict[str, dict[str, float]]:
    """`qdq_err` is the error of one Q/DQ pair, and `xmodel_err` that against the float model."""
    references = {"qdq_err": "pre_qdq", "xmodel_err": "float"}
    return {
        name: {
            key: err_func(match[reference], match["post_qdq"])
            for key, reference in references.items()
            if reference in match
        }
        for name, match in activations_match.items()
    }
