// How much the rounding of each weight adds to the error of the model's outputs, for --size-budget.
// Private to this directory.
#pragma once

#include "runtime/passes/compilation.h"

// One input of a node that reads a weight.
typedef struct WeightUse {
    size_t node_index, slot;
    const Tensor *rounded; // the input after rounding to the reference format
} WeightUse;

// A weight, with all the nodes that read it or its transpose.
typedef struct BudgetWeight {
    Vec(WeightUse) uses;
    bool is_refined;    // it will be rounded with samples
    double sensitivity; // the output error that the reference format causes
} BudgetWeight;
typedef Vec(BudgetWeight *) BudgetWeights;

// Sets the `sensitivity` of `weights`, which are in the order of their first use. It is measured on
// `samples`, or estimated if that is nullptr. False after `fail`.
bool find_weight_sensitivities(const Compilation *compilation, Samples *samples,
                               BudgetWeights weights, Arena *arena);
