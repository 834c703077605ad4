"""Writes sample files, and checks how qcc reads them by comparing calibration statistics."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from support.command import RULES, calibrate_abs_max, run_qcc, save_model, save_samples
from support.graph_builder import FLOAT, Graph
from support.text_models import draw_uniform, f32


def save_order_sensitive_model(directory, shape, element=FLOAT, **other_inputs):
    """The model's statistics depend on the element order of `x`, and on `other_inputs`."""
    g = Graph()
    x = g.op("Cast", g.input("x", shape, element), to=FLOAT)
    sums = g.op("CumSum", g.op("Reshape", x, g.ints([-1])), g.ints(0))
    g.output(g.op("Relu", sums), ["size"])
    for name, (other_shape, other_element) in other_inputs.items():
        cast = g.op("Cast", g.input(name, other_shape, other_element), to=FLOAT)
        g.output(g.op("Relu", cast), other_shape)
    return save_model(g.build_model(), directory / "model.onnx")


def run_calibrate(model, path, *flags, status=0):
    output = model.with_suffix(".ranges")
    arguments = ("-r", RULES, model, "-o", output, "--plain", "--calib", path, *flags)
    return run_qcc("calibrate", *arguments, status=status)


def calibrate_to_bytes(model, path, *flags):
    run_calibrate(model, path, *flags)
    return model.with_suffix(".ranges").read_bytes()


def assert_reads_as(samples, model, path, *flags):
    reference_directory = save_samples(samples, model.with_name("expected"))
    assert calibrate_to_bytes(model, path, *flags) == calibrate_to_bytes(model, reference_directory)


def wrap_as_samples(arrays):
    return [{"x": array} for array in arrays]


ARRAYS = [draw_uniform(1, 3, 4, seed=i) * f32(i + 1) for i in range(12)]
STACKED_ARRAYS = np.stack(ARRAYS)


def write_npy(directory, array, name="x.npy"):
    np.save(directory / name, array)
    return directory / name


def write_npz(directory, *unnamed, write=np.savez, **arrays):
    write(directory / "x.npz", *unnamed, **arrays)
    return directory / "x.npz"


def write_numbered_files(directory):
    """Lexicographic order would put 10.npy before 2.npy."""
    (directory / "files").mkdir()
    for index, array in enumerate(ARRAYS):
        write_npy(directory / "files", array, f"{index}.npy")
    (directory / "files/notes.txt").write_text("not a sample")
    return directory / "files"


def write_onnx_test_data(directory):
    for index, array in enumerate(ARRAYS):
        (data_set := directory / f"data/test_data_set_{index}").mkdir(parents=True)
        onnx.save_tensor(numpy_helper.from_array(array), data_set / "input_0.pb")
    return directory / "data"


def write_file(directory, name, contents):
    (directory / name).write_bytes(contents)
    return directory / name


def truncate_file(path):
    return write_file(path.parent, path.name, path.read_bytes()[:-40])


PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
PLANES = PIXELS.transpose(0, 3, 1, 2)


def write_images(directory, images=PIXELS, suffix="png"):
    """Writes each image to its own subdirectory, as in a classification data set."""
    for index, image in enumerate(images):
        (directory / f"images/{index}").mkdir(parents=True)
        Image.fromarray(image).save(directory / f"images/{index}/image.{suffix}", quality=100)
    return directory / "images"


def add_checksum(graph, value):
    """Adds the output `y`, which weights each element of `value` by its position, from 1 on."""
    flat = graph.op("Reshape", value, graph.ints([-1]))
    sums = graph.op("CumSum", flat, graph.ints(0), reverse=1)
    graph.output(graph.op("Relu", graph.op("ReduceSum", sums), out="y"), (1,))


def compute_checksum(*arrays):
    flat = np.concatenate([np.ravel(array) for array in arrays])
    return pytest.approx(float(flat @ np.arange(1, flat.size + 1)), rel=1e-5)


def get_checksum(model, path, *flags):
    return calibrate_abs_max(model, "--calib", path, *flags)["y"]


ITEMS = [np.abs(draw_uniform(rows, 2, seed=rows)) for rows in (1, 3, 2)]
