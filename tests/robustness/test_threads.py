"""Every path that runs on several threads. `./dev sanitize` runs this under ThreadSanitizer too."""

import pytest

from support.command import RULES, read_files, run_qcc, save_model, save_samples
from support.graph_builder import Graph, create_gaussian_feed, draw_samples


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Contains a model whose weights and activations are large enough to run in parallel."""
    g = Graph()
    x = g.op("Conv", g.input("x", (1, 16, 64, 64)), g.const(g.random(64, 16, 3, 3)), pads=[1] * 4)
    rows = g.op("Reshape", g.op("Relu", x), g.ints([-1, 512]))
    hidden = g.op("Gemm", rows, g.matrix(256, 512), transB=1)
    g.output(g.linear(g.op("Relu", hidden), 256, 512), (512, 512))
    directory = tmp_path_factory.mktemp("threads")
    save_model(g.build_model(), directory / "model.onnx")
    save_samples(draw_samples(create_gaussian_feed((1, 16, 64, 64)), 6), directory / "calib")
    return directory


@pytest.mark.parametrize(
    "flags",
    [
        "--mode dynamic",
        "--mode fp16 --external-data",
        "--bits 4",
        "--bits 4 --calib calib --min-sqnr off",
        "--mode qoperator --calib calib --method percentile --min-sqnr off",
    ],
)
def test_output_is_independent_of_thread_count(flags, directory, tmp_path):
    for threads in "14":
        (tmp_path / threads).mkdir()
        output = tmp_path / threads / "out.onnx"
        run_qcc(
            "-r", RULES, "model.onnx", "-o", output, "-j", threads, *flags.split(), cwd=directory
        )
    assert read_files(tmp_path / "1") == read_files(tmp_path / "4")
