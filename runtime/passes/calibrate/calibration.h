// The calibration pass: statistics for the activations that rules may quantize, from samples and
// from ranges files. Each function returns false after `fail`.
#pragma once

#include "runtime/passes/compilation.h"

// Before `upgrade`: assigns keys to the values of the input model, and loads the job's ranges
// files.
bool load_ranges_files(Compilation *compilation);

// Between `upgrade` and `prepare`: assigns keys to the new values, and makes `prepare` create only
// activations that the ranges files contain. To do so it enables migration options and, if there
// are no samples, disables rules.
bool reconcile_with_ranges_files(Compilation *compilation);

// If there are samples: runs the `balance` stage, with the statistics that its rules read.
bool smooth_activations(Compilation *compilation);

// If the mode calibrates: fills in the statistics of the values that rules may quantize.
bool calibrate_model(Compilation *compilation);
// Otherwise, if the option `checks_overflow` is set: does so on any samples, for the f16 rules.
bool measure_float_ranges(Compilation *compilation);

// The float operands and results of the nodes that a `quantize` rule may match, with duplicates.
Values find_calibration_candidates(const Engine *engine);
// Allocates empty statistics for those values.
void select_calibrated_values(const Compilation *compilation);
