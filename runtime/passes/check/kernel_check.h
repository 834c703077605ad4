// Finds the quantized layers that the runtime executes in float, by reading its optimized graph.
#pragma once

#include "runtime/passes/check/target_check.h"

typedef struct KernelCheck {
    Findings findings;
    const char *skip_reason; // a message, if the runtime is missing or cannot load the model
} KernelCheck;

// Checks the engine's model, if the option `check_kernels` is set. The runtime is loaded only if
// the model has a dequantizing node. False after `fail`.
bool check_kernels(Engine *engine, KernelCheck *check);
