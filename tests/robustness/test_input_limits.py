"""Malicious files are rejected with a specific error and bounded memory, and cannot read other
files.
"""

import ctypes
import io
import json
import os
import re
import resource
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from support.command import QCC, RULES, is_sanitized, run_qcc, save_model
from support.graph_builder import FLOAT, Graph, build_matmul_model
from support.inspection import count_operators

RESOURCE_LIMITS = {resource.RLIMIT_FSIZE: 64 << 20, resource.RLIMIT_CPU: 120}
if not is_sanitized():  # a sanitizer reserves terabytes
    RESOURCE_LIMITS[resource.RLIMIT_DATA] = 512 << 20


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
        monkeypatch.setenv(name, "exitcode=99")
    return tmp_path


def run_with_limits(*arguments, status):
    """Runs qcc under RESOURCE_LIMITS, and returns its stdout and stderr as bytes."""

    def set_limits():
        for kind, limit in RESOURCE_LIMITS.items():
            resource.setrlimit(kind, (limit, limit))

    process = subprocess.run(
        [QCC, *arguments], capture_output=True, preexec_fn=set_limits, check=False
    )
    assert process.returncode == status, process.stderr
    return process.stdout + process.stderr


def get_error(model, *flags):
    Path("model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    (line,) = (
        run_with_limits("-r", RULES, "model.onnx", "-j", "1", *flags, status=1)
        .decode()
        .splitlines()
    )
    return line


def build_small_model():
    """y = x @ const_0"""
    return build_matmul_model(Graph().random(32, 32))


def encode_field(field_number, payload):
    length, size = b"", len(payload)
    while size >= 0x80:
        length, size = length + bytes([size & 0x7F | 0x80]), size >> 7
    return bytes([field_number << 3 | 2]) + length + bytes([size]) + payload


# Models


@pytest.mark.parametrize(
    ("dims", "expected_message"),
    [
        ([1] * 15 + [32, 32], "tensor 'const_0' has rank 17, which exceeds the limit of 16"),
        ([1 << 32, 1 << 32], "the dimensions of tensor 'const_0' overflow"),
        ([0, 1 << 62, 4], "the dimensions of tensor 'const_0' overflow"),
        ([-32, -32], "tensor 'const_0' has a negative dimension"),
        ([1 << 40, 32], "tensor 'const_0' requires 35184372088832 f32 elements"),
        ([31, 32], "tensor 'const_0' requires 992 f32 elements"),
    ],
)
def test_invalid_dimensions_are_rejected(dims, expected_message):
    model = build_small_model()
    model.graph.initializer[0].dims[:] = dims
    assert expected_message in get_error(model)


@pytest.mark.parametrize(
    ("edges", "expected_message"),
    [
        (["a b", "b a"], "tensor 'b' of node 'node_0' is part of a cycle"),
        (["a a"], "tensor 'a' of node 'node_0' is part of a cycle"),
        (["x y"], "tensor 'y' is defined twice"),
        (["x const_0"], "tensor 'const_0' is defined twice"),
        (["gone a"], "node 'node_0' reads 'gone', which is undefined"),
    ],
)
def test_invalid_edges_are_rejected(edges, expected_message):
    model = build_small_model()
    for index, (source, target) in enumerate(map(str.split, edges)):
        model.graph.node.append(helper.make_node("Neg", [source], [target], f"node_{index}"))
    assert expected_message in get_error(model)


def test_undefined_graph_output_is_rejected():
    model = build_small_model()
    model.graph.output[0].name = "gone"
    assert "the graph output 'gone' is undefined" in get_error(model)


def build_nested_model(depth):
    graph = b""
    for _ in range(depth):
        graph = encode_field(
            1,
            encode_field(4, b"Nest")
            + encode_field(5, encode_field(1, b"body") + encode_field(6, graph)),
        )
    return build_small_model().SerializeToString() + encode_field(7, graph)


def test_subgraph_nesting_limit(directory):
    (directory / "fine.onnx").write_bytes(build_nested_model(66))
    run_with_limits("-r", RULES, "fine.onnx", status=0)
    for depth in (67, 5000):
        assert "nests messages more than 200 deep" in get_error(build_nested_model(depth))


def test_message_count_limit():
    model = build_small_model().SerializeToString() + encode_field(
        7, encode_field(1, b"") * (1 << 24)
    )
    assert "more than the limit of 16777216 nodes, attributes and other messages" in get_error(
        model
    )


def test_exponentially_growing_constant_is_not_folded(directory):
    g = Graph()
    weight = g.matrix(4, 4)
    for _ in range(36):
        weight = g.op("Concat", weight, g.op("Transpose", g.op("Transpose", weight)), axis=0)
    g.output(g.op("MatMul", g.input("x", (1, "k")), weight), (1, 4))
    save_model(g.build_model(), directory / "model.onnx")
    run_with_limits("-r", RULES, "model.onnx", "-o", "out.onnx", status=0)
    assert count_operators(directory / "out.onnx")["Concat"] > 20


# Local functions


def build_model_with_functions(bodies, calls=1):
    """The model calls F0, and function number i has the nodes `bodies[i]`, from `a` to `r`."""
    model = build_small_model()
    model.opset_import.append(helper.make_opsetid("local", 1))
    for index, nodes in enumerate(bodies):
        function = helper.make_function(
            "local", f"F{index}", ["a"], ["r"], nodes, model.opset_import
        )
        model.functions.append(function)
    model.graph.node.extend(build_call_node(0, "y", f"z{index}") for index in range(calls))
    return model


def build_call_node(index, source="a", target="r", name=""):
    return helper.make_node(f"F{index}", [source], [target], name, domain="local")


def build_doubling_bodies(levels, name="", **attributes):
    bodies = [
        [build_call_node(n + 1, "a", "t", name), build_call_node(n + 1, "t", "r", name)]
        for n in range(levels)
    ]
    return [*bodies, [helper.make_node("MatMul", ["a", "a"], ["r"], **attributes)]]


INLINING_BOMBS = {
    "deep": lambda: build_model_with_functions(build_doubling_bodies(40)),
    "many_calls": lambda: build_model_with_functions(build_doubling_bodies(17), calls=100),
    "long_names": lambda: build_model_with_functions(build_doubling_bodies(14, name="n" * 20_000)),
    "long_lists": lambda: build_model_with_functions(build_doubling_bodies(14, sizes=[1] * 20_000)),
}


@pytest.mark.parametrize("kind", INLINING_BOMBS)
def test_inlining_size_limit(kind):
    assert "cannot inline 'local.F0': calls expand to more" in get_error(INLINING_BOMBS[kind]())


def test_inlining_depth_limit():
    assert "are nested more than 100 levels deep" in get_error(
        build_model_with_functions(build_doubling_bodies(101))
    )


def test_recursion_is_detected_in_an_attribute_with_both_graph_fields():
    node = helper.make_node("MatMul", ["a", "a"], ["r"])
    node.attribute.append(
        helper.make_attribute(
            "bodies", [helper.make_graph([build_call_node(0, "a", "t")], "g", [], [])]
        )
    )
    node.attribute[0].g.name = "decoy"
    assert "function 'local.F0' calls itself" in get_error(build_model_with_functions([[node]]))


# External data


def build_external_data_model(location):
    """Returns the serialized model and its external data."""
    model = build_small_model()
    weight = model.graph.initializer[0]
    data = weight.raw_data
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    return model.SerializeToString(), data


def create_files(directory, files):
    """Creates a file for each bytes value, and a symlink for each string value."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
        else:
            path.write_bytes(content)


MARKER = "blobs/.huggingface-shared-blobs"
PATH_TRAVERSALS = {
    "parent": ("../secret", {}, "without `..`"),
    "parent_further_in": ("sub/../../secret", {"m/sub/file": b""}, "without `..`"),
    "absolute": ("{directory}/secret", {}, "must be a relative path"),
    "link": ("w", {"m/w": "../secret"}, "outside the model's directory"),
    "link_to_a_link": ("w", {"m/w": "v", "m/v": "../secret"}, "a file outside"),
    "linked_directory": ("up/secret", {"m/up": ".."}, "a file outside"),
    "directory_with_a_longer_name": (
        "w",
        {"m/w": "../m2/w", "m2/w": bytes(4096)},
        "a file outside",
    ),
    "mock_cache": ("w", {"m/w": "blobs/ab/w", "m/blobs/ab/w": "../../../secret"}, "a file outside"),
    "into_a_cache": ("w", {"m/w": "../blobs/ab/w", "blobs/ab/w": bytes(4096)}, "a file outside"),
}


@pytest.mark.parametrize("kind", PATH_TRAVERSALS)
def test_external_data_outside_the_model_directory_is_rejected(directory, kind):
    location, files, expected_message = PATH_TRAVERSALS[kind]
    model, data = build_external_data_model(location.format(directory=directory))
    markers = {MARKER: b"1\n", f"m/{MARKER}": b"1\n"}
    create_files(directory, {"m/model.onnx": model, "secret": data, **markers, **files})
    message = run_qcc("-r", RULES, "m/model.onnx", status=1).stderr
    assert "tensor 'const_0'" in message and expected_message in message


def create_hub_cache(directory, model_is_shared, data_is_shared):
    """Creates a Hugging Face cache, with each blob in the repository or the shared store."""
    snapshot = "hub/models--a--b/snapshots/0123/onnx"
    files = {f"hub/{MARKER}": b"1\n"} if model_is_shared or data_is_shared else {}
    names, shared = ("model.onnx", "model.onnx_data"), (model_is_shared, data_is_shared)
    for index, content in enumerate(build_external_data_model(names[1])):
        files[f"{snapshot}/{names[index]}"] = f"../../../blobs/{index}"
        blob = f"blobs/0{index}/hash"
        files[f"hub/models--a--b/blobs/{index}"] = f"../../{blob}" if shared[index] else content
        if shared[index]:
            files[f"hub/{blob}"] = content
    create_files(directory, files)
    return f"{snapshot}/model.onnx"


@pytest.mark.parametrize("model_is_shared", [False, True])
@pytest.mark.parametrize("data_is_shared", [False, True])
def test_hugging_face_cache_works(directory, model_is_shared, data_is_shared):
    model = create_hub_cache(directory, model_is_shared, data_is_shared)
    run_qcc("-r", RULES, model, "-o", "out.onnx", "-D", "activation_scales=tensor")
    assert count_operators(directory / "out.onnx")["MatMulInteger"] == 1


@pytest.mark.parametrize("target", ["token", "hub/a/b/token", "other/blobs/01/hash"])
def test_cached_model_reads_only_blobs_of_its_cache(directory, target):
    model = create_hub_cache(directory, True, True)
    (directory / "hub/blobs/01/hash").unlink()
    links = {"hub/blobs/01/hash": str(directory / target), f"other/{MARKER}": b"1\n"}
    create_files(directory, {target: bytes(4096), **links})
    assert "outside the model's directory" in run_qcc("-r", RULES, model, status=1).stderr


# Samples


def build_model_with_inputs(*shapes):
    g = Graph()
    for index, shape in enumerate(shapes):
        x = g.input(f"x{index}", shape)
        g.output(g.op("MatMul", x, g.matrix(4, 4)), shape)
    return g.build_model()


def encode_npy_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


@pytest.mark.parametrize(
    ("shape", "size", "expected_message"),
    [
        ((1,) * 16 + (4,), 16, "x.npy exceeds the limit of 16 axes"),
        ((1 << 40, 1 << 40, 4), 0, "x.npy: its dimensions overflow"),
        ((1, 1 << 40, 4), 16, "x.npy: it is truncated"),
        ((1 << 60, 0, 4), 0, "x.npy holds more than the limit of 16777216 samples"),
        ((1, 1 << 28, 4), 1 << 32, "`x0`, one sample exceeds the limit of 536870912 elements"),
    ],
)
def test_npy_shape_limits(directory, shape, size, expected_message):
    (directory / "x.npy").write_bytes(encode_npy_header(shape))
    os.truncate("x.npy", len(encode_npy_header(shape)) + size)  # a sparse file
    assert expected_message in get_error(build_model_with_inputs((1, "n", 4)), "--calib", "x.npy")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_npz_compression_ratio_limit(directory, method):
    """Zeros reach deflate's maximum compression ratio, which is within the limit."""
    with zipfile.ZipFile("x.npz", "w", method) as archive:
        archive.writestr("x0.npy", encode_npy_header((1 << 10, 1 << 10, 4)) + bytes(1 << 24))
    model, flags = build_model_with_inputs((1, "n", 4)), ("--calib", "x.npz", "--max-samples", "2")
    if method == zipfile.ZIP_DEFLATED:
        run_qcc("calibrate", save_model(model, directory / "model.onnx"), "-r", RULES, *flags)
    else:
        assert "`x0` in x.npz would unpack to more than the limit" in get_error(model, *flags)


def encode_png(width, height):
    """Encodes a black image with one bit per pixel."""

    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(bytes((1 + (width + 7) // 8) * height), 1)
    return b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(rows) + encode_chunk(b"IEND")


@pytest.mark.parametrize(
    ("size", "expected_message"),
    [
        ((20_000, 20_000), "x.png has 20000 by 20000 pixels, which exceeds the limit of 268435456"),
        ((4, 4), "x.png: with f32[1, 3, 32768, 32768] for `x0`, one sample exceeds the limit"),
    ],
)
def test_image_size_limits(directory, size, expected_message):
    (directory / "x.png").write_bytes(encode_png(*size))
    flags = ("--calib", "x.png", "--normalize", "0..1", "--image-size", "32768")
    assert expected_message in get_error(build_model_with_inputs((1, 3, "h", "w")), *flags)


def test_generated_sample_size_limit():
    expected_message = "for `x1`, one sample exceeds the limit of 536870912 elements"
    assert expected_message in get_error(
        build_model_with_inputs((1, 4), (1 << 27, 4)), "--calib", "random"
    )
    carry = ("--calib", "random", "--carry", "MatMul_1_out=x1")
    assert expected_message in get_error(build_model_with_inputs((1, 4), (1 << 27, 4)), *carry)


# Ranges


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"\x25(.{4})\x2d(.{4})\x32", rb"%\2-\g<1>2"),  # swaps min and max
        (rb"(\x21.{8}\x29).{8}\x31", rb"\1" + b"\xff" * 8 + b"1"),  # an average of NaN
    ],
    ids=["crossed", "nan"],
)
def test_invalid_ranges_with_a_valid_checksum_are_rejected(directory, pattern, replacement):
    model = save_model(build_small_model(), directory / "model.onnx")
    run_qcc("calibrate", "-r", RULES, model, "--calib", "random", "-o", "x.ranges")
    parts = re.fullmatch(rb"(?s)(.{15}).{8}(.[\x80-\xff]*.)(.*)", Path("x.ranges").read_bytes())
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_uint64

    corrupted = re.sub(pattern, replacement, parts[3], count=1, flags=re.DOTALL)
    for contents, status in ((parts[3], 0), (corrupted, 1)):
        checksum = struct.pack("<Q", xxh3(contents, len(contents)))
        Path("x.ranges").write_bytes(parts[1] + checksum + parts[2] + contents)
        process = run_qcc("-r", RULES, model, "--ranges", "x.ranges", status=status)
    assert "x.ranges is corrupt" in process.stderr


# Rules

WIDE_FAMILIES = "".join(f"family F{n + 1} = F{n}{f' | F{n}' * 40}\n" for n in range(6))
RULE_BOMBS = {
    "size": (" " * (16 << 20) + " ", "exceeds the limit of 16 MB for a rule file"),
    "brackets": ("def f() = " + "(" * 100_000, "this expression is nested too deeply"),
    "chain": ("def f() = 1" + " + 1" * 100_000, "this expression is nested too deeply"),
    "tokens": ("def f() = [" + "1," * 4_000_000, "exceed the limit of 1048576 tokens"),
    "dashes": ("def f(a) = " + "a-" * 4_000_000, "exceed the limit of 1048576 tokens"),
    "quotes": ('lua { "' + '\\"' * 4_000_000, "this block has no closing brace"),
    "errors": ("op A() -> y\n" * 50_000, "too many diagnostics"),
    "errors_in_one_line": ("disable a" + ", a" * 50_000, "too many diagnostics"),
    "family_cycle": ("family A = A" + " | A" * 40, "family `A` contains itself"),
    "wide_families": ("op F0() -> y\n" + WIDE_FAMILIES, "the limit of 1048576 operators"),
}


@pytest.mark.parametrize("kind", RULE_BOMBS)
def test_rule_file_limits(directory, kind):
    text, expected_message = RULE_BOMBS[kind]
    (directory / "bomb.qrule").write_text(text)
    output = run_with_limits("check", "bomb.qrule", status=1).decode()
    assert expected_message in output and len(output) < 1 << 20


# Control characters

# Escape, bell, carriage return, delete, CSI in UTF-8, CSI as a byte (for the `~`), and a new line.
CONTROL_NAME = "<\x1b[2J\a\r\x7f\x9b~\nforged>"
CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f]|^forged", re.MULTILINE)


def encode_with_raw_csi(text):
    return text.encode().replace(b"~", b"\x9b")


def build_control_name_model(*custom_ops):
    g = Graph(CONTROL_NAME)
    x = g.input(CONTROL_NAME, (1, 32))
    g.output(g.linear(g.op("Relu", g.linear(x, 32, 32)), 32, 32), (CONTROL_NAME, 32))
    for op_type in custom_ops:
        g.output(
            g.op(op_type, x, domain=CONTROL_NAME, **{CONTROL_NAME: CONTROL_NAME}), (1, 32), FLOAT
        )
    return (
        g.build_model(domain=CONTROL_NAME)
        .SerializeToString()
        .replace(b"~\nforged", b"\x9b\nforged")
    )


QUOTED = CONTROL_NAME.replace("\n", "\\n").replace("\r", "")
CONTROL_NAME_RULES = f"""use std
    option custom: "{QUOTED}" | "b" = "{QUOTED}" "{QUOTED}"
    target odd "{QUOTED}" {{ require false else "{QUOTED}" }}
    keep held {{ match Relu(x) because text(name(x), "{QUOTED}") }}
    keep warned {{ match MatMul(x, _) when false else name(x) because "{QUOTED}" }}
    example "{QUOTED}" {{ input x: f32[1] graph y = Relu(x) expect "{QUOTED}" == "" }}
"""
INVALID_RULES_TEXT = f"""disable "{QUOTED}" # {QUOTED}
option o: int = "{QUOTED}" ""
lua {{ error("\\27[2J\\nforged") }}
\x1b[2J
"""
MODEL, CUSTOM_OP_MODEL, SAMPLES, CUSTOM_RULES, INVALID_RULES = (
    f"{name}{CONTROL_NAME}" for name in "mfshb"
)
CALIBRATED = ("-r", CUSTOM_RULES, MODEL, "--mode", "qdq", "--calib", SAMPLES)
DUMPS = ("--trace", "--dump", "prepare", "--dump", "quantize", "--dump", "lower")
RUNS = {
    "dynamic": (0, "-r", CUSTOM_RULES, CUSTOM_OP_MODEL, *DUMPS),
    "static": (0, *CALIBRATED, *DUMPS, "--min-sqnr", "45", "--save-rules", f"{CONTROL_NAME}.qrule"),
    "report": (0, *CALIBRATED, "--report", f"{CONTROL_NAME}.html", "--integer-io"),
    "runtime_error": (1, CUSTOM_OP_MODEL, "--calib", SAMPLES),
    "wrong_shape": (2, MODEL, "--calib", SAMPLES, "--shape", f"{CONTROL_NAME}=3x32"),
    "no_match": (2, MODEL, "--exclude", CONTROL_NAME),
    "requirement": (2, "-r", CUSTOM_RULES, MODEL, "--target", "odd"),
    "bad_rules": (1, "-r", INVALID_RULES, MODEL),
    "calibrate": (0, "calibrate", *CALIBRATED),
    "explain": (0, "explain", "-r", CUSTOM_RULES, CUSTOM_OP_MODEL),
    "explain_static": (0, "explain", *CALIBRATED),
    "compare": (0, "compare", MODEL, "quantized.onnx", "--eval", SAMPLES),
    "lint": (3, "lint", CUSTOM_OP_MODEL, "--target", "tensorrt"),
    "check": (1, "check", INVALID_RULES),
    "options": (0, "check", CUSTOM_RULES, "--options"),
    "test": (1, "test", CUSTOM_RULES),
}
RUNS |= {f"{run}_json": (*RUNS[run], "--json") for run in ("static", "explain", "compare", "check")}


@pytest.fixture(scope="module")
def control_name_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("control_names")
    files = {
        MODEL: build_control_name_model(),
        CUSTOM_OP_MODEL: build_control_name_model(CONTROL_NAME),
    }
    create_files(
        directory,
        {
            **files,
            CUSTOM_RULES: encode_with_raw_csi(CONTROL_NAME_RULES),
            INVALID_RULES: encode_with_raw_csi(INVALID_RULES_TEXT),
        },
    )
    (directory / SAMPLES).mkdir()
    for index in range(4):
        np.savez(
            directory / SAMPLES / f"{CONTROL_NAME}{index}.npz", Graph(seed=index).random(1, 32)
        )
    run_qcc(MODEL, "--calib", SAMPLES, "-o", "quantized.onnx", cwd=directory)
    return directory


@pytest.mark.parametrize("run", RUNS)
def test_control_characters_do_not_reach_the_terminal(control_name_directory, monkeypatch, run):
    monkeypatch.chdir(control_name_directory)
    status, *arguments = RUNS[run]
    output = run_with_limits(*arguments, status=status).decode()
    assert not CONTROLS.search(output), output
    assert "forged" in output


def test_json_keeps_the_names(control_name_directory):
    nodes = json.loads(run_qcc("explain", MODEL, "--json", cwd=control_name_directory).stdout)[
        "nodes"
    ]
    assert nodes[0]["name"] == CONTROL_NAME.replace("~", "\ufffd") + "MatMul_0"
