"""The range that each --method selects."""

import numpy as np
import pytest

from support.inspection import get_quantized_range
from support.text_models import Case, create_samples, draw_uniform, f32

W = draw_uniform(8, 8, low=-0.5)


def calibrate_range(tmp_path, values, *flags):
    case = Case("y = MatMul(x, W)", [{"x": f32(x)} for x in values], W=W)
    return get_quantized_range(
        case.quantize(tmp_path, "qdq", "--plain", *flags).get_dequantize_inputs("MatMul", 0)
    )


def draw_laplace_with_outlier():
    """Returns arrays of different shapes."""
    rng = np.random.default_rng(0)
    values = [rng.laplace(size=(rows, 8)) for rows in (3000, 5000, 4000, 8000)]
    values[0][0, 0] = 100
    return values


def test_minmax_covers_every_sample(tmp_path):
    values = draw_laplace_with_outlier()
    expected = min(x.min() for x in values), 100
    assert calibrate_range(tmp_path, values) == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("weight", [0.01, 0.9])
def test_moving_average(weight, tmp_path):
    peaks = [100, 1, 5, 2]
    expected = peaks[0]
    for peak in peaks[1:]:
        expected += weight * (peak - expected)
    flags = ("--method", "moving-average", "-D", f"averaging={weight}")
    values = [np.linspace(0, peak, 8)[None] for peak in peaks]
    assert calibrate_range(tmp_path, values, *flags) == pytest.approx((0, expected))


@pytest.mark.parametrize("percentile", [99, 99.9])
def test_percentile(percentile, tmp_path):
    values = draw_laplace_with_outlier()
    bound = np.percentile(np.abs(np.concatenate(values)), percentile)
    flags = ("--method", "percentile", "-D", f"percentile={percentile}")
    assert calibrate_range(tmp_path, values, *flags) == pytest.approx((-bound, bound), rel=0.02)


def test_entropy_ignores_an_outlier(tmp_path):
    low, high = calibrate_range(tmp_path, draw_laplace_with_outlier(), "--method", "entropy")
    assert -20 < low < -5 and 5 < high < 20


def test_mse_method_is_near_the_minimum_error(tmp_path):
    values = draw_laplace_with_outlier()
    x = np.concatenate(values, axis=None)

    def compute_mse(low, high):
        step = (high - low) / 255
        return np.mean((np.rint(np.clip(x, low, high) / step) * step - x) ** 2)

    min_error = min(compute_mse(low, high) for low in (-12, -9, -6) for high in range(10, 101, 10))
    actual_error = compute_mse(*calibrate_range(tmp_path, values, "--method", "mse"))
    assert actual_error < 1.02 * min_error and actual_error < compute_mse(x.min(), x.max())


@pytest.mark.parametrize("method", ["minmax", "moving-average", "percentile", "entropy", "mse"])
def test_non_finite_values_are_ignored_and_reported(method, tmp_path):
    finite_samples, non_finite_samples = create_samples(64, 8), create_samples(64, 8)
    (
        non_finite_samples[0]["x"][0, 0],
        non_finite_samples[1]["x"][2, 3],
        non_finite_samples[2]["x"][5, 1],
    ) = np.nan, np.inf, -np.inf
    case = Case("y = MatMul(x, W)", non_finite_samples, W=draw_uniform(8, 8))
    result = case.quantize(tmp_path, "qdq", "--plain", "--method", method)
    assert "matmul" in result.rules
    assert result.measure_sqnr(finite_samples) >= 25
    assert "NaN" in result.messages
