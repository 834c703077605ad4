"""The models of ONNX's own test suite, and others that are derived from them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from onnx import compose, defs, helper, numpy_helper

from support.graph_builder import Array, Sample
from support.inspection import walk_graphs

TEST_DATA = Path("/usr/share/libonnx-testdata/data")
BATCH_SIZE = 128


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    sample: Sample
    expected: list[Array]

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.model.opset_import if not entry.domain), 0)


def copy_model(model: onnx.ModelProto) -> onnx.ModelProto:
    return copy.deepcopy(model)


def compute_outputs(model: onnx.ModelProto, sample: Sample) -> list[Array]:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return list(session.run(None, sample))


def record_runtime_outputs(case: Case) -> Case | None:
    """Sets `expected` to ONNX Runtime's outputs. Returns None if the model is rejected."""
    try:
        onnx.checker.check_model(case.model, full_check=True)
        return replace(case, expected=compute_outputs(case.model, case.sample))
    except Exception:  # the runtime's errors have no common base
        return None


def list_model_paths() -> list[Path]:
    paths = sorted(TEST_DATA.glob("*/*/model.onnx"))
    assert paths, "libonnx-testdata is not installed"
    return paths


def is_numeric(value: onnx.ValueInfoProto) -> bool:
    tensor = onnx.TensorProto
    return value.type.tensor_type.elem_type not in (0, tensor.STRING, tensor.BFLOAT16)


@cache
def load_cases() -> list[Case]:
    """Returns the deterministic test cases whose inputs and outputs are numeric tensors."""
    numeric_cases = []
    for path in list_model_paths():
        model, name = onnx.load(path), path.parent.name
        graph = model.graph
        is_random = "bernoulli" in name or "training_dropout" in name
        if is_random or not all(map(is_numeric, [*graph.input, *graph.output])):
            continue
        inputs, outputs = (
            [
                numpy_helper.to_array(onnx.load_tensor(file))
                for file in sorted(path.parent.glob(f"test_data_set_0/{kind}_*.pb"))
            ]
            for kind in ("input", "output")
        )
        initializer_names = {tensor.name for tensor in graph.initializer}
        input_names = [value.name for value in graph.input if value.name not in initializer_names]
        numeric_cases.append(
            Case(name, model, dict(zip(input_names, inputs, strict=True)), outputs)
        )

    return numeric_cases


@cache
def load_runnable_cases() -> list[Case]:
    return [case for case in map(record_runtime_outputs, load_cases()) if case]


def load_input(value: onnx.ValueInfoProto, path: Path) -> object:
    """Reads input_N.pb as the message that the input's type calls for."""
    if value.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if value.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def find_runnable_non_numeric_models() -> Iterator[tuple[Path, Sample]]:
    """Yields the models with strings, sequences or optionals that ONNX Runtime runs, and inputs."""
    for path in list_model_paths():
        model = onnx.load(path)
        if all(map(is_numeric, [*model.graph.input, *model.graph.output])):
            continue
        sample: dict[str, Any] = {
            value.name: load_input(value, path.parent / f"test_data_set_0/input_{index}.pb")
            for index, value in enumerate(model.graph.input)
        }
        try:
            compute_outputs(model, sample)
        except Exception:  # the runtime's errors have no common base
            continue
        yield path, sample


# Derived models


def convert_inputs_to_initializers(case: Case, input_count: int) -> Case:
    """Keeps the first `input_count` inputs, and converts the others to initializers."""
    model, names = copy_model(case.model), list(case.sample)
    model.ir_version = max(model.ir_version, 4)
    graph = model.graph
    graph.initializer.extend(
        numpy_helper.from_array(case.sample[n], n) for n in names[input_count:]
    )
    for value in [value for value in graph.input if value.name not in names[:input_count]]:
        graph.input.remove(value)
    sample = {name: case.sample[name] for name in names[:input_count]}
    return Case(f"{case.name}, {input_count} inputs", model, sample, case.expected)


def append_output_identities(case: Case) -> Case:
    """Adds an Identity before each output, because qcc never folds an output's producer."""
    model = copy_model(case.model)
    for output in model.graph.output:
        model.graph.node.append(helper.make_node("Identity", [output.name], [f"{output.name}_out"]))
        output.name += "_out"
    return replace(case, model=model)


def downgrade_case(case: Case, opset: int, **attributes: object) -> Case | None:
    """Converts a single-node case to an older `opset`, moving inputs to attributes as needed."""
    model, sample = copy_model(case.model), dict(case.sample)
    node = model.graph.node[0]
    if len(model.graph.node) > 1 or opset >= case.opset or not defs.has(node.op_type, opset):
        return None
    old, new = (defs.get_schema(node.op_type, version) for version in (opset, case.opset))
    for formal, name in list(zip(new.inputs, node.input, strict=False))[len(old.inputs) :]:
        key = formal.name.lower().removeprefix("constant_")
        if name in sample and key in old.attributes and sample[name].size:
            value = sample.pop(name)
            is_list = str(old.attributes[key].type).endswith("S")
            attributes[key] = value.ravel().tolist() if is_list else value.item()
            model.graph.input.remove(next(v for v in model.graph.input if v.name == name))
        elif name:
            return None
    if not node.input or node.op_type not in ("Concat", "Max", "Mean", "Min", "Sum", "Scan"):
        del node.input[len(old.inputs) :]
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    model.opset_import[0].version = opset
    return Case(f"{case.name} at {opset}", model, sample, case.expected)


# Batching, because starting qcc and ONNX Runtime takes longer than running these models


def merge_cases(batch: list[Case]) -> Case:
    if len(batch) == 1:
        return batch[0]
    graph = onnx.GraphProto()
    sample: Sample = {}
    for index, case in enumerate(batch):
        graph.MergeFrom(compose.add_prefix_graph(case.model.graph, f"{index}/"))
        sample |= {f"{index}/{name}": value for name, value in case.sample.items()}
    first = batch[0].model
    model = helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)
    return Case("batch", model, sample, [value for case in batch for value in case.expected])


def group_into_batches(all_cases: Iterable[Case]) -> Iterator[list[Case]]:
    groups = defaultdict(list)
    for case in all_cases:
        # add_prefix_graph does not rename the outer-scope names that a subgraph reads.
        isolation_key = len(list(walk_graphs(case.model.graph))) > 1 and case.name
        groups[str(case.model.opset_import), case.model.ir_version, isolation_key].append(case)
    for group in groups.values():
        yield from (group[start : start + BATCH_SIZE] for start in range(0, len(group), BATCH_SIZE))


def collect_failures(check: Callable[[Case], None], all_cases: Iterable[Case]) -> dict[str, str]:
    """Returns the exceptions of `check` by case name. A failing batch is bisected."""

    def bisect_batch(batch: list[Case]) -> dict[str, str]:
        case = merge_cases(batch)
        try:
            check(case)
        except Exception as error:
            half = len(batch) // 2
            failures = bisect_batch(batch[:half]) | bisect_batch(batch[half:]) if half else {}
            return failures or {" + ".join(case.name for case in batch): str(error)}
        return {}

    return {
        name: failure
        for batch in group_into_batches(all_cases)
        for name, failure in bisect_batch(batch).items()
    }


def assert_no_failures(failures: dict[str, str]) -> None:
    assert not failures, "\n".join(f"{name}: {failure[:600]}" for name, failure in failures.items())
