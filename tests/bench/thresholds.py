"""Whether the accuracy threshold holds on new data, for several calibration sets."""

from dataclasses import dataclass
from pathlib import Path

from bench import measure
from bench.workloads import SAMPLE_COUNT, TRAINED, get_cached_directory, prepare_workload
from support.command import load_samples, save_samples
from support.graph_builder import draw_samples
from support.inference import compute_min_sqnr, run_model

ROWS = {f"{name}-thresholds": name for name in ("ocr", "detector", "mobilenet")}
THRESHOLDS = 20, 26  # dB
CALIBRATION_SEEDS = range(100, 105)


@dataclass
class Outcome:
    sqnr: float  # pooled, on the workload's evaluation samples
    size: float  # as a fraction of the float model's


def get_calibration_set(name: str, seed: int) -> Path:
    def populate_directory(directory: Path) -> None:
        _, feed = TRAINED[name]()
        save_samples(draw_samples(feed, SAMPLE_COUNT, seed), directory / "calib")

    return (
        get_cached_directory(prepare_workload(name) / f"seed{seed}", populate_directory) / "calib"
    )


def measure_outcomes(name: str, threshold: int, output: Path, timeout: float) -> list[Outcome]:
    model = prepare_workload(name) / "model.onnx"
    samples = list(load_samples(prepare_workload(name) / "eval"))
    expected = run_model(model, samples)
    outcomes = []
    for seed in CALIBRATION_SEEDS:
        flags = ["--calib", str(get_calibration_set(name, seed)), "--min-sqnr", str(threshold)]
        measure.run_quantizer("qcc", model, output, flags, timeout)
        size = output.stat().st_size / model.stat().st_size
        outcomes.append(Outcome(compute_min_sqnr(expected, run_model(output, samples)), size))
    return outcomes
