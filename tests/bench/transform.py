"""`qcc transform` beside onnxslim and onnxsim, with open and with fixed input shapes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from bench import measure
from bench.workloads import PRETRAINED, prepare_workload
from support.command import QCC, RULES, load_samples
from support.graph_builder import Sample
from support.inference import compute_min_sqnr, create_session
from support.inspection import walk_graphs

ROWS = {f"{name}-transform": name for name in PRETRAINED}
PEER_SHAPE_FLAGS = {"onnxslim": "--input-shapes", "onnxsim": "--overwrite-input-shape"}
TOOLS = "qcc", *PEER_SHAPE_FLAGS
MAX_SAMPLE_COUNT = 3
# With the frame length of 16 kHz, the branch for 8 kHz is invalid, and the model does not load.
OPEN_SHAPE_WORKLOADS = {"vad"}

Shapes = dict[str, tuple[int, ...]]


@dataclass
class Case:
    label: str
    model: Path
    samples: list[Sample]
    shapes: Shapes  # the input shapes that the tool is told to fix


@dataclass
class Result:
    node_count: int
    sqnr: float  # dB, of the worst output
    cost: measure.Cost
    relative_run_time: float = np.nan  # this model's latency divided by the input model's


def count_nodes(model: Path) -> int:
    """Includes subgraphs, and excludes Constant nodes, which are equivalent to initializers."""
    graphs = walk_graphs(onnx.load(model, load_external_data=False).graph)
    return sum(node.op_type != "Constant" for graph in graphs for node in graph.node)


def get_shapes(sample: Sample) -> Shapes:
    return {name: array.shape for name, array in sample.items() if array.ndim}


def list_cases(name: str) -> list[Case]:
    """A model with a dynamic axis has a second case, with the shapes of its first sample."""
    model = prepare_workload(name) / "model.onnx"
    samples = list(itertools.islice(load_samples(model.with_name("eval")), MAX_SAMPLE_COUNT))
    inputs = onnx.load(model, load_external_data=False).graph.input
    if all(axis.dim_value > 0 for item in inputs for axis in item.type.tensor_type.shape.dim):
        return [Case("fixed", model, samples, {})]
    if name in OPEN_SHAPE_WORKLOADS:
        return [Case("open", model, samples, {})]
    shapes = get_shapes(samples[0])
    matching_samples = [sample for sample in samples if get_shapes(sample) == shapes]
    return [Case("open", model, samples, {}), Case("fixed", model, matching_samples, shapes)]


def build_command(tool: str, case: Case, output: Path) -> list[str]:
    if tool == "qcc":
        command = [str(QCC), "transform", str(case.model), "-r", str(RULES), "-o", str(output)]
        for name, shape in case.shapes.items():
            command += ["--shape", f"{name}={'x'.join(map(str, shape))}"]
        return command
    shapes = [f"{name}:{','.join(map(str, shape))}" for name, shape in case.shapes.items()]
    flags = [PEER_SHAPE_FLAGS[tool], *shapes] if shapes else []
    return [tool, str(case.model), str(output), *flags]


def measure_case(
    case: Case, tools: Sequence[str], output_directory: Path, timeout: float
) -> dict[str, Result | measure.QuantizerError]:
    input_session = create_session(case.model)
    expected = measure.run_session(input_session, case.samples)
    results: dict[str, Result | measure.QuantizerError] = {}
    sessions = []
    for tool in tools:
        output = output_directory / f"{tool}.onnx"
        try:
            cost = measure.run_command(build_command(tool, case, output), output, timeout)
            # A peer may leave a stale shape, which the checker rejects but the runtime accepts.
            with measure.validate_model(output, run_checker=tool == "qcc"):
                session = create_session(output)
                sqnr = compute_min_sqnr(expected, measure.run_session(session, case.samples))
        except measure.QuantizerError as error:
            results[tool] = error
            continue
        sessions.append(session)
        results[tool] = Result(count_nodes(output), sqnr, cost)
    valid_results = [result for result in results.values() if isinstance(result, Result)]
    speedups = measure.measure_speedups(input_session, sessions, case.samples)
    for result, speedup in zip(valid_results, speedups, strict=True):
        result.relative_run_time = 1 / speedup
    return results
