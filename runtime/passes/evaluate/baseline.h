// Running a float model and its quantized forms on the same samples.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/execute/segmentation.h"
#include "runtime/passes/evaluate/output_selection.h"

typedef struct Baseline Baseline;

typedef struct BaselineOptions {
    const Model *model; // finished, with the selection's values and padding mask as outputs
    const OutputSelection *selection;
    Segmentation segmentation;
    bool
        stops_at_mismatch; // stop at an evaluated value's shape mismatch, which fails any threshold
    bool frees_activations; // see ExecutorOptions
} BaselineOptions;

// The baseline borrows its arguments, and lasts until `arena` is freed. It caches the float outputs
// while they fit a fixed budget, and computes them again otherwise; see model_runner.h.
Baseline *baseline_new(BaselineOptions options, Samples *samples, Arena *arena);

// Loads the float model now. False after `fail`.
bool baseline_load(Baseline *baseline);

typedef struct Comparison {
    Scores scores;
    // The runtime's message, if it loaded the quantized model but could not run some sample. That
    // sample and all later ones then count as shape mismatches.
    const char *run_error;
} Comparison;

// Runs a finished model on the first `sample_count` samples, with every f16 tensor rounded. The
// result, in `arena`, has a score for each of `specifications`, which name outputs of both models.
// False after `fail`.
bool baseline_compare(Baseline *baseline, const Model *model, Scores specifications,
                      size_t sample_count, Arena *arena, Comparison *comparison);

// Releases the float model's session until it is needed again, and returns that model.
const Model *baseline_unload(Baseline *baseline);
