"""Line endings, encodings, non-ASCII paths, metadata files and Git LFS pointers."""

import numpy as np
import onnx
import pytest
from PIL import Image

from support.command import RULES, run_qcc
from support.graph_builder import Graph
from support.inspection import count_operators

RULE = r"""# Schmale Gewichte: größer wird es nicht.
use "HOOKS"
lua {
  function label()
    return "a } and \
b" .. [[
c]]
  end
}
keep narrow {
  match   MatMul(_, w: const)
  when    is_narrow(w) and label() == "a } and \nbc"
  because "schmal, 狭い"
}
# The end.
"""
HOOKS = """-- 狭い重み
function is_narrow(w)
  return w:shape()[2] < 100
end
-- The end.
"""
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def save_model_in(directory, name="model.onnx", **options):
    g = Graph(prefix="層 é/")
    x = g.op("Flatten", g.input("x", (1, 3, 4, 4)))
    g.output(g.linear(g.linear(x, 48, 128), 128, 64), (1, 64))
    directory.mkdir(exist_ok=True)
    onnx.save(g.build_model(), directory / name, **options)
    return directory / name


def quantize_with_rules(
    directory, encode=str.encode, rule="own.qrule", hooks="hooks.lua", status=0
):
    model = save_model_in(directory)
    (directory / rule).write_bytes(encode(RULE.replace("HOOKS", hooks)))
    (directory / hooks).write_bytes(encode(HOOKS))
    return run_qcc(
        "-r", RULES, "-r", directory / rule, model, "-o", directory / "out.onnx", status=status
    )


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    assert "schmal, 狭い" in quantize_with_rules(directory).stderr
    assert count_operators(directory / "out.onnx")["MatMul"] == 1
    return (directory / "out.onnx").read_bytes()


ENCODERS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte_order_mark": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "no_last_newline": lambda text: text.rstrip().encode(),
    "no_last_comment": lambda text: text.rstrip().rpartition("\n")[0].encode(),
}


@pytest.mark.parametrize("encoding", ENCODERS)
def test_result_is_independent_of_rule_file_encoding(encoding, expected, tmp_path):
    quantize_with_rules(tmp_path, ENCODERS[encoding])
    assert (tmp_path / "out.onnx").read_bytes() == expected


def test_result_is_independent_of_rule_file_names(expected, tmp_path):
    directory = tmp_path / "Mes modèles (100%s) [模型]"
    quantize_with_rules(directory, rule="mes règles.qrule", hooks="フック 1.lua")
    assert (directory / "out.onnx").read_bytes() == expected


def test_editor_and_system_files_among_rules_are_ignored(expected, tmp_path):
    quantize_with_rules(rules := tmp_path / "rules")
    for name in (".DS_Store", "._own.qrule", "own.qrule~", "#own.qrule#", "Thumbs.db"):
        (rules / name).write_bytes(b"\0\5\26\7")
    (rules / ".#own.qrule").symlink_to("an editor's lock")
    run_qcc("-r", RULES, "-r", rules, rules / "model.onnx", "-o", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_rule_file_is_rejected(encoding, tmp_path):
    process = quantize_with_rules(tmp_path, lambda text: text.encode(encoding), status=1)
    assert "own.qrule is saved as UTF-16; save it as UTF-8" in process.stderr


# Models and samples


def write_arrays(directory):
    for index in range(4):
        np.save(directory / f"échantillon {index}.npy", Graph(seed=index).random(1, 3, 4, 4))
    return ()


def write_images(directory):
    for index in range(4):
        pixels = np.random.default_rng(index).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(pixels).save(directory / f"写真 {index}.PNG")
    return ("--normalize", "0..1")


def write_class_directory(directory):
    (directory / "chats et chiens").mkdir()
    return write_images(directory / "chats et chiens")


UNRELATED_FILES = [
    ".DS_Store",
    "._0.npy",
    "._0.png",
    "Thumbs.db",
    "desktop.ini",
    "labels.csv",
    "README",
]
UNRELATED_FILES += ["__MACOSX/._0.png", ".ipynb_checkpoints/0.npy", ".git/config"]


@pytest.mark.parametrize("write_samples", [write_arrays, write_images, write_class_directory])
def test_non_ascii_paths_and_unrelated_files_among_samples(write_samples, tmp_path):
    results = []
    for name, unrelated_files in ("plain", []), ("mon modèle [模型] %s", UNRELATED_FILES):
        directory = tmp_path / name
        model = save_model_in(
            directory, f"{name}.onnx", save_as_external_data=True, location=f"{name}.bin"
        )
        (samples := directory / name).mkdir()
        flags = write_samples(samples)
        for unrelated_file in unrelated_files:
            (samples / unrelated_file).parent.mkdir(exist_ok=True)
            (samples / unrelated_file).write_bytes(b"\0\0\0\1Bud1")
        run_qcc("-r", RULES, model, "--calib", samples, "--plain", "--external-data", *flags)
        results.append(onnx.load(directory / f"{name}.qdq.onnx"))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("pointer", "flags"),
    [
        ("model.onnx", ""),
        ("weights.bin", ""),
        ("x.npz", "--calib x.npz"),
        ("x.npy", "--eval x.npy"),
        ("photos/0.jpg", "--calib photos --normalize 0..1"),
        ("test_data_set_0/input_0.pb", "--calib test_data_set_0"),
        ("x.ranges", "--ranges x.ranges"),
    ],
)
def test_git_lfs_pointer_is_identified(pointer, flags, tmp_path):
    model = save_model_in(tmp_path, save_as_external_data=True, location="weights.bin")
    (tmp_path / pointer).parent.mkdir(exist_ok=True)
    (tmp_path / pointer).write_text(LFS_POINTER)
    process = run_qcc("-r", RULES, model, *flags.split(), status=1, cwd=tmp_path)
    assert f"{pointer} is a Git LFS pointer; `git lfs pull` fetches" in process.stderr
