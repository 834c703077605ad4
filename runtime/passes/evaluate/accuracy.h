// The accuracy of the quantized model relative to the float model, and the precision fallbacks that
// were needed to meet the SQNR threshold.
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/passes/evaluate/evaluator.h"
#include "runtime/passes/evaluate/speed.h"

// An option that a search has set for one node, such as a higher precision level.
typedef struct NodeSetting {
    size_t node_index; // in the prepared model, and so in the compilation's decisions
    const char *op;
    const char *output_name; // of the node's first present output
    size_t slot;             // the index of that output
    const Option *option;
    const char *choice; // the value of a string option; nullptr if a bool option is true
} NodeSetting;
typedef Vec(NodeSetting) NodeSettings;

typedef struct Accuracy {
    Samples *samples;            // nullptr if nothing was measured
    bool is_validated;           // `samples` were not used for calibration
    Samples *calibration_subset; // added to a full evaluation; or nullptr
    Evaluation evaluation;
    Speed speed;
    Strings unmeasurable; // the outputs that have no float signal
    double min_sqnr;      // the SQNR threshold in dB; -INFINITY if there is none
    const char *goal;     // the flags that the fallbacks meet, such as "--min-sqnr 20"
    NodeSettings fallbacks;
    const Model *prepared_model; // legalized; its inner values match those of the result

    // From the mixed-precision search, until check_accuracy releases `arena`.
    Arena *arena;
    Evaluator *evaluator;
    size_t output_count;  // number of model outputs, before the evaluated inner values were added
    double initial_error; // with no fallback
} Accuracy;

// Checks that the scores meet `min_sqnr`. With `requires_measurement`, an output that could not be
// measured also fails the check. False after `fail`.
bool accuracy_check(Context *context, const Accuracy *accuracy, bool requires_measurement);

// Adds the outputs for which no evaluated value had a signal to `unmeasurable`.
void accuracy_add_blank_outputs(Arena *arena, Accuracy *accuracy);
// Warns about the outputs that could not be evaluated, or whose shape changed.
void report_accuracy_warnings(Context *context, const Accuracy *accuracy);

// `engine` must outlive the result.
OperatorTraits get_operator_traits(Engine *engine);
