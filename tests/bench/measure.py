"""Measures a quantizer's time and memory, and the accuracy, size and speed of its result."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from support.command import QCC, RULES
from support.graph_builder import Sample
from support.inference import Outputs, compute_min_sqnr, create_session, run_model

COMMANDS = {
    "qcc": [str(QCC), "-r", str(RULES)],
    "reference": [sys.executable, str(Path(__file__).with_name("reference.py"))],
    "nncf": [sys.executable, str(Path(__file__).with_name("peer_nncf.py"))],
}
# Another qcc executable to compare with, such as the last release. It uses its own rules.
if baseline_executable := os.environ.get("QCC_BASELINE"):
    COMMANDS["qcc-baseline"] = [baseline_executable]
QCC_TOOLS = [tool for tool in COMMANDS if tool.startswith("qcc")]
TIMED_SAMPLE_COUNT, TIMED_ROUND_COUNT = 3, 3
MAX_RUNS, TIME_BUDGET_SECONDS = 5, 20
TIMED_OUT = 124  # the exit status of `timeout`


class QuantizerError(Exception):
    """A quantizer produced no usable model. The message fits in a table cell."""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


@dataclass
class Quality:
    sqnr: float  # dB, of the worst output
    agreement: float | None  # the fraction of equal argmaxes along the first output's last axis
    size: float  # relative to the float model
    speed: float  # the float model's latency divided by this model's


def list_model_files(model: Path) -> list[Path]:
    return [path for path in (model, Path(f"{model}.data")) if path.exists()]


def get_model_size(model: Path) -> int:
    return sum(file.stat().st_size for file in list_model_files(model))


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_command(command: Sequence[str], output: Path, timeout: float) -> Cost:
    """Measures `command`, which writes the model `output`."""
    for file in list_model_files(output):
        file.unlink()
    # A direct child process inherits this process's peak RSS, but a child of `time` does not.
    wrapper = ["/usr/bin/time", "--format=\n%M", "timeout", "--foreground", str(timeout)]
    start, cpu_start = time.perf_counter(), get_children_cpu_seconds()
    process = subprocess.run([*wrapper, *command], capture_output=True, text=True, check=False)
    seconds, cpu_seconds = time.perf_counter() - start, get_children_cpu_seconds() - cpu_start

    *messages, peak_kib = process.stderr.splitlines()
    if process.returncode == TIMED_OUT:
        raise QuantizerError(f"over {timeout:g} s")
    if process.returncode != 0:
        print(f"bench: {' '.join(command)}", *messages[-4:], sep="\n    ", file=sys.stderr)
        raise QuantizerError("fails")
    return Cost(seconds, cpu_seconds, int(peak_kib) * 1024)


def run_quantizer(
    tool: str, model: Path, output: Path, flags: Sequence[str], timeout: float
) -> Cost:
    return run_command([*COMMANDS[tool], str(model), "-o", str(output), *flags], output, timeout)


def read_into_cache(file: Path) -> None:
    """Warms the page cache, so that disk reads do not slow only the first quantizer."""
    with file.open("rb") as stream:
        while stream.read(1 << 24):
            pass


def measure_cost(
    tool: str, model: Path, output: Path, flags: Sequence[str], timeout: float
) -> Cost:
    """Returns the median time and the maximum peak memory of up to MAX_RUNS runs."""
    for file in model.parent.glob(f"{model.name}*"):
        read_into_cache(file)
    runs: list[Cost] = []
    while len(runs) < MAX_RUNS and sum(item.seconds for item in runs) < TIME_BUDGET_SECONDS:
        runs.append(run_quantizer(tool, model, output, flags, timeout))
    return Cost(
        statistics.median(item.seconds for item in runs),
        statistics.median(item.cpu_seconds for item in runs),
        max(item.peak_bytes for item in runs),
    )


def measure_speedup(baseline: Path, model: Path, samples: Sequence[Sample]) -> float:
    """Uses one thread, and alternates the models so that system load affects both equally."""
    sessions = create_session(baseline), create_session(model)
    ratios = []
    for sample in samples:
        times = []
        for session in sessions:
            start = time.perf_counter()
            session.run(None, sample)
            times.append(time.perf_counter() - start)
        ratios.append(times[0] / times[1])
    return statistics.median(ratios)


def measure_speedups(
    baseline: onnxruntime.InferenceSession,
    sessions: Sequence[onnxruntime.InferenceSession],
    samples: Sequence[Sample],
) -> list[float]:
    """Alternates single-threaded sessions, and takes the minimum CPU time for each sample."""
    timed_samples = samples[:: -(-len(samples) // TIMED_SAMPLE_COUNT)]
    seconds = np.empty((len(timed_samples), TIMED_ROUND_COUNT, 1 + len(sessions)))
    for sample_index, round_index, session_index in np.ndindex(seconds.shape):
        session, start = (baseline, *sessions)[session_index], time.thread_time()
        session.run(None, timed_samples[sample_index])
        seconds[sample_index, round_index, session_index] = time.thread_time() - start
    baseline_total, *totals = seconds.min(axis=1).sum(axis=0)
    return [float(baseline_total / total) for total in totals]


@contextlib.contextmanager
def validate_model(model: Path, run_checker: bool = True) -> Iterator[None]:
    """Raises QuantizerError if the checker rejects `model`, or the block fails to run it."""
    try:
        if run_checker:
            onnx.checker.check_model(model, full_check=True)
        yield
    except Exception as error:  # the checker and the runtime have no common exception type
        print(f"bench: {model}: {error}", file=sys.stderr)
        raise QuantizerError("invalid model") from error


def run_session(session: onnxruntime.InferenceSession, samples: Sequence[Sample]) -> Outputs:
    return [session.run(None, sample) for sample in samples]


def measure_quality(original: Path, quantized: Path, samples: Sequence[Sample]) -> Quality:
    with validate_model(quantized):
        actual = run_model(quantized, samples)
    expected = run_model(original, samples)

    matches = [a[0].argmax(-1) == b[0].argmax(-1) for a, b in zip(expected, actual, strict=True)]
    has_classes = expected[0][0].shape[-1] > 1
    return Quality(
        sqnr=compute_min_sqnr(expected, actual),
        agreement=float(np.concatenate(matches, axis=None).mean()) if has_classes else None,
        size=get_model_size(quantized) / original.stat().st_size,
        speed=measure_speedups(create_session(original), [create_session(quantized)], samples)[0],
    )
