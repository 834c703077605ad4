"""Checks the summary's `needs` row against real releases of ONNX Runtime.

    PYTHONPATH=tools python tests/targets/check_onnxruntime_versions.py DIRECTORY [--operators]

Each result of qcc must load and run in the release that qcc states and in all later ones, and must
fail in the release before it. The wheels are installed in DIRECTORY. `--operators` checks ONNX's
single-operator test models instead, by loading them in two releases. This is too slow for CI.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnxruntime_wheels import RELEASES, find_load_errors

from support.command import RULES, run_qcc, save_model, save_samples
from support.graph_builder import Sample
from support.version_cases import CASES, MODELS, STATIC

# Only this release fuses a MatMul between f16 Q/DQ pairs into an invalid node.
KNOWN_REGRESSIONS = {("1.29", f"cnn_f16 {STATIC} --target tensorrt")}


@dataclass
class Result:
    title: str
    release: str
    model: bytes
    sample: Sample | None


def quantize_case(title: str, model: Path, sample: Sample | None, *flags: object) -> Result:
    output = model.with_name("result.onnx")
    report = json.loads(run_qcc("-r", RULES, model, "-o", output, "--json", *flags).stdout)
    return Result(title, report["min_onnxruntime"], output.read_bytes(), sample)


def quantize_cases(directory: Path) -> Iterator[Result]:
    for index, (name, flags, _) in enumerate(CASES):
        model, samples = MODELS[name]()
        calib = save_samples(samples, directory / f"calib_{index}")
        arguments = flags.replace("SAMPLES", str(calib)).split()
        yield quantize_case(
            f"{name} {flags}", save_model(model, directory / "model.onnx"), samples[0], *arguments
        )


def copy_operator_cases(directory: Path) -> Iterator[Result]:
    with np.errstate(all="ignore"):
        cases = collect_testcases("")
    for case in cases:
        # Old releases load a StringNormalizer only if the locale en_US is installed.
        is_skipped = "expanded" in case.name or "strnormalizer" in case.name
        if isinstance(case.model, onnx.ModelProto) and not is_skipped:
            model = save_model(case.model, directory / "model.onnx")
            yield quantize_case(case.name, model, None, "--exclude", "*", "-D", "min_opset=0")


def find_mismatches(wheel_directory: Path, results: list[Result], all_later: bool) -> Iterator[str]:
    order = list(RELEASES)
    errors = find_load_errors(wheel_directory, order[-1], [(r.model, r.sample) for r in results])
    if all_later:
        yield from (
            f"{r.title}: fails in {order[-1]}: {e}"
            for r, e in zip(results, errors, strict=True)
            if e
        )
    results = [result for result, error in zip(results, errors, strict=True) if not error]
    for index, release in enumerate(order[:-1]):
        stated = order[: index + 2] if all_later else order[index : index + 2]
        selected = [
            result
            for result in results
            if result.release in stated and (release, result.title) not in KNOWN_REGRESSIONS
        ]
        errors = find_load_errors(wheel_directory, release, [(r.model, r.sample) for r in selected])
        for result, error in zip(selected, errors, strict=True):
            if bool(error) != (order.index(result.release) > index):
                outcome = f"fails in {release}: {error[:300]}" if error else f"loads in {release}"
                yield f"{result.title}: states {result.release}, but {outcome}"


def main(wheel_directory: Path, checks_operators: bool) -> int:
    with tempfile.TemporaryDirectory() as directory:
        make_results = copy_operator_cases if checks_operators else quantize_cases
        results = list(make_results(Path(directory)))
    mismatches = list(find_mismatches(wheel_directory, results, all_later=not checks_operators))
    print(*mismatches, f"{len(results)} models, {len(mismatches)} mismatches", sep="\n")
    return bool(mismatches)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), "--operators" in sys.argv))
