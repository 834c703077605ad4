// The passes that accept or reject a model.
#pragma once

#include "runtime/passes/compilation.h"

// Fails early if the input model violates a limit of the target that no rule can fix.
bool check_input_limits(Compilation *compilation);

// If the result was evaluated: checks --min-sqnr, measures the speed, and removes the outputs that
// the evaluation added.
bool check_accuracy(Compilation *compilation);
// Fails if the result exceeds --max-size.
bool check_size_limit(Compilation *compilation);
bool check_size_budget(Compilation *compilation);
// An unsupported node of the input model is a warning, since it may have a plugin or run on another
// device. An unsupported node that a rule created is an error.
bool check_target_support(Compilation *compilation);
// If the result was evaluated: warns about the quantized layers that the runtime executes in float.
bool check_integer_kernels(Compilation *compilation);
