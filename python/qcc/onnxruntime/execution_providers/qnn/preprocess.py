from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from qcc import _commands
from qcc._errors import UsageError
from qcc._flags import File
from qcc._spool import Model
from qcc.onnxruntime._rule_text import add_rules, quote_string
from qcc.onnxruntime.quant_utils import load_model

if TYPE_CHECKING:
    import onnx

INPUT_RULE = """interface _channel_last_input_{index} {{
  match   x = Input() {{ name: {name} }}
  let     sizes = [shape(x)[axis] for axis in {to_last}]
  rewrite x = Transpose(graph_input({name}, shaped(dtype(x), sizes))) {{ perm: {to_first} }}
}}"""
OUTPUT_RULE = """interface _channel_last_output_{index} {{
  match   y = Output(x) {{ name: {name} }}
  rewrite y = Output(Transpose(x) {{ perm: {to_last} }}) {{ name: {name} }}
}}"""


def format_layout_rules(
    template: str, names: Sequence[str] | None, values: Sequence["onnx.ValueInfoProto"]
) -> Iterator[str]:
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in values}
    for index, name in enumerate(names or ()):
        if (rank := ranks.get(name, 0)) < 3:
            raise UsageError(
                f"cannot make {name!r} channel-last: expected one of {sorted(ranks)}, with a "
                "declared rank of at least 3"
            )
        yield template.format(
            index=index,
            name=quote_string(name),
            to_last=[0, *range(2, rank), 1],
            to_first=[0, rank - 1, *range(1, rank - 1)],
        )


def qnn_preprocess_model(
    model_input: Model,
    model_output: File,
    exclude_initializer_from_input: bool = False,
    fuse_layernorm: bool = False,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = False,
    external_data_location: str | None = None,
    external_data_size_threshold: int = 1024,
    external_data_convert_attribute: bool = False,
    inputs_to_make_channel_last: Sequence[str] | None = None,
    outputs_to_make_channel_last: Sequence[str] | None = None,
    dynamic_input_shapes: Sequence[tuple[str, str]] | None = None,
) -> bool:
    """Runs `qcc transform`. Returns whether the model changed; if not, it writes no file.

    `fuse_layernorm` has no effect, because qcc fuses LayerNormalization whenever it quantizes.
    """
    import onnx

    graph = load_model(model_input, weights=False).graph
    rules = [
        *format_layout_rules(INPUT_RULE, inputs_to_make_channel_last, graph.input),
        *format_layout_rules(OUTPUT_RULE, outputs_to_make_channel_last, graph.output),
    ]
    options: dict[str, Any] = {
        "shape": {name: sizes.split(",") for name, sizes in dynamic_input_shapes or ()},
        "define": {"constant_inputs": "*"} if exclude_initializer_from_input else {},
    }
    with add_rules(options, rules) as flags:
        result = _commands.transform(model_input, **flags)
    is_modified = (
        bool(result.rules or dynamic_input_shapes)
        or result.nodes_after != result.nodes_before
        or len(result.model.graph.input) != len(graph.input)
    )
    if is_modified:
        onnx.save(
            result.model,
            model_output,
            save_as_external_data=save_as_external_data,
            all_tensors_to_one_file=all_tensors_to_one_file,
            location=external_data_location,
            size_threshold=external_data_size_threshold,
            convert_attribute=external_data_convert_attribute,
        )
    return is_modified
