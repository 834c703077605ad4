"""Files in other formats get an error that names the format."""

import bz2
import gzip
import json
import lzma
import pickle
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support.command import run_qcc, save_model
from support.graph_builder import build_matmul_model, draw_gaussian

MODEL = build_matmul_model(draw_gaussian(np.random.default_rng(0), (64, 64)))
MODEL_BYTES = MODEL.SerializeToString()
TENSOR_INDEX = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()

CONTENTS = {
    "gunzip": gzip.compress(MODEL_BYTES),
    "bunzip2": bz2.compress(MODEL_BYTES),
    "unxz": lzma.compress(MODEL_BYTES),
    "PyTorch checkpoint": pickle.dumps({"weight": [1.0]}, protocol=2),
    "Python pickle": pickle.dumps({"weight": [1.0]}),
    # The low byte of this header length is also the first byte of an ONNX model.
    "safetensors": struct.pack("<Q", 0x108) + TENSOR_INDEX.ljust(0x108) + bytes(4),
    "GGUF": b"GGUF" + struct.pack("<IQQ", 3, 0, 0),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(32),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(32),
    "HTML": b"\n<!DOCTYPE html><title>404</title>",
    "JSON file": b'{"architectures": ["BertModel"]}',
    "text file": b"Entry not found",
}


def assert_identified(path: Path, expected: str) -> None:
    renamed = path.rename(path.with_name("input.onnx"))
    assert expected in run_qcc(renamed.name, cwd=path.parent, status=1).stderr


@pytest.mark.parametrize("expected", CONTENTS)
def test_format_is_identified_by_content(tmp_path: Path, expected: str) -> None:
    (tmp_path / "file").write_bytes(CONTENTS[expected])
    assert_identified(tmp_path / "file", expected)


@pytest.mark.parametrize("text_format", ["json", "textproto", "onnxtxt"])
def test_text_model_names_its_format(tmp_path: Path, text_format: str) -> None:
    onnx.save(MODEL, tmp_path / "file", format=text_format)
    assert_identified(tmp_path / "file", f'onnx.load(PATH, format="{text_format}")')


def test_ort_model_is_identified(tmp_path: Path) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    ort.InferenceSession(MODEL_BYTES, options)
    assert_identified(tmp_path / "model.ort", "ONNX Runtime .ort model")


@pytest.mark.parametrize(
    ("member", "expected"),
    [("model.onnx", "zip archive"), ("archive/data.pkl", "torch.onnx"), ("x.npy", "--calib")],
)
def test_zip_archive_is_identified_by_member(tmp_path: Path, member: str, expected: str) -> None:
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr(member, MODEL_BYTES)
    assert_identified(tmp_path / "file", expected)


def test_tar_archive_is_identified(tmp_path: Path) -> None:
    save_model(MODEL, tmp_path / "model.onnx")
    archive = shutil.make_archive(str(tmp_path / "file"), "tar", tmp_path, "model.onnx")
    assert_identified(Path(archive), "tar archive")
