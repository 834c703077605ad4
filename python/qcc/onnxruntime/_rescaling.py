"""Estimates the per-channel factors by which qcc has equalized, smoothed or folded a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# The factor by which the squared error must shrink. Fitting mere rounding noise gains far less.
MIN_ERROR_REDUCTION = 4
MIN_ELEMENTS_PER_FACTOR = 4
FIT_ROUNDS = 8


def compute_squared_error(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    pairs = zip(expected, actual, strict=True)
    return sum(float(np.square(x - y, dtype=np.float64).sum()) for x, y in pairs)


def sum_channel_products(left: Sequence[Array], right: Sequence[Array], axis: int) -> Any:
    return sum(
        np.multiply(x, y, dtype=np.float64).sum(
            tuple(np.delete(range(x.ndim), axis)), keepdims=True
        )
        for x, y in zip(left, right, strict=True)
    )


def fit_axis(original: Sequence[Array], actual: Sequence[Array], axis: int) -> list[Array]:
    """Scales each channel of `original` to its least-squares fit of `actual`."""
    energy = sum_channel_products(original, original, axis)
    products = sum_channel_products(original, actual, axis)
    factors = np.divide(products, energy, out=np.ones_like(energy), where=energy > 0)
    return [(array * factors).astype(array.dtype) for array in original]


def can_fit_axis(arrays: Sequence[Array], axis: int) -> bool:
    layouts = {(array.ndim, array.shape[axis]) if array.ndim > 1 else None for array in arrays}
    if len(layouts) != 1 or (layout := layouts.pop()) is None:
        return False
    return bool(sum(array.size for array in arrays) >= MIN_ELEMENTS_PER_FACTOR * layout[1])


def apply_rescaling(
    original: Sequence[Array], actual: Sequence[Array], candidates: Sequence[Sequence[int]]
) -> Sequence[Array]:
    """Returns `original`, rescaled along the axes in `candidates` that best explain `actual`."""
    best, min_error = original, compute_squared_error(original, actual)
    for axes in candidates:
        if not all(can_fit_axis(original, axis) for axis in axes):
            continue
        fitted = original
        for axis in list(axes) * (FIT_ROUNDS if len(axes) > 1 else 1):
            fitted = fit_axis(fitted, actual, axis)
        if (error := compute_squared_error(fitted, actual)) * MIN_ERROR_REDUCTION < min_error:
            best, min_error = fitted, error
    return best
