"""Translates `calibration_cache_path` to the option `ranges`."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qcc import _commands
from qcc._errors import UsageError
from qcc._flags import CalibrateOptions
from qcc._spool import Model
from qcc.onnxruntime._overrides import format_pin
from qcc.onnxruntime._rule_text import add_rules, merge_options
from qcc.onnxruntime._tensors_data import get_bounds, load_tensors_data


def is_json_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"{"


@contextmanager
def use_tensors_data(path: Path, options: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Uses a file from `save_tensors_data`. A range that the script has changed becomes a pin."""
    tensors = load_tensors_data(path)
    if (statistics := tensors.statistics) is None:
        raise UsageError(
            f"qcc does not support the calibration cache {path}, which lacks qcc's statistics; "
            "delete it and calibrate again"
        )
    pins = [
        format_pin(name, [{"rmin": bounds[0], "rmax": bounds[1]}])
        for name, value in tensors.items()
        if (bounds := get_bounds(value)) != statistics.ranges.get(name)
    ]
    with tempfile.TemporaryDirectory(prefix="qcc-") as directory:
        statistics.write_ranges_file(ranges := Path(directory, "ranges"))
        merged = merge_options(options, statistics.options, {"ranges": ranges})
        with add_rules(merged, pins) as result:
            yield result


@contextmanager
def use_calibration_cache(
    model: Model, path: Path, options: Mapping[str, Any]
) -> Iterator[Mapping[str, Any]]:
    """Yields `options` with `ranges` in place of `calib`. A missing cache is created first."""
    if not path.exists():
        accepted = {*CalibrateOptions.__annotations__, "calib"}
        _commands.calibrate(model, path, **{k: v for k, v in options.items() if k in accepted})
    options = {**options, "calib": None}
    if is_json_file(path):
        with use_tensors_data(path, options) as result:
            yield result
    else:
        yield {**options, "ranges": path}
