// Compares a float model with a quantized model from any quantizer. The outputs and the speed are
// measured on the uninstrumented models. The layers are measured in a separate pass, since exposing
// their values prevents the runtime from fusing nodes.
#pragma once

#include "runtime/passes/evaluate/accuracy.h"
#include "runtime/passes/evaluate/layer_errors.h"

typedef struct ModelComparison {
    Context *context;
    const char *float_path, *quantized_path; // for messages
    Model *original, *quantized;
    Accuracy accuracy; // the caller sets `samples` and `min_sqnr`

    // Results
    OperatorTraits traits;
    OutputSelection selection;
    LayerScores layers;
} ModelComparison;

// Checks that the same samples are valid for both models, and that their outputs correspond. False
// after `fail`.
bool check_interfaces(const ModelComparison *models);

// Measures the outputs that `globs` select, and the layers, with histograms for the
// `distribution_count` worst. `engine` holds the float model. False after `fail`.
bool compare_models(ModelComparison *models, Engine *engine, Strings globs,
                    size_t distribution_count);
