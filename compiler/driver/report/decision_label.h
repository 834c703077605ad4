// The text that describes a node's quantization, in the summary, `qcc explain` and the HTML report.
#pragma once

#include "runtime/passes/compilation.h"

// The width of the column that holds the labels and the other row headings.
enum { LABEL_WIDTH = 13 };

// In the order of the summary.
typedef enum LabelKind {
    LABEL_QUANTIZED_COMPUTE,
    LABEL_FLOAT_COMPUTE, // converted to another float type
    LABEL_PREQUANTIZED,
    LABEL_WEIGHT_ONLY,
    LABEL_FLOAT
} LabelKind;

typedef struct DecisionLabel {
    LabelKind kind;
    const char *text;   // such as "int8 compute", "f16 compute", "weight-only" or "float"
    const char *reason; // why the node has no integer kernel, or fell back; or ""
    bool is_fallback;   // the mixed-precision search moved the node to a higher precision
} DecisionLabel;

// `decision` must be an element of `compilation->decisions`.
DecisionLabel label_decision(const Compilation *compilation, const Decision *decision);

// Returns the type to which the value of `resolved` is quantized or cast.
DType get_resolved_type(const ResolvedQuantSpec *resolved);
