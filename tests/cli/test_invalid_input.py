"""Invalid input gives one error that names the cause and exit status 1, and modifies no file."""

import numpy as np
import onnx
import pytest

from support.command import RULES, read_files, run_qcc, save_model
from support.graph_builder import build_matmul_model, draw_gaussian


@pytest.fixture
def model():
    return build_matmul_model(draw_gaussian(np.random.default_rng(0), (64, 64)))


@pytest.fixture
def directory(model, tmp_path):
    """Contains a valid model and the output of an earlier run."""
    save_model(model, tmp_path / "model.onnx")
    (tmp_path / "out.onnx").write_text("an earlier result")
    (tmp_path / "out.onnx.data").write_text("its weights")
    return tmp_path


def assert_rejected(
    directory, *flags, model="model.onnx", output="out.onnx", expected_text, status=1
):
    before = read_files(directory)
    process = run_qcc("-r", RULES, model, "-o", output, *flags, status=status, cwd=directory)
    (message,) = (line for line in process.stderr.splitlines() if "error:" in line)
    assert expected_text in message
    assert process.stdout == ""
    assert read_files(directory) == before


def save_with_data_file(model, directory):
    onnx.save(model, directory / "model.onnx", save_as_external_data=True, location="weights.bin")
    return directory / "weights.bin"


def test_missing_model(directory):
    assert_rejected(directory, model="absent.onnx", expected_text="absent.onnx")


def test_directory_as_model(directory):
    (directory / "models").mkdir()
    process = run_qcc("-r", RULES, "models", "-o", "out", status=1, cwd=directory)
    assert "models" in process.stderr and not (directory / "out").exists()


@pytest.mark.parametrize("fraction", [0, 0.001, 0.01, 0.5, 0.999])
def test_truncated_model(directory, fraction):
    data = (directory / "model.onnx").read_bytes()
    (directory / "model.onnx").write_bytes(data[: int(len(data) * fraction)])
    assert_rejected(directory, expected_text="model.onnx")


NON_MODEL_FILES = {
    "text": b"These are my notes.\n",
    "web_page": b"<!DOCTYPE html><title>404</title>",
    "lfs_pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "zip": b"PK\x03\x04" + bytes(60),
    "zeros": bytes(4096),
    "noise": np.random.default_rng(0).bytes(4096),
    "tensor": onnx.numpy_helper.from_array(np.ones(4, np.float32), "x").SerializeToString(),
}


@pytest.mark.parametrize("kind", NON_MODEL_FILES)
def test_not_a_model(directory, kind):
    (directory / "model.onnx").write_bytes(NON_MODEL_FILES[kind])
    assert_rejected(directory, expected_text="model.onnx")


def test_weight_shorter_than_its_shape(model, directory):
    weight = model.graph.initializer[0]
    weight.raw_data = weight.raw_data[:-4]
    save_model(model, directory / "model.onnx")
    assert_rejected(directory, expected_text=weight.name)


def test_missing_data_file(model, directory):
    save_with_data_file(model, directory).unlink()
    assert_rejected(directory, expected_text="weights.bin")


def test_truncated_data_file(model, directory):
    data = save_with_data_file(model, directory)
    data.write_bytes(data.read_bytes()[:-1])
    assert_rejected(directory, expected_text="weights.bin")


# File permissions would not stop root, so these paths are unwritable for other reasons.
@pytest.mark.parametrize("output", ["absent/out.onnx", "out.onnx/out.onnx", "directory"])
def test_unwritable_output(directory, output):
    (directory / "directory").mkdir()
    assert_rejected(directory, output=output, expected_text=output)


@pytest.mark.parametrize("output", ["model.onnx", "weights.bin", "link.onnx"])
def test_output_is_an_input(model, directory, output):
    save_with_data_file(model, directory)
    (directory / "link.onnx").symlink_to("model.onnx")
    assert_rejected(directory, output=output, expected_text=output)


def test_missing_rules(directory):
    assert_rejected(directory, "-r", "absent.qrule", expected_text="absent.qrule")


BROKEN_RULES = {
    "syntax": "# A comment.\n\nprepare broken { match y = = }\n",
    "lua_syntax": "lua {\n  function f()\n    return 1 + + 2\n  end\n}\n",
    "lua_error": "lua {\n  local t = nil\n  size = t.size\n}\n",
    "lua_loop": "lua {\n\n  while true do end\n}\n",
}


@pytest.mark.parametrize("kind", BROKEN_RULES)
def test_invalid_rule(directory, kind):
    (directory / "broken.qrule").write_text(BROKEN_RULES[kind])
    assert_rejected(directory, "-r", "broken.qrule", expected_text="broken.qrule:3:")


def test_unknown_flag_is_a_usage_error(directory):
    assert_rejected(directory, "--per-chanel", expected_text="--per-chanel", status=2)


def test_subcommand_after_a_flag_is_a_usage_error(directory):
    assert_rejected(
        directory, "model.onnx", model="calibrate", expected_text="`qcc calibrate ...`", status=2
    )
