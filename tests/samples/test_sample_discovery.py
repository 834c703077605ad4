"""Every file and array that the user supplies is used, or is reported with a reason."""

import json
import os
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from sample_files import (
    ARRAYS,
    PIXELS,
    PLANES,
    STACKED_ARRAYS,
    assert_reads_as,
    run_calibrate,
    save_order_sensitive_model,
    truncate_file,
    wrap_as_samples,
    write_images,
    write_npy,
    write_npz,
    write_numbered_files,
    write_onnx_test_data,
)
from support.graph_builder import INT64
from support.text_models import draw_uniform, f32

RAW_PIXELS = ("--normalize", "0..255")
IDS = np.arange(60).reshape(12, 1, 5)
PAIRS = [{"x": x, "ids": ids} for x, ids in zip(ARRAYS, IDS, strict=True)]


def get_report(model, path, *flags):
    return json.loads(run_calibrate(model, path, "--json", *flags).stdout)


def save_consecutively(path, arrays):
    with path.open("wb") as file:
        for array in arrays:
            np.save(file, array)
    return path


# Directories


def test_images_at_every_depth_are_used(tmp_path):
    names = ["a.PNG", "b/c/d/e/f/g.bmp", "b/h.WebP", "i/j.png"]
    for name, pixels in zip(names, PIXELS, strict=True):
        (path := tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, lossless=True)
    (tmp_path / "images/b/loop").symlink_to(tmp_path / "images")
    model = save_order_sensitive_model(tmp_path, (1, 3, 6, 8))
    assert_reads_as(wrap_as_samples(f32(PLANES)[:, None]), model, tmp_path / "images", *RAW_PIXELS)


def test_images_and_arrays_are_used_together(tmp_path):
    directory, extra = write_images(tmp_path), draw_uniform(1, 3, 6, 8)
    write_npy(directory, extra)
    model = save_order_sensitive_model(tmp_path, (1, 3, 6, 8))
    assert_reads_as(wrap_as_samples([*f32(PLANES)[:, None], extra]), model, directory, *RAW_PIXELS)


def test_unusable_files_are_reported_once_for_each_reason(tmp_path):
    directory = write_images(tmp_path)
    for index in range(10):
        Image.fromarray(PIXELS[0]).save(directory / f"{index}.tiff")
    truncate_file(directory / "2/image.png")
    write_npy(directory, np.arange(4), "targets.npy")
    os.mkfifo(directory / "pipe.jpg")
    (directory / "dangling.jpg").symlink_to("absent")
    for name in ("labels.txt", ".DS_Store", "sound.wav"):
        (directory / name).write_text("text")

    model = save_order_sensitive_model(tmp_path, (1, 3, 6, 8))
    report = get_report(model, directory, *RAW_PIXELS)
    assert report["samples"] == 3
    expected = [
        ("0.tiff, 1.tiff", "and 2 more: unsupported image format; convert it to PNG"),
        ("dangling.jpg", "No such file"),
        ("pipe.jpg", "not a regular file"),
        ("sound.wav", "unsupported format"),
        ("2/image.png", "cannot decode"),
        ("targets.npy", "expected `x` f32[1, 3, 6, 8]"),
    ]
    for warning, (items, reason) in zip(report["warnings"], expected, strict=True):
        assert f"skipped {items}" in warning and reason in warning
    notes = run_calibrate(model, directory, *RAW_PIXELS).stderr
    assert "skipped .DS_Store: hidden" in notes and "skipped labels.txt: not a sample file" in notes


def test_preview_image_beside_arrays_is_reported(tmp_path):
    directory = write_numbered_files(tmp_path)
    Image.fromarray(PIXELS[0]).save(directory / "preview.png")
    report = get_report(save_order_sensitive_model(tmp_path, (1, 3, 4)), directory)
    (warning,) = report["warnings"]
    assert report["samples"] == len(ARRAYS) and "skipped preview.png" in warning


def test_error_names_each_cause_if_no_file_is_usable(tmp_path):
    write_npy(write_images(tmp_path), np.arange(4), "targets.npy")
    message = run_calibrate(
        save_order_sensitive_model(tmp_path, (1, 3, 6, 8)), tmp_path / "images", status=2
    ).stderr
    assert "--normalize" in message and "targets.npy" in message


def test_extra_tensor_in_test_data_is_reported(tmp_path):
    directory = write_onnx_test_data(tmp_path)
    onnx.save_tensor(numpy_helper.from_array(IDS), directory / "test_data_set_3/input_1.pb")
    (warning,) = get_report(save_order_sensitive_model(tmp_path, (1, 3, 4)), directory)["warnings"]
    assert "skipped test_data_set_3/input_1.pb" in warning


@pytest.mark.parametrize(
    "write",
    [write_numbered_files, write_onnx_test_data, lambda path: write_npy(path, STACKED_ARRAYS)],
)
def test_max_samples_is_reported_only_if_it_skips_samples(write, tmp_path):
    model, path = save_order_sensitive_model(tmp_path, (1, 3, 4)), write(tmp_path)
    assert "after the first 11" in run_calibrate(model, path, "--max-samples", 11).stderr
    assert "--max-samples" not in run_calibrate(model, path, "--max-samples", 12).stderr


# Files that were appended to


@pytest.mark.parametrize("shape", [(1, 3, 4), ("batch", 3, 4)])
def test_every_array_of_repeated_np_save_is_used(shape, tmp_path):
    path = save_consecutively(tmp_path / "x.npy", ARRAYS)
    assert_reads_as(wrap_as_samples(ARRAYS), save_order_sensitive_model(tmp_path, shape), path)


@pytest.mark.parametrize(
    ("change", "count", "reason"),
    [
        (lambda data: data + b"trailing", 12, "the last 8 bytes"),
        (lambda data: data[:-8], 11, "truncated"),
    ],
)
def test_trailing_bytes_are_reported(change, count, reason, tmp_path):
    path = save_consecutively(tmp_path / "x.npy", ARRAYS)
    path.write_bytes(change(path.read_bytes()))
    report = get_report(save_order_sensitive_model(tmp_path, (1, 3, 4)), path)
    (warning,) = report["warnings"]
    assert report["samples"] == count and reason in warning


def test_repeated_np_savez_is_reported(tmp_path):
    with (tmp_path / "x.npz").open("wb") as file:
        for array in ARRAYS[:2]:
            np.savez_compressed(file, x=array * 0)
    (warning,) = get_report(save_order_sensitive_model(tmp_path, (1, 3, 4)), tmp_path / "x.npz")[
        "warnings"
    ]
    assert "outside the last archive" in warning


def test_appended_archive_member_is_reported(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(save_consecutively(tmp_path / "x.npy", ARRAYS), "x.npy")
    (warning,) = get_report(save_order_sensitive_model(tmp_path, (1, 3, 4)), tmp_path / "x.npz")[
        "warnings"
    ]
    assert "the data after `x`" in warning


def test_every_unused_array_is_reported_once(tmp_path):
    (tmp_path / "files").mkdir()
    for index, array in enumerate(ARRAYS):
        np.savez(tmp_path / f"files/{index}.npz", label=index, x=array, weight=1.0)
    (warning,) = get_report(save_order_sensitive_model(tmp_path, (1, 3, 4)), tmp_path / "files")[
        "warnings"
    ]
    assert "skipped array `label`, array `weight`: " in warning


# One file for each input


def write_stacks(directory):
    write_npy(directory, STACKED_ARRAYS)
    write_npy(directory, IDS, "ids.npy")


def write_appended_files(directory):
    save_consecutively(directory / "x.npy", ARRAYS)
    save_consecutively(directory / "ids.npy", IDS)


def write_sample_directories(directory):
    for index, sample in enumerate(PAIRS):
        (directory / str(index)).mkdir()
        for name, array in sample.items():
            write_npy(directory / str(index), array, f"{name}.npy")


def write_input_directories(directory):
    for index, sample in enumerate(PAIRS):
        for name, array in sample.items():
            (directory / name).mkdir(exist_ok=True)
            write_npy(directory / name, array, f"{index}.npy")


@pytest.mark.parametrize(
    "write", [write_stacks, write_appended_files, write_sample_directories, write_input_directories]
)
def test_one_npy_file_for_each_input(write, tmp_path):
    (directory := tmp_path / "files").mkdir()
    write(directory)
    assert_reads_as(
        PAIRS, save_order_sensitive_model(tmp_path, (1, 3, 4), ids=((1, 5), INT64)), directory
    )


def test_files_of_inputs_with_a_dynamic_batch_are_split(tmp_path):
    (directory := tmp_path / "files").mkdir()
    write_npy(directory, STACKED_ARRAYS[:, 0])
    write_npy(directory, IDS[:, 0], "ids_0.npy")
    model = save_order_sensitive_model(
        tmp_path, ("batch", 3, 4), **{"ids:0": (("batch", 5), INT64)}
    )
    assert get_report(model, f"{directory}/")["samples"] == len(STACKED_ARRAYS)


def test_files_of_inputs_must_hold_equally_many_arrays(tmp_path):
    (directory := tmp_path / "files").mkdir()
    save_consecutively(directory / "x.npy", ARRAYS)
    save_consecutively(directory / "ids.npy", IDS[:5])
    model = save_order_sensitive_model(tmp_path, (1, 3, 4), ids=((1, 5), INT64))
    assert "holds 5 arrays, but" in run_calibrate(model, directory, status=1).stderr


# Batches of a fixed size


@pytest.mark.parametrize(
    ("row_count", "last_rows", "order"),
    [(30, [28, 29, 28, 29], "C"), (7, [4, 5, 6, 4], "F"), (1, [0, 0, 0, 0], "C")],
)
def test_last_batch_repeats_its_rows(row_count, last_rows, order, tmp_path):
    rows, ids = draw_uniform(row_count, 3), np.arange(row_count)
    path = write_npz(tmp_path, x=np.asarray(rows, order=order), ids=ids, write=np.savez_compressed)
    batches = [*ids[: last_rows[0]].reshape(-1, 4), last_rows]
    expected = [{"x": rows[batch], "ids": ids[batch]} for batch in batches]
    model = save_order_sensitive_model(tmp_path, (4, 3), ids=((4,), INT64))
    assert_reads_as(expected, model, path)
    assert "does not fill its last batch" in run_calibrate(model, path).stderr


def test_last_batch_repeats_its_images(tmp_path):
    expected = wrap_as_samples([f32(PLANES[:3]), f32(PLANES[[3, 3, 3]])])
    assert_reads_as(
        expected,
        save_order_sensitive_model(tmp_path, (3, 3, 6, 8)),
        write_images(tmp_path),
        *RAW_PIXELS,
    )


def test_short_vector_is_not_padded_without_stacked(tmp_path):
    model, path = (
        save_order_sensitive_model(tmp_path, (128,)),
        write_npy(tmp_path, draw_uniform(100)),
    )
    assert "--stacked yes" in run_calibrate(model, path, status=1).stderr
    assert get_report(model, path, "--stacked", "yes")["samples"] == 1


def test_padded_arrays_must_have_the_same_rows(tmp_path):
    model = save_order_sensitive_model(tmp_path, (4, 3), ids=((4,), INT64))
    path = write_npz(tmp_path, x=draw_uniform(30, 3), ids=np.arange(31))
    assert "same number of rows" in run_calibrate(model, path, status=1).stderr
