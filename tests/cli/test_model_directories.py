"""`qcc DIRECTORY -o DIRECTORY`."""

import json
import os
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from support.command import is_sanitized, measure_peak_megabytes, read_files, run_qcc, save_samples
from support.model_directories import (
    build_part,
    draw_part_samples,
    write_files,
    write_optimum_directory,
)

MANIFEST = ".qcc-manifest.json"
GRAPH_FILES = ["decoder_model.onnx", "encoder_model.onnx"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def source(tmp_path):
    return write_optimum_directory(tmp_path / "in")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def run_json(*arguments):
    return json.loads(run_qcc(*arguments, "--json").stdout)


def get_graphs(result):
    return {graph["name"]: graph for graph in result["graphs"]}


def list_output(directory):
    return sorted(read_files(directory).keys() - {MANIFEST})


def assert_rejected(workspace, message, *arguments, status):
    """Also asserts that no file or directory in `workspace` has changed."""
    before = read_files(workspace), set(workspace.rglob("*"))
    assert message in run_qcc(*arguments, status=status).stderr
    assert (read_files(workspace), set(workspace.rglob("*"))) == before


def assert_matches_float(path, part):
    (sample,) = draw_part_samples(part, 1)
    expected, actual = (
        onnxruntime.InferenceSession(model).run(None, sample)[0]
        for model in (build_part(part).SerializeToString(), path)
    )
    assert np.linalg.norm(actual - expected) < 0.2 * np.linalg.norm(expected)


def save_with_data(part, path, location):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(build_part(part), path, save_as_external_data=True, location=location)


# Contents


@pytest.mark.parametrize("command", [(), ("transform",)])
def test_each_graph_equals_its_own_run(source, output, command):
    result = run_json(*command, "in/", "-o", "out/")
    assert list_output(output) == sorted(read_files(source))
    for name in GRAPH_FILES:
        run_qcc(*command, source / name, "-o", "single.onnx")
        assert (output / name).read_bytes() == (output.parent / "single.onnx").read_bytes()
    assert (output / "tokenizer/vocab.txt").read_text() == "a\nb\n"
    assert (result["layout"], result["output"]) == ("optimum", "out")
    assert result["copied"] == ["config.json", "tokenizer/vocab.txt"]
    assert [graph["output"] for graph in result["graphs"]] == [f"out/{x}" for x in GRAPH_FILES]
    assert result["size_after"] == sum((output / name).stat().st_size for name in GRAPH_FILES)


def test_skipped_files(source, output):
    skipped = {
        ".git/config": "",
        ".env": "",
        "__pycache__/a.pyc": "",
        "cache/CACHEDIR.TAG": "",
        "model.safetensors": "",
        "encoder_model_quantized.onnx": "version https://git-lfs.github.com/spec/v1\n",
        "encoder_model_quantized.onnx_data": "",
        "encoder_model.qdq.onnx": build_part("encoder"),
    }
    copied = {"2_Dense/model.safetensors": "x", "voices/a.bin": "y", "empty.txt": ""}
    write_files(source, skipped | copied)
    save_with_data("decoder", source / "decoder_model.onnx", "weights.bin")
    os.mkfifo(source / "pipe")
    (source / "tokenizer/loop").symlink_to("..")
    (source / "parent").symlink_to("..")

    result = run_json(source, "-o", output)
    expected = [*copied, *GRAPH_FILES, "config.json", "tokenizer/vocab.txt"]
    assert list_output(output) == sorted(expected)
    assert {entry["path"] for entry in result["skipped"]} == {
        *(name.split("/")[0] for name in skipped),
        *("weights.bin", "pipe", "tokenizer/loop", "parent"),
    }
    assert_matches_float(output / "decoder_model.onnx", "decoder")


def test_hub_cache_snapshot(source, output, tmp_path):
    save_with_data("decoder", source / "decoder_model.onnx", "weights")
    run_qcc(source, "-o", "expected")
    repository = tmp_path / "models--a--b"
    snapshot = shutil.copytree(source, repository / "snapshots/123")
    (repository / "blobs").mkdir()
    for index, name in enumerate(read_files(snapshot)):
        blob = (snapshot / name).rename(repository / f"blobs/{index}")
        (snapshot / name).symlink_to(os.path.relpath(blob, (snapshot / name).parent))

    run_qcc(snapshot, "-o", output)
    assert read_files(output) == read_files(tmp_path / "expected")
    assert not any(path.is_symlink() for path in output.rglob("*"))
    assert_rejected(tmp_path, "models--a--b/snapshots", repository, "-o", "other", status=1)


# Layouts


def test_optimum_names_external_data_with_an_underscore(source, output):
    run_qcc(source, "-o", output, "--external-data")
    assert (output / "encoder_model.onnx_data").exists()
    assert_matches_float(output / "encoder_model.onnx", "encoder")


def test_genai_layout_keeps_the_graphs_that_its_config_names(tmp_path, output):
    config = {"model": {"decoder": {"filename": "model_fp16.onnx"}}}
    files = {"genai_config.json": json.dumps(config), "model_fp16.onnx": build_part("decoder")}
    save_with_data("encoder", write_files(tmp_path / "in", files) / "model.onnx", "model.onnx.data")
    assert run_json("in", "-o", output, "--external-data")["layout"] == "onnxruntime-genai"
    graphs = ["model.onnx", "model.onnx.data", "model_fp16.onnx", "model_fp16.onnx.data"]
    assert list_output(output) == ["genai_config.json", *graphs]

    # The input's data file is beside the new directory.
    run_qcc("in", "-o", "in/int8", "--external-data")
    assert_matches_float(tmp_path / "in/int8/model.onnx", "encoder")


@pytest.mark.parametrize(
    ("arguments", "dtype", "name"),
    [
        ((), "q8", "model_quantized"),
        (("--bits", "8"), "q8", "model_quantized"),
        (("--bits", "4"), "q4", "model_q4"),
        (("--bits", "4", "--float-type", "f16"), "q4f16", "model_q4f16"),
        (("--target", "tensorrt"), "fp16", "model_fp16"),
        (("-D", "transformers_js_dtype=fp32"), "fp32", "model"),
        (("transform",), "fp32", "model"),
    ],
)
def test_transformers_js_dtype(tmp_path, output, arguments, dtype, name):
    graphs = {f"onnx/model{suffix}.onnx": build_part("encoder") for suffix in ("", "_q4", "_int8")}
    write_files(tmp_path / "in", {"config.json": '{"a": 1}', **graphs})
    run_qcc(*arguments, "in", "-o", output)
    assert list_output(output) == ["config.json", f"onnx/{name}.onnx"]
    config = json.loads((output / "config.json").read_text())
    assert config == {"a": 1, "transformers.js_config": {"dtype": dtype}}


def test_transformers_js_config_describes_the_output(tmp_path, output):
    settings = {
        "dtype": "fp32",
        "use_external_data_format": {"model.onnx": 2},
        "kv_cache_dtype": {"fp16": "float16"},
        "device_config": {"wasm": {"dtype": "q4", "free_dimension_overrides": {"n": 1}}},
    }
    before = '\ufeff{\r\n "scale": 1.0, "text": {"transformers.js_config": "}"},\r\n'
    before += ' "transformers.js_config" : '
    after = ',\r\n "seed": 12345678901234567891\r\n}\r\n'
    write_files(tmp_path / "in", {"config.json": before + json.dumps(settings) + after})
    save_with_data("encoder", tmp_path / "in/onnx/model.onnx", "model.onnx_data")
    expected = {"dtype": "q8", "device_config": {"wasm": {"free_dimension_overrides": {"n": 1}}}}

    def read_settings():
        text = (output / "config.json").read_bytes().decode()
        assert text.startswith(before) and text.endswith(after)
        return json.loads(text[len(before) : -len(after)])

    run_qcc("in", "-o", output, "--external-data")
    assert read_settings() == expected | {"use_external_data_format": {"model_quantized.onnx": 1}}
    assert (output / "onnx/model_quantized.onnx_data").exists()
    assert_matches_float(output / "onnx/model_quantized.onnx", "encoder")
    run_qcc("in", "-o", output)
    assert read_settings() == expected


def test_sentence_transformers_keeps_its_names(tmp_path, output):
    files = {"config.json": "{}", "modules.json": "[]", "onnx/model.onnx": build_part("encoder")}
    run_qcc(write_files(tmp_path / "in", files), "-o", output)
    assert list_output(output) == sorted(files)
    assert (output / "config.json").read_text() == "{}"


# Samples and flags


def test_samples_apply_to_the_graphs_that_they_fit(source):
    save_samples(draw_part_samples("encoder"), source / "samples")
    flags = "--calib", "in/samples", "--method", "mse", "--max-samples", "8", "--judge", "enc*"
    result = run_json("in", "-o", "out", *flags)
    encoder, decoder = (get_graphs(result)[f"{part}_model"] for part in ("encoder", "decoder"))
    assert encoder["calib"] == "in/samples" and encoder["accuracy"]["samples"] == 2
    assert decoder["mode"] == "dynamic" and not {"calib", "accuracy"} & decoder.keys()
    assert "decoder_model.onnx: --calib in/samples has no samples" in result["warnings"][0]
    assert result["copied"] == ["config.json", "tokenizer/vocab.txt"]


def test_samples_rules_and_reports_for_each_graph(source, output, tmp_path):
    save_samples(draw_part_samples("encoder"), tmp_path / "samples/encoder_model")
    np.savez("samples/decoder_model.npz", **draw_part_samples("decoder")[0])
    flags = "--mode", "qdq", "--calib", "samples"
    outputs = "--save-rules", "tuned.qrule", "--report", "out/report.html"
    result = run_json(source, "-o", "out", *flags, "--min-sqnr", "45", *outputs)
    assert all(graph["accuracy"]["raised"] for graph in result["graphs"])
    for name in get_graphs(result):
        assert f"{name}.onnx" in (output / f"report.{name}.html").read_text()

    replayed = run_json(source, "-o", "replayed", *flags, "-r", "tuned.qrule")
    assert not replayed["warnings"]
    for name in GRAPH_FILES:
        assert (tmp_path / "replayed" / name).read_bytes() == (output / name).read_bytes()


def test_carry_applies_to_the_graph_that_has_its_output(source, tmp_path):
    for part in ("encoder", "decoder"):
        save_samples(draw_part_samples(part), tmp_path / f"samples/{part}_model")

    def measure_sqnr(*flags):
        result = run_json(source, "--dry-run", "--eval", "samples", *flags)
        return [graph["accuracy"]["worst"] for graph in result["graphs"]]

    independent, carried = measure_sqnr(), measure_sqnr("--carry", "decoder_output=state")
    assert independent[0] != carried[0] and independent[1] == carried[1]


@pytest.mark.parametrize(
    ("flags", "decoder_count", "encoder_count"),
    [
        (("--exclude", "encoder/MatMul_0"), 2, 1),
        (("--include", "decoder/MatMul_0"), 1, 0),
        (("--exclude", "encoder_model.onnx"), 2, 0),
        (("--include", "encoder*.onnx"), 0, 2),
        (("--shape", "state=1x128"), 2, 2),
    ],
)
@pytest.mark.usefixtures("source")
def test_flag_that_affects_one_graph(flags, decoder_count, encoder_count):
    result = run_json("in", "--dry-run", *flags)
    counts = [graph["quantized"].get("MatMul", 0) for graph in result["graphs"]]
    assert counts == [decoder_count, encoder_count]
    assert not [warning for warning in result["warnings"] if "no effect" in warning]


# The output directory


def test_output_inside_the_input(source):
    expected = sorted(read_files(source))
    for name in ("int8", "int8", "other"):
        run_qcc(source, "-o", source / name)
        assert list_output(source / name) == expected


def test_later_run_replaces_only_its_own_files(source, output):
    write_files(output, {"notes.txt": "mine", "tokenizer/extra.txt": "mine"})
    run_qcc(source, "-o", output, "--external-data")
    write_files(output, {"tokenizer/vocab.txt": "edited"})
    shutil.rmtree(source / "tokenizer")
    run_qcc(source, "-o", output, "--bits", "4")
    kept = ["notes.txt", "tokenizer/extra.txt", "tokenizer/vocab.txt"]
    assert list_output(output) == ["config.json", *GRAPH_FILES, *kept]
    assert b"MatMulNBits" in (output / "encoder_model.onnx").read_bytes()


@pytest.mark.parametrize("name", ["config.json", "encoder_model.onnx", "encoder_model.onnx_data"])
def test_users_file_is_never_replaced(source, output, tmp_path, name):
    arguments = source, "-o", output, "--external-data"
    write_files(output, {name: "mine"})
    assert_rejected(tmp_path, "qcc did not write it", *arguments, status=1)
    (output / name).unlink()
    run_qcc(*arguments)
    write_files(output, {name: "mine"})
    assert_rejected(tmp_path, "has changed since qcc wrote it", *arguments, status=1)


def test_input_inside_the_output_is_kept(tmp_path, output):
    run_qcc(
        "transform", write_files(tmp_path / "in", {"a/b.onnx": build_part("encoder")}), "-o", output
    )
    run_qcc(output / "a", "-o", output)
    assert list_output(output) == ["a/b.onnx", "b.onnx"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "needs -o DIRECTORY"),
        (("-o", "in/tokenizer/.."), 2, "cannot be the input directory"),
        (("-o", "out.onnx"), 2, "expected a directory"),
        (("-o", "-"), 2, "expected a directory"),
        (("-o", "in/config.json"), 2, "expected a directory"),
        (("-o", "missing/out"), 1, "No such file or directory"),
        (("-o", "out", "--report", "missing/report.html"), 1, "report.decoder_model.html"),
        (("-o", "out", "--exclude", "nothing"), 2, "no effect on the other graphs either"),
        (("-o", "out", "--top1", "images"), 2, "--top1 scores one graph"),
        (("-o", "out", "--block-size", "64"), 2, "no effect on the other graphs either"),
        (("-o", "out", "--calib", "other.npz"), 1, "no graph can use --calib other.npz"),
        (("-o", "out", "--eval", "decoder.npz", "--min-sqnr", "5"), 2, "encoder_model.onnx: --min"),
        (("-o", "out", "--exclude", "encoder/*", "--max-size", "50"), 3, "encoder_model.onnx: "),
    ],
)
@pytest.mark.usefixtures("source")
def test_failure_writes_nothing(tmp_path, arguments, status, message):
    np.savez("other.npz", a=[1], b=[2])
    np.savez("decoder.npz", **draw_part_samples("decoder")[0])
    assert_rejected(tmp_path, message, "in", *arguments, status=status)


def test_invalid_input_directory(source, tmp_path):
    assert_rejected(tmp_path, "holds no float graph", source / "tokenizer", "-o", "out", status=1)
    write_files(source, {"last.onnx": "truncated"})
    assert_rejected(tmp_path, "last.onnx", source, "-o", "out", status=1)
    (source / "dangling.json").symlink_to("missing")
    assert_rejected(tmp_path, "dangling.json: No such file", source, "-o", "out", status=1)


@pytest.mark.skipif(is_sanitized(), reason="sanitizers retain freed memory")
def test_memory_does_not_grow_with_the_graph_count(tmp_path, monkeypatch):
    # With its adaptive threshold, glibc retains some 10 MB more after the first graphs.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")
    write_files(tmp_path, {"graph.onnx": build_part("encoder", 512)})
    peaks = []
    for count in (2, 10):
        (directory := tmp_path / str(count)).mkdir()
        for index in range(count):
            (directory / f"{index}.onnx").hardlink_to(tmp_path / "graph.onnx")
        peaks.append(measure_peak_megabytes(directory, "-o", f"out{count}"))
    assert peaks[1] <= peaks[0] + 4
