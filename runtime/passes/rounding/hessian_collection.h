// Runs the samples through the model, to accumulate Hessians. For sequential rounding, it runs a
// second copy whose weights are replaced as they are rounded, and takes the rows from that copy and
// their errors from the difference. Private to runtime/passes/rounding.
#pragma once

#include "runtime/passes/rounding/hessian.h"
#include "runtime/passes/rounding/rounding.h"

typedef struct HessianInput {
    const Im2colSpec *im2col;
    Hessian *hessian;
} HessianInput;
typedef Vec(HessianInput) HessianInputs;

typedef struct HessianCollector HessianCollector;

// Returns nullptr after `fail`.
HessianCollector *hessian_collector_new(const Engine *engine, RounderOptions options);
void hessian_collector_free(HessianCollector *collector);

// Runs the samples as far as the last of `inputs`. In a large model, it resumes near the end of the
// previous call, so calls in execution order run each layer about once. Returns false after `fail`.
bool collect_hessians(HessianCollector *collector, HessianInputs inputs);

// The remaining functions are for sequential rounding.

// Whether the rows of `im2col` can have input errors, after the replacements so far.
bool can_collect_input_errors(const HessianCollector *collector, const Im2colSpec *im2col);
// Makes later calls of collect_hessians run `layer` with its `result`.
void replace_layer_weight(HessianCollector *collector, const LinearLayer *layer);
