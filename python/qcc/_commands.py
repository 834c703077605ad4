"""The executable's commands as functions."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from qcc._errors import ERRORS, LimitError, UsageError, warn_caller
from qcc._flags import (
    CalibrateOptions,
    CompareOptions,
    ExplainOptions,
    File,
    LintOptions,
    Options,
    TransformOptions,
    format_flags,
)
from qcc._metric import Metric, serve_metric
from qcc._model_inputs import read_common_inputs
from qcc._program import run_executable
from qcc._progress import ProgressCallback, open_progress_display
from qcc._results import (
    CalibrationResult,
    Comparison,
    Explanation,
    LintResult,
    ModelReport,
    Report,
    Result,
    TransformResult,
    merge_graphs,
    parse_object,
)
from qcc._samples import SampleConverter
from qcc._spool import Model, Samples, Spool, find_graph, is_keyed_by_graph

if TYPE_CHECKING:
    from typing_extensions import Unpack

ReportT = TypeVar("ReportT", bound=Report)
ModelReportT = TypeVar("ModelReportT", bound=ModelReport)
SAMPLE_OPTIONS = ("calib", "eval")


@contextmanager
def open_spool() -> Iterator[Spool]:
    with tempfile.TemporaryDirectory(prefix="qcc-") as directory:
        yield Spool(Path(directory))


def create_sample_converter(model_path: Path, options: Mapping[str, Any]) -> SampleConverter:
    """The options `inputs` and `outputs` change the model's inputs, and `carry` feeds some."""
    is_cut = options.get("inputs") or options.get("outputs")
    if is_cut or (inputs := read_common_inputs(model_path)) is None:
        return SampleConverter(None)
    state_globs = [
        flag.rpartition("=")[2] for flag in format_flags({"carry": options.get("carry")})
    ]
    return SampleConverter(inputs, state_globs)


def spool_samples(
    spool: Spool,
    name: str,
    model_path: Path,
    flags: Mapping[str, Any],
    on_progress: ProgressCallback,
) -> File:
    """Returns the path to pass for the samples in `flags[name]`."""
    samples, max_samples = flags[name], flags.get("max_samples")
    if not is_keyed_by_graph(samples, model_path):
        converter = create_sample_converter(model_path, flags)
        return spool.write_samples(samples, name, converter, max_samples, on_progress)
    converters = {}
    for graph in samples:
        if (graph_path := find_graph(model_path, graph)) is None:
            raise UsageError(f"{name}: {model_path} has no graph named {graph!r}")
        converters[graph] = create_sample_converter(graph_path, flags)
    return spool.write_graph_samples(samples, name, converters, max_samples, on_progress)


def run_command(
    command: Sequence[str],
    models: Mapping[str, Model],
    options: Mapping[str, Any],
    spool: Spool,
    operands: Sequence[str] = (),
) -> Report:
    """Runs `qcc COMMAND MODELS OPERANDS`. `options` are flags, samples, `metric` and `progress`."""
    flags = dict(options)
    if (max_samples := flags.get("max_samples")) is not None and max_samples < 1:
        raise UsageError(f"max_samples must be at least 1; got {max_samples}")
    with (
        open_progress_display(flags.pop("progress", None)) as on_progress,
        serve_metric(flags, spool.directory) as handlers,
    ):
        paths = [spool.write_model(model, name) for name, model in models.items()]
        for name in SAMPLE_OPTIONS:
            if flags.get(name) is not None:
                flags[name] = spool_samples(spool, name, paths[0], flags, on_progress)
        arguments = [*command, "--json", "--json-progress", *format_flags(flags)]
        output, summary = run_executable(
            [*arguments, "--", *paths, *operands], on_progress, handlers
        )

    report = Report(spool.restore_names(summary), json.loads(output))
    if status := report.json["status"]:
        error = ERRORS[status](spool.restore_names(report.json["error"]).strip())
        error.report = report
        raise error
    for warning in report.json["warnings"]:
        warn_caller(spool.restore_names(warning))
    return report


def parse_report(result_class: type[ReportT], report: Report, **overrides: Any) -> ReportT:
    values = merge_graphs(report.json) if "graphs" in report.json else report.json
    return parse_object(result_class, values, summary=report.summary, json=report.json, **overrides)


def run_model_command(
    command: Sequence[str],
    result_class: type[ModelReportT],
    model: Model,
    output: File | None,
    options: Mapping[str, Any],
) -> ModelReportT:
    """Runs a command that writes a model. Without `output`, the result holds it in memory."""
    is_directory = isinstance(model, str | os.PathLike) and Path(model).is_dir()
    if is_directory and output is None and not options.get("dry_run"):
        raise UsageError(f"{model} is a directory, so `output` must name a directory")
    with open_spool() as spool:
        name = "output" if is_directory else "output.onnx"
        path = spool.reserve_path(name, "output") if output is None else Path(output)
        report = run_command(
            command, {"model": model}, {**options, "output": path.absolute()}, spool
        )
        result = parse_report(result_class, report, output=None if output is None else path)
        if output is None and not options.get("dry_run"):
            _ = result.model  # load it before the temporary directory is removed
    return result


def quantize(
    model: Model,
    output: File | None = None,
    *,
    calib: Samples | None = None,
    eval: Samples | None = None,
    metric: Metric | None = None,
    **options: Unpack[Options],
) -> Result:
    """Runs `qcc MODEL -o OUTPUT`. Without `output`, the model is only in `Result.model`.

    `metric` gets a model's path and returns its score, which may drop by at most `max_drop`.
    """
    flags = {**options, "calib": calib, "eval": eval, "metric": metric}
    return run_model_command([], Result, model, output, flags)


def transform(
    model: Model,
    output: File | None = None,
    *,
    eval: Samples | None = None,
    **options: Unpack[TransformOptions],
) -> TransformResult:
    """Runs `qcc transform`, which rewrites a float model without quantizing it."""
    return run_model_command(
        ["transform"], TransformResult, model, output, {**options, "eval": eval}
    )


def calibrate(
    model: Model, output: File, *, calib: Samples | None = None, **options: Unpack[CalibrateOptions]
) -> CalibrationResult:
    """Runs `qcc calibrate`, which saves statistics for the `ranges` option."""
    with open_spool() as spool:
        flags = {**options, "calib": calib, "output": output}
        report = run_command(["calibrate"], {"model": model}, flags, spool)
    return parse_report(CalibrationResult, report)


def compare(
    float_model: Model, quantized_model: Model, *, eval: Samples, **options: Unpack[CompareOptions]
) -> Comparison:
    """Runs `qcc compare`, which measures the error of each output and each layer."""
    models = {"float_model": float_model, "quantized_model": quantized_model}
    with open_spool() as spool:
        report = run_command(["compare"], models, {**options, "eval": eval}, spool)
    return parse_report(Comparison, report)


def explain(
    model: Model,
    node: str | None = None,
    *,
    calib: Samples | None = None,
    eval: Samples | None = None,
    **options: Unpack[ExplainOptions],
) -> Explanation:
    """Runs `qcc explain`. `node` is a glob on node names, or an operator such as `op:Conv`."""
    flags = {**options, "calib": calib, "eval": eval}
    with open_spool() as spool:
        report = run_command(["explain"], {"model": model}, flags, spool, [node] if node else [])
    return parse_report(Explanation, report)


def lint(model: Model, **options: Unpack[LintOptions]) -> LintResult:
    """Runs `qcc lint`. A finding of severity `error` does not raise; see `is_compatible`."""
    with open_spool() as spool:
        try:
            report = run_command(["lint"], {"model": model}, options, spool)
        except LimitError as error:
            if error.report is None or "findings" not in error.report.json:
                raise
            report = error.report
    return parse_report(LintResult, report)


def version() -> str:
    return run_executable(["--version"], lambda _: None)[0].split()[1]
