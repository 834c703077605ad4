"""Translates ONNX Runtime's node and operator lists to `include` and `exclude`.

ONNX Runtime ignores names that are not in the model and qcc rejects them, so they are filtered
here.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from qcc._errors import warn_caller
from qcc._spool import Model
from qcc.onnxruntime.quant_utils import load_model

if TYPE_CHECKING:
    import onnx

Names = Collection[str] | None


def get_node_name(node: "onnx.NodeProto") -> str:
    """qcc identifies an unnamed node by its first output."""
    return node.name or node.output[0]


def find_operator_tensors(graph: "onnx.GraphProto", operators: Names) -> set[str]:
    """Returns the inputs and outputs of the nodes of `operators`, or of all nodes."""
    nodes = [node for node in graph.node if not operators or node.op_type in operators]
    return {name for node in nodes for name in (*node.input, *node.output) if name}


def select_nodes(
    model: Model,
    operators: Names,
    only_nodes: Names = None,
    extra_nodes: Names = None,
    excluded: Names = None,
    subgraphs: bool = True,
) -> dict[str, Any]:
    """Selects the `operators` nodes in `only_nodes`, plus `extra_nodes`, minus `excluded`."""
    if subgraphs and not (operators or only_nodes or extra_nodes or excluded):
        return {}
    from qcc import _protos

    proto = load_model(model, weights=False)
    nodes = {get_node_name(node): node.op_type for node in _protos.walk_nodes(proto.graph)}
    present = {node.op_type for node in _protos.walk_model_nodes(proto)}

    if only_nodes:
        include = [n for n in only_nodes if n in nodes and (not operators or nodes[n] in operators)]
    else:
        include = [f"op:{operator}" for operator in operators or () if operator in present]
    include += [name for name in extra_nodes or () if name in nodes]
    if (only_nodes or operators) and not include:
        warn_caller("no node of the model is among those to quantize, so it stays float")
        return {"exclude": "*", "allow_unused": True}

    exclude = [name for name in excluded or () if name in nodes]
    if not subgraphs:
        exclude += nodes.keys() - set(map(get_node_name, proto.graph.node))
    # These lists often name nodes that no rule quantizes, which ONNX Runtime accepts silently.
    return {"include": include, "exclude": exclude, "allow_unused": True}
