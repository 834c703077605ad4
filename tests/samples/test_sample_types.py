"""Inputs that are not numeric NumPy tensors: strings, ml_dtypes, sequences, maps and optionals."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import qcc as qcc_package
from sample_files import (
    ITEMS,
    STACKED_ARRAYS,
    add_checksum,
    assert_reads_as,
    calibrate_to_bytes,
    compute_checksum,
    get_checksum,
    run_calibrate,
    save_order_sensitive_model,
    wrap_as_samples,
    write_npy,
    write_npz,
)
from support.command import QCC, save_model
from support.graph_builder import FLOAT, INT64, Graph
from support.text_models import f32


def write_proto(directory, proto):
    (directory / "test_data_set_0").mkdir()
    (directory / "test_data_set_0/input_0.pb").write_bytes(proto.SerializeToString())
    return directory / "test_data_set_0"


# Strings

WORDS = ["", "a", "café", "日本語", "🙂 and text"]
WORD_IDS = np.array([[1, 2, 3], [4, 0, 2]])
TEXT = np.array(WORDS)[WORD_IDS]


def make_text_model(directory):
    graph = Graph()
    text = graph.input("text", (2, 3), TensorProto.STRING)
    values = [float(index + 1) for index in range(len(WORDS))]
    add_checksum(graph, graph.op("LabelEncoder", text, keys_strings=WORDS, values_floats=values))
    graph.nodes[0].domain = "ai.onnx.ml"
    model = graph.build_model()
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return save_model(model, directory / "model.onnx")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_npy(path, TEXT),
        lambda path: write_npy(path, np.asfortranarray(TEXT.astype(">U13"))),
        lambda path: write_npz(path, text=np.strings.encode(TEXT)),
        lambda path: write_npy(path, np.stack([np.full_like(TEXT, ""), TEXT])),
        lambda path: write_proto(path, numpy_helper.from_array(TEXT.astype(object))),
    ],
    ids=["unicode", "fortran_big_endian", "bytes", "stacked", "tensor_proto"],
)
def test_strings(write, tmp_path):
    assert get_checksum(make_text_model(tmp_path), write(tmp_path)) == compute_checksum(
        WORD_IDS + 1
    )


def test_string_input_rejects_other_samples(tmp_path):
    model = make_text_model(tmp_path)
    assert "astype(str)" in run_calibrate(model, write_npy(tmp_path, WORD_IDS), status=1).stderr
    assert "cannot fill `text`" in run_calibrate(model, "random", status=2).stderr
    short = numpy_helper.from_array(TEXT.astype(object))
    del short.string_data[-1]
    assert "its 5 strings" in run_calibrate(model, write_proto(tmp_path, short), status=1).stderr


# The types of ml_dtypes


def make_cast_model(directory, element):
    graph = Graph()
    add_checksum(graph, graph.op("Cast", graph.input("x", (1, 5), element), to=FLOAT))
    return save_model(graph.build_model(21, ir_version=10), directory / "model.onnx")


@pytest.mark.parametrize(
    "name", ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "INT4"]
)
def test_types_that_numpy_lacks(name, tmp_path):
    element, values = getattr(TensorProto, name), [[-2, 1, 3, 7, 6]]
    array = np.array(values).astype(helper.tensor_dtype_to_np_dtype(element))
    model = make_cast_model(tmp_path, element)
    for path in write_npy(tmp_path, array), write_proto(tmp_path, numpy_helper.from_array(array)):
        assert get_checksum(model, path) == compute_checksum(values)


def test_bf16_array_feeds_an_f32_input(tmp_path):
    rounded = STACKED_ARRAYS.astype(ml_dtypes.bfloat16)
    assert_reads_as(
        wrap_as_samples(f32(rounded)),
        save_order_sensitive_model(tmp_path, (1, 3, 4)),
        write_npy(tmp_path, rounded),
    )


def test_floats_are_rounded_to_float8_but_not_saturated(tmp_path):
    model, values = (
        make_cast_model(tmp_path, TensorProto.FLOAT8E4M3FN),
        f32([[0.1, 1, 3.3, 7, 300]]),
    )
    expected = compute_checksum(f32(values.astype(ml_dtypes.float8_e4m3fn)))
    assert get_checksum(model, write_npy(tmp_path, values)) == expected
    assert (
        "cannot represent" in run_calibrate(model, write_npy(tmp_path, values * 2), status=1).stderr
    )


def test_float8_array_needs_an_input_that_gives_its_type(tmp_path):
    path = write_npy(tmp_path, STACKED_ARRAYS.astype(ml_dtypes.float8_e4m3fn))
    assert (
        "astype(np.float32)"
        in run_calibrate(save_order_sensitive_model(tmp_path, (1, 3, 4)), path, status=1).stderr
    )


# Sequences, maps and optionals


def make_sequence_model(directory):
    """It appends [[1, 1]], since an empty sequence cannot be concatenated."""
    graph = Graph()
    graph.inputs.append(helper.make_tensor_sequence_value_info("items", FLOAT, ("rows", 2)))
    longer = graph.op("SequenceInsert", "items", graph.const([[1, 1]]))
    add_checksum(graph, graph.op("ConcatFromSequence", longer, axis=0))
    return save_model(graph.build_model(), directory / "model.onnx")


def write_item_directory(directory):
    (directory / "files/items").mkdir(parents=True)
    for index, item in enumerate(ITEMS):
        write_npy(directory / "files/items", item, f"{index}.npy")
    return directory / "files"


@pytest.mark.parametrize(
    ("write", "items"),
    [
        (lambda path: write_npz(path, **{f"items/{i}": ITEMS[i] for i in (2, 0, 1)}), ITEMS),
        (
            lambda path: write_npz(path, items=np.stack([ITEMS[1], ITEMS[1] * 2])),
            [ITEMS[1], ITEMS[1] * 2],
        ),
        (lambda path: write_npz(path, items=[]), []),
        (write_item_directory, ITEMS),
        (lambda path: write_proto(path, numpy_helper.from_list(ITEMS, "items")), ITEMS),
        (lambda path: write_proto(path, numpy_helper.from_list([], "items")), []),
    ],
    ids=["items", "rows", "empty", "directory", "sequence_proto", "empty_sequence_proto"],
)
def test_sequences(write, items, tmp_path):
    actual = get_checksum(make_sequence_model(tmp_path), write(tmp_path))
    assert actual == compute_checksum(*items, [1, 1])


def test_sequence_with_a_missing_item_is_rejected(tmp_path):
    path = write_npz(tmp_path, **{"items/0": ITEMS[0], "items/2": ITEMS[2]})
    assert "NAME/0, NAME/1" in run_calibrate(make_sequence_model(tmp_path), path, status=1).stderr


def make_map_model(directory, keys):
    graph, is_text = Graph(), isinstance(keys[0], str)
    key_type = TensorProto.STRING if is_text else INT64
    map_type = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(FLOAT, ()))
    graph.inputs.append(helper.make_value_info("features", map_type))
    vocabulary = {"string_vocabulary" if is_text else "int64_vocabulary": keys}
    add_checksum(graph, graph.op("DictVectorizer", "features", **vocabulary))
    graph.nodes[0].domain = "ai.onnx.ml"
    return save_model(graph.build_model(domain="ai.onnx.ml"), directory / "model.onnx")


@pytest.mark.parametrize("keys", [["a", "b", "c"], [-5, 7, 300]])
def test_maps(keys, tmp_path):
    model, features = make_map_model(tmp_path, keys), {keys[2]: 5.0, keys[0]: 2.0}
    arrays = {"features/keys": list(features), "features/values": list(features.values())}
    values = numpy_helper.from_list([np.array(value, np.float32) for value in features.values()])
    if isinstance(keys[0], str):
        proto = helper.make_map(
            "features", TensorProto.STRING, [k.encode() for k in features], values
        )
    else:
        proto = helper.make_map("features", INT64, list(features), values)
    for path in write_npz(tmp_path, **arrays), write_proto(tmp_path, proto):
        assert get_checksum(model, path) == compute_checksum([2, 0, 5])


def make_optional_model(directory):
    """It adds 10 to `x` if `extra` has a value."""
    graph = Graph()
    optional = helper.make_optional_type_proto(helper.make_tensor_type_proto(FLOAT, (1, 2)))
    graph.inputs.append(helper.make_value_info("extra", optional))
    flag = graph.op("Cast", graph.op("OptionalHasElement", "extra"), to=FLOAT)
    offset = graph.op("Mul", flag, graph.const(10))
    add_checksum(graph, graph.op("Add", graph.input("x", (1, 2)), offset))
    return save_model(graph.build_model(), directory / "model.onnx")


def test_optional_input_may_be_omitted(tmp_path):
    model, x = make_optional_model(tmp_path), ITEMS[0]
    assert get_checksum(model, write_npy(tmp_path, x)) == compute_checksum(x)
    assert get_checksum(model, write_npz(tmp_path, x=x, extra=x)) == compute_checksum(x + 10)

    directory = write_proto(tmp_path, numpy_helper.from_optional(x))
    onnx.save_tensor(numpy_helper.from_array(x), directory / "input_1.pb")
    assert get_checksum(model, directory) == compute_checksum(x + 10)
    (directory / "input_0.pb").write_bytes(numpy_helper.from_optional(None).SerializeToString())
    assert get_checksum(model, directory) == compute_checksum(x)
    (directory / "input_0.pb").unlink()
    assert get_checksum(model, directory) == compute_checksum(x)


def test_input_with_a_default_value_may_be_omitted(tmp_path):
    graph, x = Graph(), ITEMS[0]
    graph.const([1000], name=graph.input("offset", (1,)))
    add_checksum(graph, graph.op("Add", graph.input("x", (1, 2)), "offset"))
    model = save_model(graph.build_model(), tmp_path / "model.onnx")
    for path in write_npy(tmp_path, x), write_proto(tmp_path, numpy_helper.from_array(x)):
        assert get_checksum(model, path) == compute_checksum(x + 1000)
    assert get_checksum(model, write_npz(tmp_path, x=x, offset=[5])) == compute_checksum(x + 5)
    assert get_checksum(model, "random") == pytest.approx(3000, abs=3)


# The Python package


@pytest.mark.parametrize(
    ("make_model", "sample", "arrays"),
    [
        (make_text_model, {"text": TEXT.astype(object)}, {"text": TEXT}),
        (make_text_model, TEXT.astype(np.dtypes.StringDType()), {"text": TEXT}),
        (make_sequence_model, ITEMS, {f"items/{i}": item for i, item in enumerate(ITEMS)}),
        (make_optional_model, {"x": ITEMS[0], "extra": None}, {"x": ITEMS[0]}),
        (
            lambda path: make_map_model(path, ["a", "b"]),
            {"features": {"b": 3.0}},
            {"features/keys": ["b"], "features/values": [3.0]},
        ),
    ],
    ids=["objects", "string_dtype", "sequence", "optional", "map"],
)
def test_python_values(make_model, sample, arrays, tmp_path, monkeypatch):
    monkeypatch.setenv("QCC_PROGRAM", str(QCC))
    model = make_model(tmp_path)
    qcc_package.calibrate(model, tmp_path / "python.ranges", calib=[sample], plain=True)
    assert (tmp_path / "python.ranges").read_bytes() == calibrate_to_bytes(
        model, write_npz(tmp_path, **arrays)
    )
