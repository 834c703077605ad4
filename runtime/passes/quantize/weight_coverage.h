// Finds the weights that quantization leaves in float.
#pragma once

#include "runtime/passes/quantize/solve.h"

typedef struct FloatWeight {
    const char *name;
    uint64_t bytes;
    const char *op; // of the first consumer that reads it as floats
    const char *reason;
} FloatWeight;

// The first two sizes are those before quantization.
struct WeightCoverage {
    uint64_t total_bytes, float_bytes;
    uint64_t block_weight_count,
        block_weight_bytes;         // in blocks: the elements, and their stored size
    Vec(FloatWeight) float_weights; // in the order of their consumers
};

// Reads the inputs of the nodes, so it must be called before Q and DQ are inserted.
WeightCoverage measure_weight_coverage(Context *context, Arena *arena, Decisions decisions);
