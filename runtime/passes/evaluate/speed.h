// The speed of a quantized model relative to the float model, on this machine.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/engine/engine.h"

// For each model, the least CPU time of several single-threaded runs on one sample.
typedef struct Speed {
    double float_seconds, seconds;
    // For a causal language model, the run above is a prefill of this many tokens; otherwise 0.
    size_t prefill_length;
    double float_step_seconds, step_seconds; // of its one-token step; 0 if that cannot run
} Speed;

// Times two legalized models. Unless they run in segments, it alternates between them, so that the
// machine's load affects both alike. With the engine's option `warns_if_slower`, a result that is
// slower beyond noise is profiled, and a warning names the layers responsible. False after `fail`.
bool measure_speed(Engine *engine, const Model *original, const Model *quantized, Samples *samples,
                   Speed *speed);
