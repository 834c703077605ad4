// The interface of a rounding algorithm that uses samples. rounding.c does everything else: it
// collects and shares the Hessians within a memory budget, and caches the results.
#pragma once

#include "runtime/passes/rounding/hessian.h"
#include "runtime/passes/rounding/rounding.h"
#include "runtime/tensor/spill.h"

typedef struct RoundingResources {
    Context *context;
    Pool *pool;          // has `context->threads` threads
    SpillStore *results; // for the tensors of a result that were expensive to compute
} RoundingResources;

struct RoundingAlgorithm {
    const char *name; // the value of the argument `algorithm` of the builtin `refined`
    // A layer that this rejects keeps its round-to-nearest result, and needs no Hessian.
    bool (*supports_layer)(const LinearLayer *layer);
    // Replaces `layer->result` and returns true if that reduces the error on the holdout rows.
    // `hessian` is usable.
    bool (*round_layer)(RoundingResources resources, const Hessian *hessian, LinearLayer *layer);
};

extern const RoundingAlgorithm gptq_algorithm;
