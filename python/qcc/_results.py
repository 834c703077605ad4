"""The results of the commands. Each field is the JSON key of the same name in docs/json.md."""

import math
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from typing import Self

    import onnx

T = TypeVar("T")


@dataclass(frozen=True)
class Score:
    """The error of one output."""

    name: str
    judged: bool  # whether `min_sqnr` applies to it
    stands_for: str | None  # the output for which this internal tensor is a proxy
    kind: str | None
    accuracy: float | None  # dB, by the metric of its `kind`
    sqnr: float | None
    cosine: float | None
    kl: float | None
    agreement: float | None
    perplexity: float | None  # of a causal language model
    float_perplexity: float | None


@dataclass(frozen=True)
class Accuracy:
    # dB, of the worst output; None if it is exact or cannot be evaluated
    sqnr: float | None = field(metadata={"key": "worst"})
    samples: int
    validated: bool  # whether these samples are disjoint from the calibration samples
    raised: int  # the number of layers that fell back to a higher precision to meet `min_sqnr`
    interval: tuple[float | None, ...] = ()  # the confidence interval of `sqnr`
    # The CPU time of one run. It varies between runs, so it does not affect equality.
    seconds: float | None = field(default=None, compare=False)
    float_seconds: float | None = field(default=None, compare=False)
    step_seconds: float | None = field(default=None, compare=False)  # for one token
    float_step_seconds: float | None = field(default=None, compare=False)
    scores: tuple[Score, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class MetricScores:
    score: float
    float_score: float
    max_drop: float
    lower_is_better: bool
    calls: int  # including the call for the float model


@dataclass(frozen=True)
class Layer:
    name: str  # of its output tensor
    op: str
    sqnr: float | None
    sqnr_before: float | None  # the lowest SQNR among the nearest upstream layers
    type: str | None
    range: tuple[float, ...]


@dataclass(frozen=True)
class Report:
    summary: str = field(repr=False)  # what the command printed to standard error
    json: Mapping[str, Any] = field(repr=False)  # the command's --json output


@dataclass(frozen=True)
class ModelReport(Report):
    output: Path | None  # None if the model is only in memory
    size_before: int  # in bytes, with external data
    size_after: int

    @cached_property
    def graphs(self) -> "Mapping[str, Self]":
        """For a model directory, the result of each graph, by name."""
        return {
            graph["name"]: parse_object(
                type(self), graph, summary=self.summary, json=graph, output=Path(graph["output"])
            )
            for graph in self.json.get("graphs", ())
        }

    @cached_property
    def model(self) -> "onnx.ModelProto":
        if self.graphs:
            raise ValueError("the output is a model directory; use `graphs[NAME].model`")
        import onnx

        return onnx.load(self.json["output"], format="protobuf")


@dataclass(frozen=True)
class Result(ModelReport):
    mode: str
    target: str
    quantized: Mapping[str, int]  # the number of nodes of each operator with integer compute
    accuracy: Accuracy | None  # None if it was not measured
    metric: MetricScores | None  # None without a task metric


@dataclass(frozen=True)
class TransformResult(ModelReport):
    nodes_before: int
    nodes_after: int
    rules: Mapping[str, int]  # the number of times that each rule was applied
    sqnr: float | None  # with `verify`; None if the outputs are identical


@dataclass(frozen=True)
class CalibrationResult(Report):
    samples: int
    ranges: Mapping[str, Sequence[float]] = field(repr=False)  # [low, high] of each activation


@dataclass(frozen=True)
class Comparison(Report):
    size_before: int
    size_after: int
    accuracy: Accuracy
    layers: tuple[Layer, ...] = field(repr=False)


@dataclass(frozen=True)
class Rewrite:
    stage: str
    rule: str


@dataclass(frozen=True)
class Grant:
    """The quantization parameters of one input or output of a node."""

    input: int | None
    output: int | None
    value: str
    verb: str
    type: str
    scale: tuple[float, ...]  # the minimum and the maximum over channels or blocks
    zero_point: tuple[float, ...]
    axis: int | None
    block: int | None


@dataclass(frozen=True)
class DeclinedRule:
    rule: str
    reason: str
    clause: str | None


@dataclass(frozen=True)
class Decision:
    op: str
    verdict: Literal["quantized", "given", "no rule", "excluded", "kept", "declined", "unpaid"]
    rule: str | None
    reason: str | None
    grants: tuple[Grant, ...]
    declined: tuple[DeclinedRule, ...]


@dataclass(frozen=True)
class NodeExplanation:
    name: str
    op: str
    rewrites: tuple[Rewrite, ...]
    decisions: tuple[Decision, ...]
    became: tuple[str, ...]
    folded: bool
    merged_into: str | None
    removed: str | None


@dataclass(frozen=True)
class RuleSite:
    name: str | None
    label: str
    detail: str | None


@dataclass(frozen=True)
class RuleFailure:
    outcome: str
    reason: str
    clause: str | None
    nodes: tuple[RuleSite, ...]


@dataclass(frozen=True)
class RuleExplanation:
    rule: str
    stage: str
    fired: tuple[RuleSite, ...]
    failures: tuple[RuleFailure, ...]
    reason: str | None


@dataclass(frozen=True)
class Explanation(Report):
    mode: str
    target: str
    nodes: tuple[NodeExplanation, ...]  # empty with the option `rule`
    rules: tuple[RuleExplanation, ...]  # empty without it


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    message: str
    nodes: tuple[str, ...]
    rule: str | None


@dataclass(frozen=True)
class LintResult(Report):
    target: str
    findings: tuple[Finding, ...]
    kernel_check_skipped: str | None

    @property
    def is_compatible(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


get_field_types: Callable[[type], dict[str, Any]] = cache(typing.get_type_hints)


def merge_graphs(directory_json: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys of a single model's result, for a whole model directory."""
    graphs = directory_json["graphs"]
    merged: dict[str, Any] = {}
    for key in ("mode", "target"):
        merged[key] = ", ".join(dict.fromkeys(graph.get(key, "") for graph in graphs))
    for key in ("quantized", "rules"):
        merged[key] = dict(sum((Counter(graph.get(key)) for graph in graphs), Counter()))
    for key in ("nodes_before", "nodes_after"):
        merged[key] = sum(graph.get(key, 0) for graph in graphs)

    def order_by_decibels(value: float | None) -> float:
        return math.inf if value is None else value

    merged["sqnr"] = min((graph.get("sqnr") for graph in graphs), key=order_by_decibels)
    if all("accuracy" in graph for graph in graphs):
        accuracies = (graph["accuracy"] for graph in graphs)
        merged["accuracy"] = min(accuracies, key=lambda item: order_by_decibels(item.get("worst")))
    return {**graphs[0], "accuracy": None, **merged, **directory_json}


def parse_value(annotation: Any, value: Any) -> Any:
    """Converts a JSON value to `annotation`. A missing array becomes an empty tuple."""
    if typing.get_origin(annotation) is tuple:
        return tuple(parse_value(typing.get_args(annotation)[0], item) for item in value or ())
    if value is None:
        return None
    if isinstance(annotation, UnionType):
        return parse_value(typing.get_args(annotation)[0], value)
    if isinstance(annotation, type) and is_dataclass(annotation):
        return parse_object(annotation, value)
    return value


def parse_object(result_class: type[T], json_object: Mapping[str, Any], **overrides: Any) -> T:
    types = get_field_types(result_class)
    values = {
        item.name: parse_value(
            types[item.name], json_object.get(item.metadata.get("key", item.name))
        )
        for item in fields(result_class)  # type: ignore[arg-type]
    }
    return result_class(**values | overrides)
