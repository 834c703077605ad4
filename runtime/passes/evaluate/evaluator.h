// The error of a candidate model, as one number that a search can compare with a limit.
#pragma once

#include "runtime/passes/evaluate/baseline.h"
#include "runtime/passes/evaluate/metric.h"

typedef struct Evaluation {
    Comparison comparison; // the selected tensors' scores on the validation samples
    // Of the worst evaluated value. The mean is that of the validation samples.
    ErrorEstimate error;
    const Score *worst; // by its mean; nullptr if no evaluated value has a signal
} Evaluation;

// Fills in `error` and `worst` from the comparison alone.
void summarize_comparison(Arena *arena, Evaluation *evaluation);

typedef struct Evaluator Evaluator;

typedef struct EvaluatorOptions {
    BaselineOptions baseline;
    Samples *validation;
    Samples *calibration; // further samples, which the candidates were fitted to; or nullptr
    double max_error;
} EvaluatorOptions;

// Loads the float model. The evaluator borrows what the options point to, and lasts until `arena`
// is freed. Its results live in the context. nullptr after `fail`.
Evaluator *evaluator_new(EvaluatorOptions options, Arena *arena);

// Each function returns false after `fail`.

// On the validation samples alone.
bool evaluate_validation(Evaluator *evaluator, const Model *model, Evaluation *evaluation);

// The same, but unless the model is far from the limit, the calibration samples narrow or widen the
// confidence interval.
bool evaluate_full(Evaluator *evaluator, const Model *model, Evaluation *evaluation);

// An estimate from a few samples, in which the errors of separate layers add up. It uses the first
// validation samples and the scale of the first evaluate_full, which must have been called.
bool evaluate_subset(Evaluator *evaluator, const Model *model, size_t sample_count, double *error);

// Makes evaluate_subset use the samples that had the most error in the last evaluate_full, and the
// scale of that evaluation.
void evaluator_focus(Evaluator *evaluator, size_t sample_count);

// See baseline_unload.
const Model *evaluator_unload_baseline(Evaluator *evaluator);
