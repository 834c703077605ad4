"""Measures qcc beside ONNX Runtime's quantizer, "the reference", and NNCF; prints Markdown.

A row is named in full, by a glob, or by its workload: `./dev bench encoder 'deep*-plain' ocr`.
The groups `defaults`, `strict-fp16`, `transform` and `held-out` each name several rows.
QCC_BASELINE names another qcc executable to include in `defaults` and `strict-fp16`.
QCC_EXPORT_PYTHON names an interpreter that already has requirements/export.txt.
"""

import argparse
import fnmatch
import itertools
import math
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnxruntime

from bench import (
    decoder_scaling,
    defaults,
    language_models,
    measure,
    rules,
    stream,
    strict_fp16,
    thresholds,
    transform,
)
from bench.rows import COST_ROWS, QUALITY_ROWS, Job
from bench.workloads import HELD_OUT, prepare_workload, preprocess_model
from support.command import ROOT, load_samples

LANGUAGE_ROWS = {name: Job(row.workload) for name, row in language_models.ROWS.items()}
SCALING_ROWS = {name: Job("llama") for name in decoder_scaling.ROWS}
THRESHOLD_ROWS = {row: Job(name, "qdq") for row, name in thresholds.ROWS.items()}
SINGLE_ROWS = {rules.ROW: Job("deep"), stream.ROW: Job("vad", "qdq")}
TABLES = {
    "defaults": defaults.ROWS | defaults.WORD_ERROR_ROWS,
    "strict-fp16": strict_fp16.ROWS,
    "transform": transform.ROWS,
}
ROWS = COST_ROWS | QUALITY_ROWS | LANGUAGE_ROWS | SCALING_ROWS | THRESHOLD_ROWS | SINGLE_ROWS
ROWS |= {row: Job(name) for rows in TABLES.values() for row, name in rows.items()}
GROUPS = {
    **{table: set(rows) for table, rows in TABLES.items()},
    "held-out": {row for row, job in ROWS.items() if job.workload in HELD_OUT},
}
LATENCY_SAMPLES = 16


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_cells(*columns)
    print_cells("---", *["---:"] * (len(columns) - 1))


def format_sqnr(sqnr: float) -> str:
    if not math.isfinite(sqnr):
        return "not finite"
    return f"{sqnr:.1f} dB" if sqnr < 200 else "exact"


def format_cpu_cost(cost: measure.Cost) -> tuple[str, str]:
    return f"{cost.cpu_seconds:.3g} s", f"{cost.peak_bytes / 1e6:,.0f} MB"


class BenchmarkRunner:
    def __init__(self, scratch: Path, timeout: float, skipped_peers: list[str]) -> None:
        self.skipped_peers = skipped_peers
        self.outputs = {tool: scratch / f"{tool}.onnx" for tool in measure.COMMANDS}
        self.scratch, self.timeout = scratch, timeout
        self.qcc_failed = False

    def record_failure(self, tool: str, error: measure.QuantizerError) -> str:
        self.qcc_failed |= tool == "qcc"
        return str(error)

    def select_tools(self, *tools: str) -> list[str]:
        return [tool for tool in tools if tool not in self.skipped_peers]

    def print_cost_row(self, name: str, job: Job) -> None:
        directory = prepare_workload(job.workload)
        costs, cells = {}, {"reference": "not run"}
        for tool in self.select_tools("qcc", *job.peers):
            try:
                costs[tool] = cost = measure.measure_cost(
                    tool,
                    directory / "model.onnx",
                    self.outputs[tool],
                    job.build_flags(tool),
                    self.timeout,
                )
                cells[tool] = f"{cost.seconds:.3g} s, {cost.peak_bytes / 1e6:,.0f} MB"
            except measure.QuantizerError as error:
                cells[tool] = self.record_failure(tool, error)

        ratios = ["", "", ""]
        if costs.keys() >= {"qcc", "reference"}:
            samples = list(itertools.islice(load_samples(directory / "eval"), LATENCY_SAMPLES))
            speedup = measure.measure_speedup(
                self.outputs["reference"], self.outputs["qcc"], samples
            )
            ratios = [
                f"{costs['reference'].seconds / costs['qcc'].seconds:.1f}x",
                f"{costs['reference'].peak_bytes / costs['qcc'].peak_bytes:.1f}x",
                f"{speedup:.2f}x",
            ]
        print_cells(name, cells["qcc"], cells["reference"], *ratios)

    def print_quality_rows(self, name: str, job: Job) -> None:
        directory = prepare_workload(job.workload)
        model, samples = directory / "model.onnx", list(load_samples(directory / "eval"))
        for tool in self.select_tools("qcc", *job.peers):
            output = self.outputs[tool]
            input_model = model if tool == "qcc" else preprocess_model(job.workload)
            try:
                cost = measure.run_quantizer(
                    tool, input_model, output, job.build_flags(tool), self.timeout
                )
                result = measure.measure_quality(model, output, samples)
                cells = [
                    format_sqnr(result.sqnr),
                    "" if result.agreement is None else f"{result.agreement:.1%}",
                    f"{result.size:.0%}",
                    f"{result.speed:.2f}x",
                    f"{cost.cpu_seconds:.3g} s",
                ]
            except measure.QuantizerError as error:
                cells = [self.record_failure(tool, error), "", "", "", ""]
            print_cells(name, tool, *cells)

    def print_language_row(self, name: str, evaluator: language_models.Evaluator) -> None:
        row = language_models.ROWS[name]
        output = self.outputs[row.tool]
        try:
            cost = measure.run_quantizer(
                row.tool, evaluator.float_model, output, row.build_flags(), self.timeout
            )
            with measure.validate_model(output, run_checker=False):
                decoder = language_models.Decoder(output)
                score = evaluator.compute_score(decoder)
        except measure.QuantizerError as error:
            print_cells(name, self.record_failure(row.tool, error), *[""] * 7)
            return
        float_seconds, seconds = evaluator.measure_step_seconds([evaluator.float_decoder, decoder])
        print_cells(
            name,
            f"{measure.get_model_size(output) / 1e6:.1f} MB",
            f"{score.kl_divergence:.4f} ± {score.kl_standard_error:.4f}",
            f"{score.perplexity:.2f}",
            f"{score.top1_agreement:.1%}",
            f"{1000 * seconds:.1f} ms, {float_seconds / seconds:.2f}x",
            *format_cpu_cost(cost),
            evaluator.generate_text(decoder),
        )

    def print_language_table(self, workload: str, names: Iterable[str]) -> None:
        evaluator = language_models.Evaluator(workload)
        print_header(
            f"{workload}; its perplexity in float is {evaluator.compute_float_perplexity():.2f}",
            *("Row", "Size", "KL divergence", "Perplexity", "Top-1 agreement", "One-token step"),
            *("CPU time", "Peak memory", f"{language_models.PROMPT} ..."),
        )
        for name in names:
            if self.select_tools(language_models.ROWS[name].tool):
                self.print_language_row(name, evaluator)

    def print_scaling_row(self, name: str) -> None:
        row = decoder_scaling.ROWS[name]
        try:
            cost = measure.run_quantizer(
                "qcc", row.prepare_model(), self.outputs["qcc"], row.build_flags(), self.timeout
            )
            cells = format_cpu_cost(cost)
        except measure.QuantizerError as error:
            cells = self.record_failure("qcc", error), ""
        print_cells(name, str(row.window_count), *cells)

    def print_threshold_rows(self, name: str) -> None:
        for threshold in thresholds.THRESHOLDS:
            try:
                outcomes = thresholds.measure_outcomes(
                    ROWS[name].workload, threshold, self.outputs["qcc"], self.timeout
                )
            except measure.QuantizerError as error:
                print_cells(name, f"{threshold} dB", self.record_failure("qcc", error), "")
                continue
            sqnr_cell = ", ".join(f"{outcome.sqnr:.1f}" for outcome in outcomes)
            largest = max(outcome.size for outcome in outcomes)
            print_cells(name, f"{threshold} dB", sqnr_cell, f"{largest:.0%}")

    def print_default_rows(self, name: str) -> None:
        outputs = {tool: self.outputs[tool] for tool in self.select_tools(*defaults.TOOLS)}
        results = defaults.measure_defaults(ROWS[name].workload, outputs, self.timeout)
        for tool, result in results.items():
            if isinstance(result, measure.QuantizerError):
                print_cells(name, tool, self.record_failure(tool, result), "", "", "")
                continue
            divergence = result.kl_divergence
            accuracy = format_sqnr(result.sqnr) if divergence is None else f"KL {divergence:.3g}"
            cells = f"{result.size:.1%}", f"{result.speed:.2f}x", f"{result.cost.seconds:.3g} s"
            print_cells(name, tool, accuracy, *cells)

    def print_word_error_rows(self, name: str) -> None:
        workload = ROWS[name].workload
        encoders = {"float": prepare_workload(workload) / "model.onnx"}
        for tool in self.select_tools(*defaults.TOOLS):
            try:
                defaults.quantize_workload(tool, workload, self.outputs[tool], self.timeout)
                encoders[tool] = self.outputs[tool]
            except measure.QuantizerError as error:
                print_cells(name, tool, self.record_failure(tool, error))
        rates = defaults.measure_word_error_rates(*encoders.values())
        for tool, rate in zip(encoders, rates, strict=True):
            print_cells(name, tool, f"{rate:.1%}")

    def print_strict_fp16_rows(self, name: str) -> None:
        for tool in measure.QCC_TOOLS:
            try:
                sqnr, size = strict_fp16.measure_conversion(
                    tool, ROWS[name].workload, self.outputs[tool], self.timeout
                )
                print_cells(name, tool, format_sqnr(sqnr), f"{size:.1%}")
            except measure.QuantizerError as error:
                print_cells(name, tool, self.record_failure(tool, error), "")

    def print_transform_rows(self, name: str) -> None:
        tools = self.select_tools(*transform.TOOLS)
        for case in transform.list_cases(ROWS[name].workload):
            labels = name, case.label, str(transform.count_nodes(case.model))
            results = transform.measure_case(case, tools, self.scratch, self.timeout)
            for tool, result in results.items():
                if isinstance(result, measure.QuantizerError):
                    print_cells(*labels, tool, self.record_failure(tool, result), "", "", "", "")
                    continue
                cost = format_cpu_cost(result.cost)
                cells = str(result.node_count), format_sqnr(result.sqnr), *cost
                print_cells(*labels, tool, *cells, f"{result.relative_run_time:.2f}")

    def run(self, names: list[str]) -> None:
        columns: tuple[str, ...]
        if selected := [name for name in names if name in COST_ROWS]:
            columns = "Faster", "Less memory", "Result runs faster"
            print_header("Wall time and peak memory", "Row", "qcc", "Reference", *columns)
            for name in selected:
                self.print_cost_row(name, ROWS[name])

        if selected := [name for name in names if name in QUALITY_ROWS]:
            columns = "SQNR", "Same argmax", "Size"
            title = "Trained models, against float"
            print_header(title, "Row", "Quantizer", *columns, "Speed", "CPU time to quantize")
            for name in selected:
                self.print_quality_rows(name, ROWS[name])

        if selected := [name for name in names if name in defaults.ROWS]:
            columns = "Quantizer", "SQNR or KL divergence", "Size", "Speed", "Time to quantize"
            print_header("Defaults, without samples", "Row", *columns)
            for name in selected:
                self.print_default_rows(name)

        if selected := [name for name in names if name in defaults.WORD_ERROR_ROWS]:
            print_header("Whisper on synthetic speech", "Row", "Encoder", "Word error rate")
            for name in selected:
                self.print_word_error_rows(name)

        if selected := [name for name in names if name in strict_fp16.ROWS]:
            strict_fp16.check_rounding()
            title = "fp16 without samples, with every f16 tensor rounded"
            print_header(title, "Row", "Quantizer", "SQNR", "Size")
            for name in selected:
                self.print_strict_fp16_rows(name)

        if selected := [name for name in names if name in transform.ROWS]:
            columns = "Shapes", "Nodes before", "Tool", "Nodes", "SQNR", "CPU time", "Peak memory"
            print_header("Graph simplification", "Row", *columns, "Run time over the input's")
            for name in selected:
                self.print_transform_rows(name)

        selected = [name for name in names if name in LANGUAGE_ROWS]
        for workload, group in itertools.groupby(selected, lambda name: ROWS[name].workload):
            self.print_language_table(workload, group)

        if selected := [name for name in names if name in SCALING_ROWS]:
            title = "Generated decoders at 4 bits, with samples"
            print_header(title, "Row", "Windows", "CPU time", "Peak memory")
            for name in selected:
                self.print_scaling_row(name)

        if selected := [name for name in names if name in THRESHOLD_ROWS]:
            columns = "Threshold", "SQNR for each calibration set, in dB", "Largest size"
            print_header("Thresholds on new data", "Row", *columns)
            for name in selected:
                self.print_threshold_rows(name)

        if stream.ROW in names:
            model, output = prepare_workload("vad") / "model.onnx", self.outputs["qcc"]
            measure.run_quantizer(
                "qcc", model, output, ROWS[stream.ROW].build_flags("qcc"), self.timeout
            )
            print_header("Ten seconds of speech, with the state carried", "Row", "SQNR")
            print_cells(stream.ROW, f"{stream.measure_stateful_sqnr(model, output):.1f} dB")

        if rules.ROW in names:
            print_header("Rules", "Rules", "Loading", "Applying them to deep")
            models = prepare_workload("deep") / "model.onnx", ROOT / "examples/digits.onnx"
            for name, *times in rules.measure_rule_sets(*models, self.scratch):
                print_cells(name, *(f"{1000 * seconds:.1f} ms" for seconds in times))


def describe_machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu)
    return (
        f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{'with' if 'vnni' in cpu else 'no'} VNNI; ONNX Runtime {onnxruntime.__version__}."
    )


def is_selected(name: str, pattern: str) -> bool:
    if pattern in GROUPS:
        return name in GROUPS[pattern]
    return pattern == ROWS[name].workload or fnmatch.fnmatchcase(name, pattern)


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], metavar="ROW")
    parser.add_argument("--list", action="store_true", help="name the rows, and run nothing")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one command")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="ROW", help="omit these rows; repeatable"
    )
    parser.add_argument(
        "--skip-peer",
        action="append",
        default=[],
        choices=["reference", "nncf", *transform.PEER_SHAPE_FLAGS],
        help="do not run this tool beside qcc; repeatable",
    )
    flags = parser.parse_args()
    for pattern in flags.rows + flags.exclude:
        if not any(is_selected(name, pattern) for name in ROWS):
            parser.error(f"no row matches '{pattern}'; --list names them")
    names = [name for name in ROWS if any(is_selected(name, pattern) for pattern in flags.rows)]
    names = [name for name in names if not any(is_selected(name, item) for item in flags.exclude)]
    if flags.list:
        print(*names, sep="\n")
        return 0

    for name in names:
        if name not in LANGUAGE_ROWS | SCALING_ROWS:
            prepare_workload(ROWS[name].workload)
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        bench = BenchmarkRunner(Path(scratch), flags.timeout, flags.skip_peer)
        bench.run(names)
    return int(bench.qcc_failed)


if __name__ == "__main__":
    sys.exit(main())
