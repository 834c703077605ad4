"""Features of large models, tested at a small size: external data, caches and merged decoders."""

import numpy as np
import onnx
import pytest

from support.command import quantize_model, save_model, save_samples
from support.graph_builder import Graph, create_gaussian_feed, draw_samples
from support.inference import compute_sqnr, measure_accuracy
from support.inspection import count_operators, load_constants
from support.merged_decoder import Decoder, build_merged_decoder, create_random_weights

SAMPLES = draw_samples(create_gaussian_feed((4, 96)), 8)


def build_mlp():
    g = Graph()
    g.output(g.linear(g.op("Relu", g.linear(g.input("x", (4, 96)), 96, 128)), 128, 64), (4, 64))
    return g.build_model()


def save_with_one_data_file(directory):
    onnx.save(build_mlp(), directory / "model.onnx", save_as_external_data=True, location="data")
    return directory / "model.onnx"


def save_with_many_data_files(directory):
    path = directory / "model.onnx"
    onnx.save(build_mlp(), path, save_as_external_data=True, all_tensors_to_one_file=False)
    return path


def save_in_hub_cache(directory):
    """Each snapshot file is a symlink to a blob with another name in another directory."""
    snapshot, blobs = directory / "snapshots/0123/onnx", directory / "blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    save_with_one_data_file(snapshot)
    for index, path in enumerate(sorted(snapshot.iterdir())):
        path.rename(blobs / str(index))
        path.symlink_to(f"../../../blobs/{index}")
    return snapshot / "model.onnx"


@pytest.mark.parametrize(
    "save_external", [save_with_one_data_file, save_with_many_data_files, save_in_hub_cache]
)
@pytest.mark.parametrize("mode", ["dynamic", "qdq", "qoperator", "weights", "fp16"])
def test_result_is_independent_of_external_data_layout(mode, save_external, tmp_path):
    flags = ["--mode", mode]
    if mode.startswith("q"):
        flags += ["--calib", save_samples(SAMPLES, tmp_path / "calib")]
    embedded = save_model(build_mlp(), tmp_path / "whole.onnx")
    expected = quantize_model(embedded, *flags, name="expected")
    (tmp_path / "stored").mkdir()
    actual = quantize_model(save_external(tmp_path / "stored"), *flags)

    assert count_operators(actual) == count_operators(expected)
    np.testing.assert_equal(load_constants(actual), load_constants(expected))
    assert measure_accuracy(embedded, actual, SAMPLES) > 17


@pytest.mark.parametrize(
    ("flags", "min_sqnr", "max_size_ratio"),
    [
        (("--mode", "dynamic"), 28, 0.35),
        (("--bits", 4), 16, 0.25),
        (("--bits", 8), 33, 0.35),
        (("--bits", 4, "--float-type", "f16"), 16, 0.24),
        (("--mode", "fp16"), 50, 0.54),
    ],
    ids=lambda value: "".join(map(str, value)) if isinstance(value, tuple) else "",
)
def test_merged_decoder_stays_accurate(flags, min_sqnr, max_size_ratio, tmp_path):
    original = save_model(
        build_merged_decoder(create_random_weights(2, 128, 1200, 32)), tmp_path / "float.onnx"
    )
    quantized = quantize_model(original, *flags)
    # Both branches share each weight, and the head shares the table.
    assert quantized.stat().st_size < max_size_ratio * original.stat().st_size

    prompt, text = np.random.default_rng(0).integers(0, 1200, (2, 6)).tolist()
    expected, actual = (
        Decoder(model).compute_logits(prompt, text) for model in (original, quantized)
    )
    assert compute_sqnr(expected, actual) > min_sqnr
