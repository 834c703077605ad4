"""Prints rules/targets/onnxruntime/releases.lua from the registries of ONNX Runtime's wheels.

    python tools/onnxruntime_releases.py DIRECTORY

Each wheel is installed in DIRECTORY, unless it is there already. To describe a new release, add it
to `RELEASES` in tools/onnxruntime_wheels.py.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper
from onnxruntime_wheels import RELEASES, find_load_errors, read_registry

DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
MAX_VERSION = 40
MAX_LINE_LENGTH = 100
TYPE_NAMES = {
    **{"float16": "f16", "bfloat16": "bf16", "float": "f32", "double": "f64"},
    **{f"uint{bits}": f"u{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"int{bits}": f"s{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{"float8e4m3fn": "f8e4m3", "bool": "bool", "string": "string"},
}

# The operator, the version of its schema, a condition on a node in Lua, and an element type or "".
Feature = tuple[str, int, str, str]


def make_probe_model(key: str, version: int) -> bytes:
    """A model of one Neg, whose IR version or whose import of the domain `key` is `version`."""
    versions = {"ir_version": 7, "": 13} | {key: version}
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    ir_version = versions.pop("ir_version")
    imports = [helper.make_opsetid(*item) for item in versions.items()]
    model = helper.make_model(graph, ir_version=ir_version, opset_imports=imports)
    return bytes(model.SerializeToString())


def find_max_version(directory: Path, release: str, key: str) -> int:
    models = [(make_probe_model(key, version), None) for version in range(1, MAX_VERSION)]
    errors = find_load_errors(directory, release, models)
    return max(version for version, error in enumerate(errors, 1) if not error)


def has_function_body(schema: dict[str, Any]) -> bool:
    """ONNX Runtime inlines the body of such an operator where it has no kernel."""
    key = schema["name"], schema["version"], schema["domain"]
    standard: Any = onnx.defs.get_schema(*key) if onnx.defs.has(*key) else None
    return bool(standard and (standard.has_function or standard.has_context_dependent_function))


def list_features(registry: dict[str, Any]) -> Iterator[Feature]:
    for schema in registry["schemas"]:
        domain, name, version = schema["domain"], schema["name"], schema["version"]
        # A kernel with no last version serves only the schema at which it begins.
        kernels = [
            kernel["types"]
            for kernel in registry["kernels"]
            if (kernel["domain"], kernel["name"]) == (domain, name)
            and (
                kernel["first"] == version
                or kernel["first"] < version <= kernel["last"] < MAX_VERSION
            )
        ]
        if domain not in DOMAINS or not kernels or has_function_body(schema):
            continue
        op = f"{domain}.{name}".lstrip(".")
        yield op, version, "", ""
        yield from ((op, version, f'attribute = "{key}"', "") for key in schema["attributes"])
        for direction in ("input", "output"):
            for index, constraint in enumerate(schema[f"{direction}s"]):
                condition = f"{direction} = {index}"
                yield op, version, condition, ""
                allowed = schema["types"].get(constraint, [constraint])
                types = {item for kernel in kernels for item in kernel.get(constraint, allowed)}
                if "tensor(float)" in types:  # the runtime casts f16 to f32 where it must
                    types.add("tensor(float16)")
                for onnx_name, type_name in TYPE_NAMES.items():
                    if f"tensor({onnx_name})" in types:
                        yield op, version, condition, type_name


def find_first_releases(registries: dict[str, dict[str, Any]]) -> dict[Feature, str]:
    """For each feature of the newest release, the release from which all have it."""
    first: dict[Feature, str] = {}
    for release, registry in registries.items():
        first = {feature: first.get(feature, release) for feature in list_features(registry)}
    return first


def format_rows(
    registries: dict[str, dict[str, Any]], limits: dict[str, dict[str, int]]
) -> Iterator[str]:
    first, order = find_first_releases(registries), list(registries)
    schema_versions = defaultdict(set)
    for schema in registries[order[-1]]["schemas"]:
        schema_versions[f"{schema['domain']}.{schema['name']}".lstrip(".")].add(schema["version"])

    # A feature needs a row only if it is newer than the opset, the kernel and the parameter.
    types_by_row = defaultdict(list)
    for (op, version, condition, type_name), release in first.items():
        max_versions = limits.get(op.rpartition(".")[0], dict.fromkeys(order, version))
        implied = [next((r for r in order if max_versions[r] >= version), order[-1])]
        implied += [first[op, version, "", ""]] if condition else []
        implied += [first[op, version, condition, ""]] if type_name else []
        if order.index(release) > max(map(order.index, implied)):
            types_by_row[op, version, release, condition].append(type_name)

    opsets_by_row: dict[tuple[str, str, str], list[range]] = defaultdict(list)
    for (op, version, release, condition), type_names in sorted(types_by_row.items()):
        end = min((later for later in schema_versions[op] if later > version), default=MAX_VERSION)
        types = " ".join(type_names)
        ranges = opsets_by_row[op, release, condition + (f', types = "{types}"' if types else "")]
        begin = ranges.pop().start if ranges and ranges[-1].stop == version else version
        ranges.append(range(begin, end))

    rows = defaultdict(list)
    for (op, release, condition), ranges in sorted(opsets_by_row.items()):
        for opsets in ranges:
            fields = [f'"{release}"', condition]
            fields += [f"first_opset = {opsets[0]}"] if opsets[0] > 1 else []
            fields += [f"last_opset = {opsets[-1]}"] if opsets.stop < MAX_VERSION else []
            rows[op].append("{ " + ", ".join(filter(None, fields)) + " },")
    for op, lines in rows.items():
        single_line = f'  ["{op}"] = {{ {lines[0][:-1]} }},'
        if len(lines) == 1 and len(single_line) <= MAX_LINE_LENGTH:
            yield single_line
        else:
            yield from (f'  ["{op}"] = {{', *(f"    {line}" for line in lines), "  },")


def main(directory: Path) -> None:
    limits = {
        key: {release: find_max_version(directory, release, key) for release in RELEASES}
        for key in ("ir_version", "", "ai.onnx.ml")
    }
    print("-- Generated by tools/onnxruntime_releases.py. min_version.qrule reads it.\n")
    print(
        "-- The highest IR version that each release loads, and the highest opset of each domain."
    )
    print("onnxruntime_limits = {")
    for release in RELEASES:
        fields = ", ".join(f'["{key}"] = {limit[release]}' for key, limit in limits.items())
        print(f'  {{ "{release}", {fields} }},')
    print("}\n")

    print("-- What the CPU provider gained later than the opset that allows it.")
    print("onnxruntime_features = {")
    # The oldest wheel does not expose its registry.
    registries = {release: read_registry(directory, release) for release in list(RELEASES)[1:]}
    print(*format_rows(registries, limits), "}", sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
