"""Quantizes ONNX models with the qcc executable, which this package contains.

    result = qcc.quantize("model.onnx", "small.onnx", calib=samples)

`qcc.onnxruntime` offers the same under the names of ONNX Runtime's quantizer.
"""

from qcc._commands import calibrate, compare, explain, lint, quantize, transform, version
from qcc._errors import CrashError, InputError, LimitError, QccError, QccWarning, UsageError
from qcc._flags import (
    CalibrateOptions,
    CompareOptions,
    ExplainOptions,
    LintOptions,
    Options,
    TransformOptions,
)
from qcc._progress import Progress
from qcc._results import (
    Accuracy,
    CalibrationResult,
    Comparison,
    Decision,
    Explanation,
    Finding,
    Layer,
    LintResult,
    MetricScores,
    NodeExplanation,
    Report,
    Result,
    RuleExplanation,
    Score,
    TransformResult,
)
from qcc._spool import Model, Sample, Samples

__all__ = [
    "Accuracy",
    "CalibrateOptions",
    "CalibrationResult",
    "CompareOptions",
    "Comparison",
    "CrashError",
    "Decision",
    "ExplainOptions",
    "Explanation",
    "Finding",
    "InputError",
    "Layer",
    "LimitError",
    "LintOptions",
    "LintResult",
    "MetricScores",
    "Model",
    "NodeExplanation",
    "Options",
    "Progress",
    "QccError",
    "QccWarning",
    "Report",
    "Result",
    "RuleExplanation",
    "Sample",
    "Samples",
    "Score",
    "TransformOptions",
    "TransformResult",
    "UsageError",
    "calibrate",
    "compare",
    "explain",
    "lint",
    "quantize",
    "transform",
    "version",
]
