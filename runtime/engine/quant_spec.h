// The quantization that an annotation builtin in a `quantize` rule specifies for one value.
// runtime/passes/quantize resolves it.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/quant/quant.h"

typedef enum QuantSpecKind {
    SPEC_STATIC,     // an activation, with parameters from its calibrated range
    SPEC_SHARED,     // an activation that shares the parameters of `source`
    SPEC_DYNAMIC,    // an activation, with parameters computed at run time
    SPEC_WEIGHT,     // a constant, with parameters from its elements
    SPEC_BIAS,       // a constant that is added to the product of `source` and `weight`
    SPEC_FLOAT_CAST, // any value, converted to another float type
} QuantSpecKind;

// The role of a constant that is stored in a narrow type, and is converted back at load time.
static constexpr char ROLE_STORAGE[] = "storage";

// One axis of a window that slides over an activation.
typedef struct WindowAxis {
    int64_t size, stride, dilation;
    int64_t pad_before, pad_after; // zero padding of the activation
} WindowAxis;
enum { MAX_WINDOW_RANK = 3 };

// Describes the im2col rows that a weight multiplies. The weight has an output channel axis, an
// input channel axis, and then the window axes, if any. Each window position produces one row.
typedef struct Im2colSpec {
    Value *input, *weight;
    int outputs;                // the output channel axis of the weight
    int64_t input_channel_axis; // may be negative; the window axes follow it
    int64_t groups;             // number of independent, equally sized channel groups
    int window_rank;
    WindowAxis window[MAX_WINDOW_RANK];

    int64_t rows; // approximate number of rows to collect from the samples
    int64_t span; // GPTQ block size: max weights per output channel that compensate each other
} Im2colSpec;

typedef struct QuantSpec {
    QuantSpecKind kind;
    QuantScheme scheme;
    Value *value;
    QuantParameters fixed; // overrides the computed parameters, unless its scale is nullptr
    bool has_range;        // whether `range` overrides the computed range
    Range range;

    bool per_row; // a dynamic activation has a scale for each row, and this fixed zero point:
    uint8_t row_zero_point;

    DType float_type; // the type that the node reads or writes, or DTYPE_UNKNOWN

    bool optional;  // an output that is quantized only for the consumers that require it
    bool dedicated; // an input that shares its Q and DQ with no other consumer

    Value *source, *weight;
    bool includes_range; // whether the shared range includes the range of `value`

    Grouping grouping;
    int pair_axis;
    bool unrounded;           // the constant stays float, and a Q follows it
    const Im2colSpec *im2col; // enables rounding with samples; may be nullptr
    const char *algorithm;    // of that rounding; nullptr for the default
    const char *role;         // the use of the quantized tensor, for `lower` rules; or nullptr
} QuantSpec;

static inline bool is_static_spec(const QuantSpec *spec) {
    return spec && (spec->kind == SPEC_STATIC || spec->kind == SPEC_SHARED);
}

// Whether `spec` describes an activation that can pass between two nodes in the specified format.
static inline bool is_propagatable_spec(const QuantSpec *spec) {
    return is_static_spec(spec) ||
           (spec && spec->kind == SPEC_FLOAT_CAST && !spec->value->constant);
}
