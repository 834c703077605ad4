"""Runs the qcc executable, and reads and writes its files."""

import os
import re
import struct
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from support.graph_builder import Sample

ROOT = Path(__file__).resolve().parents[2]
QCC = Path(os.environ.get("QCC", ROOT / "build/qcc")).resolve()
RULES = ROOT / "rules"


def run_qcc(
    *arguments: object,
    status: int | None = 0,
    cwd: Path | None = None,
    env: dict[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Asserts that the exit status is `status`, unless that is None. `env` adds variables."""
    command = [str(QCC), *map(str, arguments)]
    # Sanitizers exit with status 1 by default, which is also qcc's status for invalid input.
    sanitizers = dict.fromkeys(("ASAN_OPTIONS", "UBSAN_OPTIONS"), "exitcode=99")
    env = {**sanitizers, **os.environ, **(env or {})}
    env.pop("HARNESS_ACTIVE", None)  # prove sets it for this test, not for qcc
    process = subprocess.run(
        command, capture_output=True, errors="replace", timeout=300, cwd=cwd, env=env, check=False
    )
    assert status in (None, process.returncode), (
        f"{' '.join(command)}: exit {process.returncode}\n{process.stderr}"
    )
    return process


def calibrate_abs_max(model: Path, *flags: object) -> dict[str, float]:
    """Returns each tensor's calibrated maximum magnitude, read from the TensorRT table."""
    table = model.with_name("table.cache")
    ranges = table.with_suffix(".ranges")
    run_qcc("calibrate", "-r", RULES, model, "-o", ranges, "--tensorrt-table", table, *flags)
    heading, *lines = table.read_text().splitlines()
    assert heading.startswith("TRT-") and heading.endswith("-EntropyCalibration2")
    entries = (line.rsplit(": ", 1) for line in lines)
    return {name: 127 * struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in entries}


def measure_peak_megabytes(*arguments: object) -> int:
    """Uses `time`, because a direct child process inherits this process's peak RSS."""
    command = ["time", "--format=%M", str(QCC), *map(str, arguments)]
    env = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    process = subprocess.run(command, capture_output=True, timeout=300, env=env, check=True)
    return int(process.stderr.split()[-1]) >> 10


def is_sanitized() -> bool:
    return re.search(rb"__[at]san_init", QCC.read_bytes()) is not None


def save_model(model: onnx.ModelProto, path: Path) -> Path:
    onnx.save(model, path)
    return path


def quantize_model(model: Path, *flags: object, name: str = "quantized") -> Path:
    """Applies the standard rules, and checks the result, which is written beside the model."""
    output = model.with_name(f"{name}.onnx")
    run_qcc("-r", RULES, model, "-o", output, *flags)
    onnx.checker.check_model(output, full_check=True)
    return output


def read_files(directory: Path) -> dict[str, bytes]:
    """Returns the contents of every file under `directory`, including hidden files."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def save_samples(samples: Sequence[Sample], directory: Path) -> Path:
    directory.mkdir(parents=True)
    for index, sample in enumerate(samples):
        np.savez(directory / f"{index:04}.npz", allow_pickle=False, **sample)
    return directory


def load_samples(directory: Path) -> Iterator[Sample]:
    return (dict(np.load(path)) for path in sorted(directory.glob("*.npz")))


def wait_until(condition: Callable[[], object], timeout: float = 60) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
