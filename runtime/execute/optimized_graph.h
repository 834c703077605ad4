// The graph that the runtime executes for a model, after its own optimizations.
#pragma once

#include "runtime/execute/segmentation.h"

typedef struct OptimizedGraphVisitor {
    // `optimized` has no inferred types, and is valid during the call.
    void (*visit)(void *user, const Model *optimized);
    void *user;
} OptimizedGraphVisitor;

// Visits that graph for each segment of the finalized `model`. With `fuses_signed_activations`, the
// optimizer treats s8 activations as on Arm, and otherwise as on x86. False after `fail`.
bool visit_optimized_graphs(const Model *model, Segmentation segmentation,
                            bool fuses_signed_activations, OptimizedGraphVisitor visitor);
