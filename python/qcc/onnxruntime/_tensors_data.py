"""Calibrated ranges by tensor name, and the files that hold them."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from qcc._flags import File


class CalibrationMethod(Enum):
    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


@dataclass(kw_only=True)
class TensorData:
    lowest: Any  # a NumPy scalar or array
    highest: Any

    @property
    def range_value(self) -> tuple[Any, Any]:
        return self.lowest, self.highest


@dataclass(frozen=True)
class Statistics:
    """What `quantize_static` needs to use saved `TensorsData` as its calibration cache."""

    ranges_file_base64: str
    options: Mapping[str, Any]  # those that compute `ranges` from the ranges file
    ranges: Mapping[str, list[float]]

    def write_ranges_file(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.ranges_file_base64))


def convert_to_tensor_data(value: TensorData | tuple[Any, ...]) -> TensorData:
    return TensorData(lowest=value[0], highest=value[1]) if isinstance(value, tuple) else value


def get_bounds(value: TensorData | tuple[Any, ...]) -> list[float]:
    import numpy as np

    lowest, highest = convert_to_tensor_data(value).range_value
    return [float(np.min(lowest)), float(np.max(highest))]


class TensorsData(dict[str, TensorData]):
    def __init__(
        self,
        calibration_method: CalibrationMethod,
        data: Mapping[str, TensorData | tuple[Any, ...]],
        statistics: Statistics | None = None,
    ) -> None:
        super().__init__({name: convert_to_tensor_data(value) for name, value in data.items()})
        self.calibration_method = calibration_method
        self.statistics = statistics

    @property
    def data(self) -> dict[str, TensorData]:
        return self


def encode_array(value: object) -> dict[str, Any]:
    import numpy as np

    array = np.asarray(value, np.float32)
    return {"CLS": "numpy.array", "dtype": "float32", "data": array.tolist()}


def decode_array(value: Any) -> Any:
    import numpy as np

    return np.array(value["data"] if isinstance(value, dict) else value, np.float32)


def encode_tensors_data(tensors: TensorsData) -> dict[str, Any]:
    """Uses ONNX Runtime's JSON schema."""
    entries = {}
    for name, value in tensors.items():
        lowest, highest = map(encode_array, convert_to_tensor_data(value).range_value)
        entries[name] = {"CLS": "TensorData", "lowest": lowest, "highest": highest}
    method = {"CLS": "CalibrationMethod", "value": str(tensors.calibration_method)}
    return {"CLS": "TensorsData", "calibration_method": method, "data": entries}


def save_tensors_data(tensors_data: TensorsData, path: File, *, smooth_quant: bool = False) -> None:
    contents = encode_tensors_data(tensors_data) | {"smooth_quant": smooth_quant}
    if statistics := getattr(tensors_data, "statistics", None):
        contents["qcc_statistics"] = asdict(statistics)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(contents), encoding="utf-8")


def load_tensors_data(path: File) -> TensorsData:
    contents = json.loads(Path(path).read_bytes())
    statistics = contents.get("qcc_statistics")
    return TensorsData(
        CalibrationMethod[contents["calibration_method"]["value"].rpartition(".")[2]],
        {
            name: (decode_array(entry["lowest"]), decode_array(entry["highest"]))
            for name, entry in contents["data"].items()
        },
        Statistics(**statistics) if statistics else None,
    )


def encode_flatbuffer(table: Mapping[str, str]) -> bytes:
    """The root has one field: a vector of tables, each with a key and a value."""
    import flatbuffers

    builder = flatbuffers.Builder()

    def add_table(*field_offsets: int) -> int:
        builder.StartObject(len(field_offsets))
        for slot, offset in enumerate(field_offsets):
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return int(builder.EndObject())

    entries = [add_table(*map(builder.CreateString, entry)) for entry in table.items()]
    builder.StartVector(elemSize=4, numElems=len(entries), alignment=4)
    for entry in reversed(entries):
        builder.PrependUOffsetTRelative(entry)
    builder.Finish(add_table(builder.EndVector()))
    return bytes(builder.Output())


def write_calibration_table(
    calibration_cache: Mapping[str, TensorData | tuple[Any, ...]], dir: File = "."
) -> None:
    """Writes the tables of the TensorRT provider, with the largest magnitude of each tensor."""
    method = getattr(calibration_cache, "calibration_method", CalibrationMethod.MinMax)
    tensors = TensorsData(method, dict(calibration_cache.items()))
    table = {name: str(max(map(abs, get_bounds(tensors[name])))) for name in sorted(tensors)}
    files = {
        "calibration.json": json.dumps(encode_tensors_data(tensors)).encode(),
        "calibration.flatbuffers": encode_flatbuffer(table),
        "calibration.cache": "".join(f"{name} {value}\n" for name, value in table.items()).encode(),
    }
    for name, contents in files.items():
        Path(dir, name).write_bytes(contents)
