"""The accuracy of `--mode fp16` when every f16 tensor is stored as f16, as on a GPU.

ONNX Runtime's CPU provider computes most f16 nodes in f32 and removes the Casts between them, even
with the optimizer off, which hides overflow.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from bench import measure
from bench.workloads import PRETRAINED, prepare_workload
from support.command import load_samples
from support.graph_builder import Sample
from support.inference import Outputs, compute_min_sqnr, run_model
from support.inspection import walk_graphs

ROWS = {f"{name}-strict-fp16": name for name in PRETRAINED}
MAX_SAMPLE_COUNT = 8

# Each output is infinite only if the square of 300 is rounded to f16.
OVERFLOWING_MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
overflow (float[1] x, bool condition) => (float[1] after_node, float[1] after_cast, float[1] nested)
{
    half = Cast<to = 10>(x)
    square = Mul(half, half)
    root = Sqrt(square)
    after_node = Cast<to = 1>(root)

    float_square = Mul(x, x)
    narrowed = Cast<to = 10>(float_square)
    narrowed_root = Sqrt(narrowed)
    after_cast = Cast<to = 1>(narrowed_root)

    selected = If(condition) <
        then_branch = overflowing () => (float16[1] inner_root) {
            inner_square = Mul(half, half)
            inner_root = Sqrt(inner_square)
        },
        else_branch = finite () => (float16[1] inner_half) { inner_half = Sqrt(half) }
    >
    nested = Cast<to = 1>(selected)
}
"""


def insert_rounding_barriers(model: onnx.ModelProto) -> None:
    """Passes each node's outputs through two Identity nodes, in subgraphs too.

    Identity has an f16 kernel, so the runtime must store its input as f16. There are two because
    the runtime converts an f16 node to f32 if it converts all of that node's neighbors.
    """
    # Subgraphs come first, because replacing a graph's nodes copies their subgraphs.
    for graph in reversed(list(walk_graphs(model.graph))):
        nodes = []
        for node in graph.node:
            nodes.append(node)
            for index, name in enumerate(node.output):
                if name and node.op_type != "Constant":
                    node.output[index] = f"{name}/unrounded"
                    for source, target in itertools.pairwise(
                        (node.output[index], f"{name}/rounded", name)
                    ):
                        nodes.append(onnx.helper.make_node("Identity", [source], [target]))
        del graph.node[:]
        graph.node.extend(nodes)


def run_with_rounding(model: onnx.ModelProto, samples: Sequence[Sample]) -> Outputs:
    """Modifies `model`."""
    insert_rounding_barriers(model)
    return run_model(model.SerializeToString(), samples, optimize=False)


def check_rounding() -> None:
    """Raises RuntimeError if this version of ONNX Runtime bypasses the barriers."""
    sample: Sample = {"x": np.array([300], np.float32), "condition": np.array(True)}
    (outputs,) = run_with_rounding(onnx.parser.parse_model(OVERFLOWING_MODEL), [sample])
    if not np.isinf(outputs).all():
        raise RuntimeError(f"f16 tensors are not rounded: expected only inf, got {outputs}")


def measure_conversion(tool: str, name: str, output: Path, timeout: float) -> tuple[float, float]:
    """Returns the SQNR in dB, and the size relative to the float model."""
    model = prepare_workload(name) / "model.onnx"
    samples = list(itertools.islice(load_samples(model.with_name("eval")), MAX_SAMPLE_COUNT))
    measure.run_quantizer(tool, model, output, ["--mode", "fp16"], timeout)
    with measure.validate_model(output):
        actual = run_with_rounding(onnx.load(output), samples)
    size = measure.get_model_size(output) / measure.get_model_size(model)
    return compute_min_sqnr(run_model(model, samples), actual), size
