// The passes that turn the prepared float model into the quantized one.
#pragma once

#include "runtime/passes/compilation.h"

// Fills in `solve_options` from the job and the options.
bool configure_solver(Compilation *compilation);
// Fails if an --include or --exclude glob matches no node.
bool check_node_selection(Compilation *compilation);

// Runs the stages from `lift` to `tidy`, and finalizes the model.
bool quantize_model(Compilation *compilation);

// A copy of `compilation` with a snapshot of `model`, on which a search can try other settings. The
// caller frees the arena of that snapshot.
Compilation fork_candidate(const Compilation *compilation, const Model *model);
