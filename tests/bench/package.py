"""Times the Python package against the command, and prints a Markdown table."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

import qcc
from bench.workloads import prepare_workload
from qcc._flags import format_flags
from support.command import QCC, load_samples

ROUNDS = 5
# The workload, the options, and whether it takes samples.
ROWS: dict[str, tuple[str, dict[str, Any], bool]] = {
    "encoder-dynamic": ("encoder", {}, False),
    "resnet50-qdq-plain": ("resnet50", {"plain": True, "target": "cpu-vnni"}, True),
}


def measure_median_times(variants: list[Callable[[], object]], output: Path) -> list[float]:
    """Alternates the variants, so that system load affects all equally."""
    times: list[list[float]] = [[] for _ in variants]
    for _ in range(ROUNDS):
        for variant, seconds in zip(variants, times, strict=True):
            output.unlink(missing_ok=True)
            start = time.perf_counter()
            variant()
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in times]


def measure_workload(
    directory: Path, options: dict[str, Any], has_samples: bool, output: Path
) -> list[float]:
    model, calib = directory / "model.onnx", directory / "calib" if has_samples else None
    proto, samples = onnx.load(model), list(load_samples(calib)) if calib else None
    command = [
        str(QCC),
        "-q",
        str(model),
        *format_flags({**options, "calib": calib, "output": output}),
    ]
    variants: list[Callable[[], object]] = [
        lambda: subprocess.run(command, check=True),
        lambda: qcc.quantize(model, output, calib=calib, **options),
        lambda: qcc.quantize(model, output, calib=samples, **options),
        lambda: qcc.quantize(proto, output, calib=samples, **options),
    ]
    return measure_median_times(variants, output)


def main() -> None:
    os.environ["QCC_PROGRAM"] = str(QCC)
    print("| Row | Command | Python, on paths | Samples in memory | And a ModelProto |")
    print("|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as scratch:
        for row, (name, options, has_samples) in ROWS.items():
            times = measure_workload(
                prepare_workload(name), options, has_samples, Path(scratch, "out.onnx")
            )
            cells = [f"{seconds:.3g} s ({seconds / times[0] - 1:+.0%})" for seconds in times[1:]]
            print("|", " | ".join([row, f"{times[0]:.3g} s", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
