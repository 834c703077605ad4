"""usage: python -m fuzz.seeds NAME DIRECTORY

Writes a fuzzer's seed corpus to DIRECTORY, and its libFuzzer dictionary to DIRECTORY.dict.
"""

import hashlib
import io
import itertools
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from support.command import ROOT, RULES, run_qcc

TEST_DATA = Path("/usr/share/libonnx-testdata/data")
MAX_SEED_BYTES = 4096

# ONNX's test data has no local functions with attribute and graph parameters.
LOCAL_FUNCTIONS_MODEL = """
<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
main (float[2] x, bool c) => (float[2] y, float[2] z) <float[2] w = {1, 2}> {
  y, z = local.Outer <gain = 2.0, body = g () => (t) { t = local.Inner(x, w) }> (x, c)
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Outer <gain, body> (a, c) => (r, a) {
  k = Constant <value_float: float = @gain> ()
  r = If <then_branch: graph = @body, else_branch = e () => (u) { u = local.Inner(a, k) }> (c)
}
<domain: "local", opset_import: ["" : 18, "other" : 1]>
Inner <sizes: ints = [1, 2]> (a, b) => (r) { r = other.Add <sizes: ints = @sizes> (a, b) }
"""


def generate_rule_seeds() -> Iterator[bytes]:
    yield Path(__file__).with_name("language.qrule").read_bytes()
    for path in sorted(RULES.rglob("*.qrule")):
        paragraphs = path.read_bytes().split(b"\n\n")
        for first in range(0, len(paragraphs), 3):
            yield b"\n".join(paragraphs[first : first + 3])


def generate_onnx_seeds() -> Iterator[bytes]:
    for path in sorted(TEST_DATA.rglob("model.onnx")):
        yield path.read_bytes()
    model = onnx.parser.parse_model(LOCAL_FUNCTIONS_MODEL)
    yield model.SerializeToString()

    graph = model.graph
    for element in range(1, 27):
        if element == onnx.TensorProto.STRING:
            continue
        weight = onnx.helper.make_tensor("w", element, [2, 3], [1] * 6)
        graph.initializer[0].CopyFrom(weight)
        yield model.SerializeToString()
        yield weight.SerializeToString()

    values = onnx.numpy_helper.from_array(np.zeros(260, np.float32), "w")
    graph.initializer[0].CopyFrom(values)
    yield model.SerializeToString() + b"\x28\x01" * 2  # lengths differ in how they are saved
    onnx.external_data_helper.set_external_data(graph.initializer[0], "input.onnx", 8, 1040)
    graph.initializer[0].ClearField("raw_data")
    graph.sparse_initializer.add(dims=[300], values=values).values.name = "sparse"
    yield model.SerializeToString()


def generate_npy_seeds() -> Iterator[bytes]:
    types = ["<f2", "<f4", ">f8", "|b1", "|i1", ">i2", "<i8", "|u1", "<u4", "<u8", ">U2", "|S3"]
    shapes = [(), (4,), (2, 3), (4, 3, 2), (2, 1, 3, 2), (2, 0)]
    for dtype, shape, order in itertools.product(types, shapes, "CF"):
        array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        array = array.T.copy().T if order == "F" else array
        plain, uncompressed, deflated = io.BytesIO(), io.BytesIO(), io.BytesIO()
        np.save(plain, array)
        np.savez(uncompressed, array)
        np.savez_compressed(deflated, x=array, mask=np.ones(shape[:1], bool))
        yield from (file.getvalue() for file in (plain, uncompressed, deflated))
        yield plain.getvalue() * 2


def generate_ranges_seeds() -> Iterator[bytes]:
    case = TEST_DATA / "node/test_matmul_2d"
    with tempfile.NamedTemporaryFile() as output:
        run_qcc("calibrate", case / "model.onnx", "--calib", case, "-o", output.name)
        data = Path(output.name).read_bytes()
    # The format, the version, the checksum, and the tag and length of the contents.
    header = re.match(rb"(?s)\n\nqcc ranges.{12}[\x80-\xff]*.", data)
    assert header and len(data) <= MAX_SEED_BYTES
    yield from (data, data[header.end() :])


def list_rule_tokens() -> list[str]:
    grammar = (ROOT / "grammar/parser.y").read_text()
    return [*re.findall(r'"`(\S+)`"', grammar), "Same", "stored", "[[", "]]", "[=[", "--"]


FORMATS = {
    "rules": (generate_rule_seeds, list_rule_tokens()),
    "onnx": (
        generate_onnx_seeds,
        ["Constant", "ai.onnx", "location", "offset", "length", "input.onnx"],
    ),
    "npy": (
        generate_npy_seeds,
        ["True", "descr", "shape", "0, ", "4294967296, ", "9223372036854775807"],
    ),
    "ranges": (generate_ranges_seeds, ["qcc ranges"]),
}


def main(name: str, directory: Path) -> None:
    seeds, tokens = FORMATS[name]
    directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds():
        if len(seed) <= MAX_SEED_BYTES:
            (directory / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    directory.with_suffix(".dict").write_text("".join(f'"{token}"\n' for token in tokens))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
