"""Calibration runs samples concurrently, which must not affect its results."""

import numpy as np
import pytest

from support.command import RULES, measure_peak_megabytes, quantize_model, run_qcc, save_samples
from support.text_models import Case, draw_uniform, f32


def calibrate_to_bytes(model, calib, threads):
    output = model.with_name(f"{threads}.ranges")
    run_qcc("calibrate", "-r", RULES, model, "--calib", calib, "-o", output, "-j", threads)
    return output.read_bytes()


def test_out_of_order_completion_does_not_change_statistics(tmp_path):
    samples = [
        {"x": draw_uniform(1 + i * 37 % 200, 256, seed=i) * f32(1 + i % 7)} for i in range(70)
    ]
    case = Case("h = MatMul(x, W); y = Relu(h)", samples, W=draw_uniform(256, 256))
    model, calib = case.write(tmp_path)
    assert len({calibrate_to_bytes(model, calib, threads) for threads in (1, 2, 3, 7)}) == 1


@pytest.mark.parametrize("threads", [2, 3, 5])
def test_merged_subsets_give_the_same_bytes(threads, tmp_path):
    """ONNX Runtime's rounding in this Conv depends on the thread count."""
    samples = [{"x": draw_uniform(1, 32, 20 + i, 24, seed=i)} for i in range(12)]
    case = Case("h = Conv(x, W); y = Conv(h, W)", samples, W=draw_uniform(32, 32, 3, 3))
    model, calib = case.write(tmp_path)
    flags = ["--plain", "-j", threads]
    ranges_flags = []
    for index, part in enumerate((samples[:1], samples[1:4], samples[4:])):
        directory = save_samples(part, tmp_path / str(index))
        ranges_flags += ["--ranges", directory.with_suffix(".ranges")]
        run_qcc(
            "calibrate", "-r", RULES, model, "--calib", directory, "-o", ranges_flags[-1], *flags
        )
    expected = quantize_model(model, "--calib", calib, *flags).read_bytes()
    assert quantize_model(model, *ranges_flags, *flags).read_bytes() == expected


def test_seeded_random_operator_runs_samples_in_order(tmp_path):
    samples = [{"x": draw_uniform(1 + i * 37 % 200, 256, seed=i)} for i in range(70)]
    body = "h = MatMul(x, W); n = RandomNormalLike<seed=1.0>(h); s = Mul(h, n); y = MatMul(s, W)"
    model, calib = Case(body, samples, W=draw_uniform(256, 256)).write(tmp_path)
    assert calibrate_to_bytes(model, calib, 2) == calibrate_to_bytes(model, calib, 1)


def test_prefetching_of_large_samples_is_bounded(tmp_path):
    megabytes = 16
    sample = {"x": np.ones((megabytes << 10, 256), np.float32)}
    model, calib = Case("m = ReduceMax(x); y = Relu(m)", [sample]).write(tmp_path)
    for copy in range(20):
        (calib / f"copy{copy}.npz").hardlink_to(calib / "0000.npz")

    def measure_peak(threads):
        return measure_peak_megabytes("calibrate", model, "--calib", calib, "-j", threads)

    assert measure_peak("4") < measure_peak("1") + 4 * megabytes


def test_error_names_the_first_failing_sample(tmp_path):
    samples = [{"x": draw_uniform(4, 8, seed=i), "i": np.array([0])} for i in range(12)]
    model, calib = Case("y = Gather(x, i)", samples).write(tmp_path)
    files = sorted(calib.iterdir(), key=lambda file: int(file.stem))
    for invalid_index in (6, 7, 10):
        np.savez(files[invalid_index], x=samples[invalid_index]["x"], i=np.array([99]))
    process = run_qcc(
        "-r", RULES, model, "--calib", calib, "--plain", "--dry-run", "-j", 2, status=1
    )
    assert f"{files[6]}: " in process.stderr
