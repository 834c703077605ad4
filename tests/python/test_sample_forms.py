"""The forms that a sample can have in Python."""

from collections import UserDict, namedtuple

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image

import qcc
from qcc._model_inputs import ModelInput, read_model_inputs
from qcc._samples import SampleConverter
from support.command import save_model
from support.digits import DIGITS, load_batches
from support.language_models import build_encoder, draw_word_ids, format_words, write_tokenizer

pytestmark = pytest.mark.filterwarnings("error::qcc.QccWarning")
BATCHES = load_batches(training=True)[:4]
A, B, LABEL = np.ones((2, 3), "f"), np.zeros((2, 3), "f"), np.arange(2)
Pair = namedtuple("Pair", ["label", "b", "a"])


class MockTensor:
    """Has the behaviour of a `torch.Tensor` with gradients that matters for conversion."""

    def __init__(self, array, requires_grad=True):
        self.array, self.shape, self.requires_grad = array, array.shape, requires_grad

    def __array__(self, *_, **__):
        return self.numpy()

    def numpy(self):
        if self.requires_grad:
            raise RuntimeError("the tensor requires grad")
        if self.array.dtype == ml_dtypes.bfloat16:
            raise TypeError("unsupported type BFloat16")
        return self.array

    def detach(self):
        return MockTensor(self.array, requires_grad=False)

    def float(self):
        return MockTensor(self.array.astype("f"), self.requires_grad)

    def cpu(self):
        return self

    to_dense = cpu


class MockDataset:
    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        return BATCHES[index % len(BATCHES)], index


def parse_model(inputs, body="y = Identity(a)", initializers=""):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {initializers} {{ {body} }}")


def calibrate_to_bytes(model, samples, tmp_path, **options):
    qcc.calibrate(model, tmp_path / "ranges", calib=samples, plain=True, **options)
    return (tmp_path / "ranges").read_bytes()


@pytest.mark.parametrize(
    ("inputs", "sample", "expected"),
    [
        ("float[N, 3] a", (A, LABEL), {"a": A}),
        ("float[N, 3] a", [A, B], {"a": A}),
        ("float[N, 3] a", [A], {"a": A}),
        ("float[N, 3] a", (A[0], B[0]), {"a": A[0]}),
        ("float[N, 3] a", [A[0], B[0]], {"a": [A[0], B[0]]}),
        ("float[N, 3] a", [MockTensor(A[0]), MockTensor(B[0])], {"a": [A[0], B[0]]}),
        ("float[N, 3] a", (A.tolist(), 7), {"a": A}),
        ("float[N, 3] a", MockTensor(A.astype(ml_dtypes.bfloat16)), {"a": A}),
        ("float[N, 3] a", (A, [{"boxes": B}]), {"a": A}),
        ("float[N, 3] a", UserDict(a=A, labels=LABEL, info=[{}]), {"a": A}),
        ("float[N, 3] a", {"x": A, "info": [{}], "labels": LABEL}, {"x": A}),
        ("float[N, 3] a, float[N, 3] b", (A, B, LABEL), {"a": A, "b": B}),
        ("float[N, 3] a, float[N, 3] b", [[A, B], LABEL], {"a": A, "b": B}),
        ("float[N, 3] a, float[N, 3] b", ({"b": B, "a": A}, LABEL), {"a": A, "b": B}),
        ("float[N, 3] a, float[N, 3] b", Pair(LABEL, B, A), {"a": A, "b": B}),
        ("float[N, 3] a, float[N, 3] past", (A, LABEL), {"a": A}),
        ("float[N, 3] a, optional(float[N]) b", (A, LABEL), {"a": A}),
        ("float[N, 3] a, optional(float[N]) b", {"a": A, "c": B}, {"a": A, "c": B}),
        ("seq(float[N, 3]) a", [A, B[:1]], {"a/0": A, "a/1": B[:1]}),
        ("seq(float[N, 3]) a", [[A, B], LABEL], {"a": [A, B]}),
        ("string a", ("text", 7), {"a": "text"}),
    ],
)
def test_sample_is_matched_to_inputs(inputs, sample, expected, tmp_path):
    model_inputs = read_model_inputs(save_model(parse_model(inputs), tmp_path / "model.onnx"))
    converter = SampleConverter(model_inputs, state_globs=["pa*"])
    assert converter.get_path(sample) is None
    np.testing.assert_equal(
        converter.convert_to_arrays(sample, "calib[0]"),
        {name: np.asarray(value) for name, value in expected.items()},
    )


def test_read_model_inputs(tmp_path):
    model = parse_model("string[N, 3] a, float[1] b", initializers="<float[1] b = {1}>")
    path = save_model(model, tmp_path / "model.onnx")
    flags = {"is_optional": False, "is_sequence": False}
    assert read_model_inputs(path) == [
        ModelInput("a", 2, has_default=False, is_string=True, **flags),
        ModelInput("b", 1, has_default=True, is_string=False, **flags),
    ]


@pytest.mark.parametrize("contents", [b"", b"\xff" * 20, DIGITS.read_bytes()[:999]], ids=len)
def test_executable_reports_a_corrupt_model(contents, tmp_path):
    (tmp_path / "corrupt.onnx").write_bytes(contents)
    with pytest.raises(qcc.InputError, match=r"corrupt\.onnx"):
        qcc.quantize(tmp_path / "corrupt.onnx", calib=[(A, LABEL)])


def test_datasets_and_paths_give_the_same_ranges(tmp_path):
    expected = calibrate_to_bytes(DIGITS, BATCHES, tmp_path)
    paths = [tmp_path / f"{index}/sample.npy" for index in range(len(BATCHES))]
    for path, batch in zip(paths, BATCHES, strict=True):
        path.parent.mkdir()
        np.save(path, batch)
    for samples in (
        MockDataset(),
        [{"pairs": MockTensor(batch), "labels": LABEL} for batch in BATCHES],
        [paths[0], str(paths[1]), (paths[2], 7), paths[3].parent],
    ):
        assert calibrate_to_bytes(DIGITS, samples, tmp_path) == expected


def test_list_of_images(tmp_path):
    model, directory = parse_model("float[1, 3, 4, 4] a", "y = Relu(a)"), tmp_path / "images"
    directory.mkdir()
    for level in (50, 200):
        Image.new("RGB", (4, 4), (level, 0, 0)).save(directory / f"{level}.png")
    expected = calibrate_to_bytes(model, directory, tmp_path, normalize="0..1")
    paths = [directory / "50.png", directory / "200.png"]
    assert calibrate_to_bytes(model, paths, tmp_path, normalize="0..1") == expected


def test_messages_name_the_sample_instead_of_a_temporary_file(tmp_path):
    with pytest.raises(qcc.InputError, match=r"calib\[0\].*`pairs`") as caught:
        qcc.quantize(DIGITS, calib=[(A, LABEL)])
    assert "spool" not in str(caught.value)
    (tmp_path / "corrupt.npy").write_text("text")
    with pytest.warns(qcc.QccWarning, match=str(tmp_path / "corrupt.npy")):
        calibrate_to_bytes(DIGITS, [BATCHES[0], tmp_path / "corrupt.npy"], tmp_path)
    with pytest.raises(qcc.InputError, match=r"eval\[0\]: there is no file .*absent\.npy"):
        qcc.quantize(DIGITS, eval=["absent.npy"])


def test_strings_are_tokenized(tmp_path):
    write_tokenizer(tmp_path, adds_special_tokens=True)
    model = save_model(build_encoder(), tmp_path / "model.onnx")
    lines = [format_words(draw_word_ids(count, seed=count)) for count in (3, 5, 1)]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    expected = calibrate_to_bytes(model, tmp_path / "lines.txt", tmp_path)
    samples = iter([lines[0], (lines[1], 7), {"text": lines[2], "label": 7}])
    assert calibrate_to_bytes(model, samples, tmp_path) == expected
    with pytest.raises(qcc.InputError, match=r"calib\[1\]: expected text"):
        qcc.quantize(model, calib=[lines[0], A])
    with pytest.raises(qcc.InputError, match="there is no file"):
        qcc.quantize(model, calib=["my samples/absent.npz"])


def test_token_labels_are_not_fed_to_the_mask():
    model = parse_model("int64[N, L] a, int64[N, L] attention_mask")
    tokens = np.array([[5, 6, 7]])
    with pytest.raises(qcc.InputError, match="`attention_mask` has values other than 0 and 1"):
        qcc.quantize(model, calib=[(tokens, tokens)])


def test_samples_are_matched_to_the_graphs_of_a_directory(tmp_path):
    (directory := tmp_path / "models").mkdir()
    onnx.save(onnx.load(DIGITS), directory / "digits.onnx")
    samples = [{"pairs": batch, "boxes": [{}]} for batch in BATCHES]
    options = {"dry_run": True, "verify": True}
    assert "validation samples" in qcc.transform(directory, eval=samples, **options).summary
    save_model(parse_model("float[N, 3] a, float[N, 3] b", "y = Add(a, b)"), directory / "sum.onnx")
    result = qcc.transform(directory, eval={"digits": samples, "sum": [(A, B, LABEL)]}, **options)
    assert all(graph.json["eval"] for graph in result.graphs.values())
