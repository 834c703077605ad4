"""Converts keyword options to command-line flags. The executable validates them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

from qcc._errors import UsageError
from qcc._progress import ProgressCallback

File: TypeAlias = str | os.PathLike[str]
QuantizedType: TypeAlias = Literal["u8", "s8", "u16", "s16", "u4", "s4", "f8e4m3"]
Setting: TypeAlias = bool | int | float | str | Sequence[str]


# The keys below are the flags of `qcc --help`, with `_` for `-`. A repeatable flag takes a list.
# They serve type checkers and editors: at run time, any keyword becomes a flag, unless it is False.


class CommonOptions(TypedDict, total=False):
    rules: File | Sequence[File]
    jobs: int
    progress: bool | ProgressCallback | None  # by default, a bar in a terminal or a notebook


class SampleOptions(TypedDict, total=False):
    max_samples: int
    stacked: bool
    seed: int
    carry: Mapping[str, str]
    tokenizer: File
    normalize: str
    image_size: str
    image_fit: Literal["resize", "crop", "letterbox"]
    image_colors: Literal["rgb", "bgr"]
    image_layout: Literal["nchw", "nhwc"]
    op_library: File | Sequence[File]


class AccuracyOptions(TypedDict, total=False):
    judge: str | Sequence[str]
    min_sqnr: float | Literal["off"]


class OutputOptions(TypedDict, total=False):
    external_data: bool
    allow_unused: bool
    dry_run: bool


class LintOptions(CommonOptions, total=False):
    target: str
    define: Mapping[str, Setting]
    max_opset: int


class RewriteOptions(LintOptions, SampleOptions, total=False):
    shape: Mapping[str, Sequence[int]]
    inputs: str | Sequence[str]
    outputs: str | Sequence[str]


class PrepareOptions(RewriteOptions, total=False):
    mode: str
    plain: bool
    activation_type: QuantizedType
    weight_type: QuantizedType
    per_channel: bool
    integer_io: bool
    ranges: File | Sequence[File]
    method: str


class CalibrateOptions(PrepareOptions, total=False):
    tensorrt_table: File


class PlanOptions(PrepareOptions, AccuracyOptions, total=False):
    """The options of both `quantize` and `explain`."""

    include: str | Sequence[str]
    exclude: str | Sequence[str]
    bits: int
    block_size: int
    symmetric: bool
    float_type: Literal["f32", "f16"]
    max_size: float
    size_budget: int | str
    metric_command: str
    lower_is_better: bool
    top1: File
    labels: File
    max_drop: float


class Options(PlanOptions, OutputOptions, total=False):
    """The options of `quantize`."""

    save_rules: File
    report: File


class ExplainOptions(PlanOptions, total=False):
    rule: str | Sequence[str]


class TransformOptions(RewriteOptions, OutputOptions, total=False):
    verify: bool


class CompareOptions(CommonOptions, SampleOptions, AccuracyOptions, total=False):
    define: Mapping[str, Setting]
    report: File


OPTION_NAMES = {"per_tensor", "quiet", "trace"}.union(
    *(
        options.__optional_keys__
        for options in (Options, CalibrateOptions, CompareOptions, ExplainOptions, TransformOptions)
    )
)


def convert_to_list(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def format_value(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def format_flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name == "per_channel" and value is False:
            yield "--per-tensor"
        elif name == "stacked" and isinstance(value, bool):
            yield f"{flag}={'yes' if value else 'no'}"
        elif value is False and name not in OPTION_NAMES:  # the executable gets no flag to reject
            raise UsageError(f"there is no option `{name}`")
        elif value is True:
            yield flag
        elif isinstance(value, Mapping):
            separator = "x" if name == "shape" else ","
            for key, entry in value.items():
                yield f"{flag}={key}={separator.join(map(format_value, convert_to_list(entry)))}"
        elif value is not None and value is not False:
            yield from (f"{flag}={format_value(item)}" for item in convert_to_list(value))
