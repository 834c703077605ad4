"""The `op` declarations match ONNX's schemas, and their inferred types match ONNX's inference."""

import json
import re
from dataclasses import dataclass

import onnx
import pytest
from onnx import AttributeProto, TensorProto, defs, helper

from support.command import RULES, run_qcc, save_model
from support.onnx_test_suite import (
    collect_failures,
    copy_model,
    downgrade_case,
    load_cases,
    load_runnable_cases,
    record_runtime_outputs,
)

OPSETS = range(6, defs.onnx_opset_version() + 1)
SCHEMAS = [schema for schema in defs.get_all_schemas_with_history() if not schema.domain]
NAMES = sorted({schema.name for schema in SCHEMAS})
TYPES = {
    **{"f16": TensorProto.FLOAT16, "f32": TensorProto.FLOAT, "f64": TensorProto.DOUBLE},
    **{f"u{bits}": getattr(TensorProto, f"UINT{bits}") for bits in (8, 16, 32, 64)},
    **{f"s{bits}": getattr(TensorProto, f"INT{bits}") for bits in (8, 16, 32, 64)},
    **{"bool": TensorProto.BOOL, "bf16": TensorProto.BFLOAT16, "string": TensorProto.STRING},
}
KINDS = {"type": "int"} | {
    kind: kind
    for kind in ["int", "ints", "float", "floats", "string", "strings", "tensor", "graph"]
}
INEXPRESSIBLE = (AttributeProto.SPARSE_TENSOR, AttributeProto.TYPE_PROTO)


# Signatures


@dataclass
class Declaration:
    operators: list[str]
    inputs: str  # a letter for each: Single, Optional or Variadic
    outputs: str
    attributes: dict[str, tuple[str, object]]  # the kind and the default
    required_attributes: set[str]
    opsets: range


def parse_arity(parameters):
    heads = re.findall(r"(?:^|,)\s*\w+(\?|\.\.\.|)", parameters)
    return "".join({"": "S", "?": "O", "...": "V"}[mark] for mark in heads)


def remove_brackets(text):
    shorter = re.sub(r"\([^()]*\)|\[[^][]*\]", "", text)
    return text if shorter == text else remove_brackets(shorter)


def get_kind_and_default(attribute):
    value = helper.get_attribute_value(attribute)
    return AttributeProto.AttributeType.Name(attribute.type).lower(), value


def parse_attribute(text):
    text = re.sub(r"required\((\w+)\)", r"\1", text)
    if text in KINDS:
        return KINDS[text], None
    return get_kind_and_default(helper.make_attribute("_", TYPES.get(text) or json.loads(text)))


def read_declarations():
    paths = set(RULES.glob("schema/*.qrule")) - {RULES / "schema/nonstandard.qrule"}
    text = "\n".join(path.read_text() for path in sorted(paths))
    items = re.split(r"\n(?=\S)", re.sub(r"#.*", "", text))
    families = dict(re.findall(r"family (\w+) = ([\w\s|]+?)\n\n", text))
    for item in (" ".join(item.split()) for item in items if item.startswith("op ")):
        names, inputs, attributes, rest = re.fullmatch(
            r"op ([^(]+)\((.*?)\)(?: \{(.*)\})? -> (.*)", item
        ).groups("")
        bounds = dict(re.findall(r"(since|until) (\d+)", rest))
        pairs = re.findall(r"(\w+): (\[.*?\]|[^, ]+)", attributes)
        yield Declaration(
            re.findall(r"[\w.]+", families.get(names, names)),
            parse_arity(remove_brackets(inputs)),
            parse_arity(
                remove_brackets(re.split(" (?:binds|elements|fold|require|traits) ", rest)[0])
            ),
            {name: parse_attribute(value) for name, value in pairs},
            {name for name, value in pairs if value.startswith("required")},
            range(int(bounds.get("since", 1)), int(bounds.get("until", OPSETS[-1])) + 1),
        )


DECLARATIONS = list(read_declarations())


def find_schema(name, opset):
    """ONNX withdrew the first GroupNormalization only after models had been written with it."""
    schema = defs.get_schema(name, opset) if defs.has(name, opset) else None
    return schema if schema and (not schema.deprecated or name == "GroupNormalization") else None


def get_schema_arity(parameters):
    return "".join(parameter.option.name[0] for parameter in parameters)


def get_schema_attributes(schema):
    return {
        name: get_kind_and_default(formal.default_value)
        if formal.default_value.type
        else (formal.type.name.lower(), None)
        for name, formal in schema.attributes.items()
        if int(formal.type) not in INEXPRESSIBLE
    }


def is_compatible_arity(declared, older):
    """Whether any node that has the older parameters also has the declared ones."""
    widened = all(a in (b, "O") for a, b in zip(declared, older, strict=False))
    return widened and len(declared) >= len(older) and "S" not in declared[len(older) :]


@pytest.mark.parametrize("name", NAMES)
def test_declarations_agree_with_schemas(name):
    declarations = [declaration for declaration in DECLARATIONS if name in declaration.operators]
    for opset in OPSETS:
        matching = [declaration for declaration in declarations if opset in declaration.opsets]
        schema = find_schema(name, opset)
        assert len(matching) == bool(schema), f"opset {opset}"
        if not schema:
            continue
        (declared,), attributes = matching, get_schema_attributes(schema)
        arities = get_schema_arity(schema.inputs), get_schema_arity(schema.outputs)
        assert is_compatible_arity(declared.inputs, arities[0]) and is_compatible_arity(
            declared.outputs, arities[1]
        )
        for key, (kind, default) in attributes.items():
            assert declared.attributes[key] in [(kind, default)] + [(kind, None)] * (default == 0)
        if opset == declared.opsets[-1]:
            assert (declared.inputs, declared.outputs) == arities
            assert set(declared.attributes) == set(attributes)
            required = {key for key, formal in schema.attributes.items() if formal.required}
            assert declared.required_attributes == required


# Types

# qcc has no types for sequences, and no operators of the training domain.
PARTLY_TYPED = {"SequenceAt", "ConcatFromSequence", "Adagrad", "Adam", "Momentum"}

PROBE = """
op test.Probe(x) { label: string } -> y
keep probe {
  match   test.Probe(x) { label }
  because text(label, " ", dtype(x), " ", rank(x))
}
"""


def add_type_probes(model):
    """Removes each output's declared type, and adds a node that reports the inferred type."""
    model = copy_model(model)
    graph = model.graph
    for output in graph.output:
        label, output.name = output.name, f"{output.name}_probed"
        probe = helper.make_node("Probe", [label], [output.name], domain="test", label=label)
        graph.node.append(probe)
        output.ClearField("type")
    del graph.value_info[:]
    model.opset_import.append(helper.make_opsetid("test", 1))
    return model


def test_inferred_types_agree_with_onnx(tmp_path):
    rules = tmp_path / "probe.qrule"
    rules.write_text(PROBE)
    untyped_operators = set()

    def check_case(case):
        model = add_type_probes(case.model)
        path = save_model(model, tmp_path / "model.onnx")
        flags = ["--dry-run", "--json", "-D", "min_opset=0"]
        report = json.loads(run_qcc("-r", RULES, "-r", rules, path, *flags).stdout)
        reasons = [entry["reason"].split() for entry in report["float"] if "Probe" in entry["op"]]
        qcc_types = {label: (element, rank) for label, element, rank in reasons}
        onnx_types = {
            v.name: v.type for v in onnx.shape_inference.infer_shapes(model).graph.value_info
        }
        producers = {name: node.op_type for node in model.graph.node for name in node.output}

        for output, value in zip(case.model.graph.output, case.expected, strict=True):
            element, rank = qcc_types[output.name]
            inferred = onnx_types.get(output.name, onnx.TypeProto()).tensor_type
            assert element == "unknown" or TYPES[element] == output.type.tensor_type.elem_type
            assert rank in ("unknown", str(value.ndim))
            lacks_type = element == "unknown" and inferred.elem_type
            if lacks_type or (rank == "unknown" and inferred.HasField("shape")):
                untyped_operators.add(producers[output.name])

    older = [downgrade_case(case, 11) for case in load_runnable_cases()]
    assert (
        collect_failures(
            check_case,
            load_cases()
            + [case for case in map(record_runtime_outputs, filter(None, older)) if case],
        )
        == {}
    )
    assert untyped_operators <= PARTLY_TYPED
