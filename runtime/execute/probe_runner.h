// Runs samples through a model to observe its values, for calibration and weight rounding.
//
// A model with more weights than a budget runs in segments: all samples pass through one segment
// before the next is loaded, and the values between two segments are stored. Memory then follows
// the largest segment, and an observation of later values resumes where the previous one ended.
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/execute/executor.h"

enum { MAX_BATCH_SIZE = 32 }; // samples; the limit of ProbeEvent.run_index

typedef struct ProbeRunner ProbeRunner;

// The engine's model must be legalized (see legalize.h), and must not change afterwards. It owns
// the runner.
ProbeRunner *probe_runner_new(Engine *engine, Samples *samples);

typedef struct Observation {
    const char *phase; // for progress reports, or nullptr
    ProbeSet probes;
    // Called with `probes.user` for each value after each batch of `run_count` samples; or nullptr.
    void (*finish_batch)(void *user, size_t value_index, size_t run_count);
    bool overlap;           // two samples may run concurrently; otherwise they run in order
    bool skips_later_nodes; // the nodes after the last probed value need not run
    // Constants that the caller may replace before the next observation. That one then resumes just
    // before the first node that reads one of them.
    Values pending_constants;
} Observation;

// Runs every sample, and calls the probes. False after `fail`.
bool probe_runner_observe(ProbeRunner *runner, Observation observation);
