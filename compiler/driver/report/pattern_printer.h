// Prints a subgraph as a rule that matches it, with an example.
#pragma once

#include "runtime/engine/engine.h"

// `nodes` are in topological order, and the last one computes `output`. The rule rebuilds the nodes
// that it matches. `inputs` get the first variable names. False after `fail`.
bool print_pattern_rule(Text *text, const Engine *engine, Nodes nodes, Values inputs,
                        const Value *output);
