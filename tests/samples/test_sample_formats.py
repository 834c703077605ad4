"""Every sample format, verified by comparing the resulting calibration statistics."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from sample_files import (
    ARRAYS,
    STACKED_ARRAYS,
    assert_reads_as,
    calibrate_to_bytes,
    run_calibrate,
    save_order_sensitive_model,
    truncate_file,
    wrap_as_samples,
    write_file,
    write_npy,
    write_npz,
    write_numbered_files,
    write_onnx_test_data,
)
from support.command import quantize_model, save_model
from support.graph_builder import INT64, Graph
from support.text_models import draw_uniform

# NumPy files


def write_stacked_files(directory):
    (directory / "files").mkdir()
    write_npy(directory / "files", STACKED_ARRAYS[:5], "a.npy")
    write_npz(directory / "files", x=STACKED_ARRAYS[5:])
    return directory / "files"


def write_npy_version_3(directory):
    with (directory / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, STACKED_ARRAYS, version=(3, 0))
    return directory / "x.npy"


FORMS = {
    "stacked": lambda directory: write_npy(directory, STACKED_ARRAYS),
    "concatenated": lambda directory: write_npy(directory, np.concatenate(ARRAYS)),
    "named": lambda directory: write_npz(directory, x=STACKED_ARRAYS),
    "unnamed": lambda directory: write_npz(directory, STACKED_ARRAYS),
    "compressed": lambda directory: write_npz(
        directory, x=STACKED_ARRAYS, write=np.savez_compressed
    ),
    "big_endian": lambda directory: write_npy(directory, STACKED_ARRAYS.astype(">f4")),
    "fortran_order": lambda directory: write_npy(directory, np.asfortranarray(STACKED_ARRAYS)),
    "compressed_fortran_big_endian_f64": lambda directory: write_npz(
        directory, x=np.asfortranarray(STACKED_ARRAYS.astype(">f8")), write=np.savez_compressed
    ),
    "npy_version_3": write_npy_version_3,
    "numbered_files": write_numbered_files,
    "stacked_files": write_stacked_files,
    "onnx_test_data": write_onnx_test_data,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_file_format_gives_the_same_statistics(form, tmp_path):
    assert_reads_as(
        wrap_as_samples(ARRAYS),
        save_order_sensitive_model(tmp_path, (1, 3, 4)),
        FORMS[form](tmp_path),
    )


@pytest.mark.parametrize("form", ["compressed", "numbered_files", "onnx_test_data"])
def test_max_samples(form, tmp_path):
    model = save_order_sensitive_model(tmp_path, (1, 3, 4))
    assert_reads_as(wrap_as_samples(ARRAYS[:3]), model, FORMS[form](tmp_path), "--max-samples", 3)


@pytest.mark.parametrize(
    ("shape", "array_shape", "flags", "count"),
    [
        ((1, 3, 4), (3, 4), "", 1),
        ((2, 3, 4), (6, 3, 4), "", 3),
        (("batch", 3, 4), (6, 3, 4), "", 6),
        (("batch", 3, 4), (6, 3, 4), "--stacked no", 1),
        (("batch", 3, 4), (2, 6, 3, 4), "", 2),
        (("length",), (6,), "--stacked no", 1),
        (("length", 1, 4), (6, 1, 4), "--stacked yes", 6),
    ],
)
def test_sample_count_is_inferred_by_the_stacking_rules(shape, array_shape, flags, count, tmp_path):
    path = write_npy(tmp_path, draw_uniform(*array_shape))
    process = run_calibrate(
        save_order_sensitive_model(tmp_path, shape), path, "--json", *flags.split()
    )
    assert json.loads(process.stdout)["samples"] == count


def test_several_inputs_with_casts_and_a_shared_scalar(tmp_path):
    model = save_order_sensitive_model(tmp_path, (1, 3, 4), ids=((1, 5), INT64), rate=((), INT64))
    ids = np.arange(60).reshape(12, 1, 5)
    path = write_npz(
        tmp_path, rate=16000, ids=ids.astype(np.int32), x=STACKED_ARRAYS.astype(np.float64)
    )
    samples = [
        {"x": x, "ids": i, "rate": np.array(16000)} for x, i in zip(ARRAYS, ids, strict=True)
    ]
    assert_reads_as(samples, model, path)


def test_unused_array_is_reported(tmp_path):
    path = write_npz(tmp_path, x=STACKED_ARRAYS, labels=np.arange(12))
    assert "`labels`" in run_calibrate(save_order_sensitive_model(tmp_path, (1, 3, 4)), path).stderr


def write_truncated_member(directory):
    array = io.BytesIO()
    np.save(array, STACKED_ARRAYS)
    with zipfile.ZipFile(directory / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", array.getvalue()[:-40])
    return directory / "x.npz"


def create_empty_directory(directory):
    (directory / "empty").mkdir()
    return directory / "empty"


INVALID_SAMPLES = {
    "absent": (lambda f: f / "absent.npz", "No such file"),
    "empty_directory": (create_empty_directory, "holds no samples: expected .npy"),
    "no_rows": (lambda f: write_npy(f, STACKED_ARRAYS[:0]), "holds no samples"),
    "other_file": (lambda f: write_file(f, "x.csv", b"1,2"), "is not a sample file"),
    "name": (
        lambda f: write_npz(f, image=STACKED_ARRAYS),
        "expected `x` f32[1, 3, 4]; found `image`",
    ),
    "shape": (
        lambda f: write_npy(f, draw_uniform(12, 4, 3)),
        "or a stack of those, found f32[12, 4, 3]",
    ),
    "pixels": (
        lambda f: write_npy(f, STACKED_ARRAYS.astype(np.uint8)),
        "normalized as the model expects",
    ),
    "overflow": (
        lambda f: write_npy(f, STACKED_ARRAYS.astype(float) * 1e300),
        "which f32 cannot represent",
    ),
    "objects": (lambda f: write_npy(f, np.array([{}, []], object)), "pickled Python objects"),
    "structured": (lambda f: write_npy(f, np.zeros(3, "f4,i4")), "structured array"),
    "strings": (lambda f: write_npy(f, STACKED_ARRAYS.astype(str)), "tokenize the text"),
    "complex": (lambda f: write_npy(f, STACKED_ARRAYS.astype(np.complex64)), "x.npy"),
    "not_npy": (lambda f: write_file(f, "x.npy", b"text" * 40), "x.npy"),
    "short_npy": (lambda f: truncate_file(write_npy(f, STACKED_ARRAYS)), "x.npy"),
    "short_npz": (lambda f: truncate_file(write_npz(f, STACKED_ARRAYS)), "x.npz"),
    "short_member": (write_truncated_member, "x.npz"),
}


@pytest.mark.parametrize("name", INVALID_SAMPLES)
def test_invalid_samples_are_rejected(name, tmp_path):
    write, message = INVALID_SAMPLES[name]
    assert (
        message
        in run_calibrate(
            save_order_sensitive_model(tmp_path, (1, 3, 4)), write(tmp_path), status=1
        ).stderr
    )


def test_ambiguous_stacking_is_rejected(tmp_path):
    model = save_order_sensitive_model(tmp_path, ("length", 1, 4))
    assert (
        "--stacked"
        in run_calibrate(model, write_npy(tmp_path, draw_uniform(6, 1, 4)), status=1).stderr
    )


def test_arrays_must_agree_on_the_count(tmp_path):
    model = save_order_sensitive_model(tmp_path, (1, 3, 4), ids=((1, 5), INT64))
    message = run_calibrate(
        model, write_npz(tmp_path, x=STACKED_ARRAYS, ids=np.ones((7, 5))), status=1
    ).stderr
    assert "makes 12 samples" in message and "makes 7" in message


@pytest.mark.parametrize(("element", "value"), [(INT64, 0.5), (TensorProto.INT32, 2**40)])
def test_lossy_cast_is_rejected(element, value, tmp_path):
    path = write_npy(tmp_path, np.full((1, 2), value))
    assert (
        "cannot represent"
        in run_calibrate(
            save_order_sensitive_model(tmp_path, (1, 2), element), path, status=1
        ).stderr
    )


def test_error_names_the_sample_that_fails(tmp_path):
    g = Graph()
    rows = g.op("Gather", g.matrix(4, 4), g.input("x", (1,), INT64))
    g.output(g.op("Relu", rows), (1, 4))
    model, path = (
        save_model(g.build_model(), tmp_path / "model.onnx"),
        write_npy(tmp_path, [[0], [1], [9]]),
    )
    assert "x.npy[2]" in run_calibrate(model, path, status=1).stderr


@pytest.mark.parametrize("flag", ["--seed 1", "--normalize 0..1", "--max-samples 0"])
def test_ineffective_flags_are_rejected(flag, tmp_path):
    model, path = (
        save_order_sensitive_model(tmp_path, (1, 3, 4)),
        write_npy(tmp_path, STACKED_ARRAYS),
    )
    assert flag.split()[0] in run_calibrate(model, path, *flag.split(), status=2).stderr


# Random samples


def test_random_samples_depend_on_the_seed_and_mark_the_model(tmp_path):
    model = save_order_sensitive_model(tmp_path, ("batch", 3, 4), ids=((1, 5), INT64))
    first = calibrate_to_bytes(model, "random")
    assert (
        first
        == calibrate_to_bytes(model, "random")
        != calibrate_to_bytes(model, "random", "--seed", 1)
    )
    result = onnx.load(quantize_model(model, "--calib", "random"))
    assert any("unfit to deploy" in entry.value for entry in result.metadata_props)


def test_random_samples_need_a_shape(tmp_path):
    model = save_order_sensitive_model(tmp_path, ("batch", "length"))
    assert "--shape x=" in run_calibrate(model, "random", status=2).stderr
