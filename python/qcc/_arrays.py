"""Converts values to NumPy arrays, and writes them as .npz files.

numpy is imported lazily, because that takes longer than quantizing most models.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def convert_torch_tensors(value: Any) -> Any:
    """Replaces the PyTorch tensors in `value`, which may be a nested list, with NumPy arrays."""
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return [convert_torch_tensors(item) for item in value]
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu().to_dense()
    try:
        return tensor.numpy()
    except TypeError:  # NumPy has no bf16 or f8, and f32 represents both exactly
        return tensor.float().numpy()


def convert_to_array(value: object) -> NDArray[Any]:
    """Gives strings a fixed width, since NumPy would pickle its other string arrays."""
    import numpy as np

    array = np.asarray(convert_torch_tensors(value))
    if array.dtype.kind not in "OT":
        return array
    items = array.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise ValueError("an object array has elements that are not strings")
    encoded = [item.encode() if isinstance(item, str) else item for item in items]
    return np.array(encoded, np.bytes_).reshape(array.shape)


def get_shape(value: object) -> tuple[int, ...] | None:
    """Returns None if `value` is not an array of numbers or strings."""
    try:
        return tuple(value.shape if hasattr(value, "shape") else convert_to_array(value).shape)
    except ValueError:
        return None


def split_value(name: str, value: object) -> Iterator[tuple[str, object]]:
    """Yields the arrays that represent the input `name` in an .npz file, with their names."""
    if isinstance(value, Mapping):
        yield f"{name}/keys", list(value.keys())
        yield f"{name}/values", list(value.values())
    elif (
        isinstance(value, list | tuple)
        and all(map(is_array, value))
        and len(set(map(get_shape, value))) > 1
    ):
        yield from ((f"{name}/{index}", item) for index, item in enumerate(value))
    elif value is not None:
        yield name, value


def write_npz(arrays: Mapping[str, NDArray[Any]], path: Path) -> None:
    """np.savez takes the names as keywords, so it cannot write an input named `file`."""
    import zipfile

    import numpy as np

    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
