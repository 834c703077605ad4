"""docs/rule-examples.md runs as written, and ONNX Runtime confirms what each example claims."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.command import run_qcc
from support.documentation import DOCS, run_documented_commands
from support.graph_builder import Sample
from support.inference import compute_min_sqnr, compute_sqnr, create_session, run_model
from support.inspection import count_operators, load_constants


@pytest.fixture(scope="module")
def directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("rule_examples")
    run_documented_commands(DOCS / "rule-examples.md", path)
    return path


def load_first_samples(path: Path) -> list[Sample]:
    arrays = np.load(path)
    return [{name: arrays[name][index] for name in arrays} for index in range(4)]


def measure_first_output(directory: Path, original: str, result: str) -> float:
    samples = load_first_samples(directory / f"{original}.npz")
    expected, actual = (
        [outputs[:1] for outputs in run_model(directory / f"{name}.onnx", samples, optimize=False)]
        for name in (original, result)
    )
    return compute_min_sqnr(expected, actual)


def get_scales(model: Path) -> np.typing.NDArray[np.float32]:
    constants = load_constants(model)
    scale_indices = {"DequantizeLinear": 1, "MatMulNBits": 2}
    nodes = onnx.load(model).graph.node
    cast_inputs = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Cast"}
    names = [
        node.input[scale_indices[node.op_type]] for node in nodes if node.op_type in scale_indices
    ]
    scales = [constants[cast_inputs.get(name, name)] for name in names]
    return np.concatenate(scales, axis=None)


def are_powers_of_two(scales: np.typing.NDArray[np.float32]) -> bool:
    return bool(np.all(np.abs(np.frexp(scales)[0]) == 0.5))


def test_rule_files_have_no_warnings(directory: Path) -> None:
    for path in directory.glob("*.qrule"):
        assert run_qcc("check", "-q", path).stderr == ""


@pytest.mark.parametrize(
    ("original", "result", "expected_counts"),
    [
        ("classifier", "pool", {"AveragePool": 1, "GlobalAveragePool": 0}),
        ("classifier", "argmax", {"ArgMax": 1, "TopK": 0}),
        ("classifier", "swish", {"QuickGelu": 1, "Sigmoid": 0}),
        ("block", "skip", {"SkipLayerNormalization": 1, "Add": 2}),
        ("block", "qkv", {"Split": 1, "MatMul": 4}),
        ("block", "mask", {"Where": 1, "Sub": 1}),
    ],
)
def test_rewrite_keeps_the_outputs(
    directory: Path, original: str, result: str, expected_counts: dict[str, int]
) -> None:
    output = directory / f"{result}.onnx"
    onnx.checker.check_model(output, full_check=True)
    assert {op: count_operators(output)[op] for op in expected_counts} == expected_counts
    samples = load_first_samples(directory / f"{original}.npz")
    expected = run_model(directory / f"{original}.onnx", samples)
    assert compute_min_sqnr(expected, run_model(output, samples)) > 100


def test_preprocessing_accepts_pixels(directory: Path) -> None:
    onnx.checker.check_model(directory / "pixels.onnx", full_check=True)
    session = create_session(directory / "pixels.onnx")
    (declared,) = session.get_inputs()
    assert (declared.name, declared.shape) == ("pixels", ["batch", 16, 16, 3])
    pixels = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
    image = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    sample = {"image": image.transpose(0, 3, 1, 2).astype(np.float32)}
    expected = run_model(directory / "classifier.onnx", [sample])
    assert compute_min_sqnr(expected, [session.run(None, {"pixels": pixels})]) > 100


def test_outputs_are_renamed_added_and_removed(directory: Path) -> None:
    onnx.checker.check_model(directory / "outputs.onnx", full_check=True)
    sample = load_first_samples(directory / "classifier.npz")[0]
    logits = run_model(directory / "classifier.onnx", [sample])[0][0]
    session = create_session(directory / "outputs.onnx")
    assert sorted(output.name for output in session.get_outputs()) == ["probabilities", "scores"]
    scores, probabilities = session.run(["scores", "probabilities"], sample)
    assert compute_sqnr(logits, scores) > 100
    assert compute_sqnr(np.exp(logits) / np.exp(logits).sum(), probabilities) > 100
    assert count_operators(directory / "outputs.onnx")["TopK"] == 0


def test_inlined_branch_computes_the_assumed_case(directory: Path) -> None:
    onnx.checker.check_model(directory / "cached.onnx", full_check=True)
    assert count_operators(directory / "cached.onnx") == {"MatMul": 1}
    sample = {"x": np.ones((1, 64), np.float32), "use_cache": np.array(True)}
    expected = run_model(directory / "branches.onnx", [sample])
    assert compute_min_sqnr(expected, run_model(directory / "cached.onnx", [sample])) > 100


@pytest.mark.parametrize(
    ("original", "result"), [("classifier", "static"), ("block", "weight_only")]
)
def test_scales_are_powers_of_two(directory: Path, original: str, result: str) -> None:
    assert are_powers_of_two(get_scales(directory / f"{result}.onnx"))
    assert measure_first_output(directory, original, result) > 20


@pytest.mark.parametrize(
    "flags",
    [
        *(["--mode", "qdq", "--method", method] for method in ("minmax", "entropy", "mse")),
        ["--bits", "4"],
        ["--bits", "8"],
    ],
    ids=" ".join,
)
def test_scales_are_powers_of_two_with_samples(directory: Path, flags: list[str]) -> None:
    arguments = ["block.onnx", "--calib", "block.npz", "--min-sqnr", "off", "-o", "scaled.onnx"]
    run_qcc("-r", "power_of_two.qrule", *arguments, *flags, cwd=directory)
    assert are_powers_of_two(get_scales(directory / "scaled.onnx"))
    run_qcc(*arguments, *flags, cwd=directory)
    assert not are_powers_of_two(get_scales(directory / "scaled.onnx"))


def test_table_selects_the_bit_widths(directory: Path) -> None:
    bit_widths = {
        node.output[0]: onnx.helper.get_node_attr_value(node, "bits")
        for node in onnx.load(directory / "bits.onnx").graph.node
        if node.op_type == "MatMulNBits"
    }
    assert bit_widths == {"q": 8, "k": 8, "v": 4, "projected": 4}


def test_nf4_weights_are_the_nearest_levels(directory: Path) -> None:
    """ONNX Runtime's kernel dequantizes the weight when the input is the identity matrix."""
    model = onnx.load(directory / "nf4.onnx")
    (node,) = (node for node in model.graph.node if node.output == ["q"])
    assert node.op_type == "MatMulBnb4"
    model.graph.output.add(name="q")
    rows = np.eye(64, dtype=np.float32).reshape(8, 1, 8, 64)
    samples: list[Sample] = [{"x": x, "mask": np.ones((1, 1, 8), np.int64)} for x in rows]
    outputs = run_model(model.SerializeToString(), samples)
    weight = load_constants(directory / "block.onnx")["query"]
    scales = np.abs(weight).max(axis=0)
    normalized = np.concatenate([output[-1][0] for output in outputs]) / scales
    levels = np.unique(normalized.round(4))
    assert len(levels) == 16
    nearest_distances = np.abs((weight / scales)[..., None] - levels).min(axis=-1)
    np.testing.assert_allclose(np.abs(normalized - weight / scales), nearest_distances, atol=1e-3)
