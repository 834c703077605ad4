// The accuracy-aware mixed-precision search.
#pragma once

#include "runtime/passes/compilation.h"

// If there are validation samples, sets the precision level of each layer of the prepared model so
// that the quantized model meets --min-sqnr and --max-drop, and fills in `accuracy`.
bool search_precisions(Compilation *compilation);

// Returns the text of a rule file that reproduces the threshold, the precision fallbacks and the
// weight formats.
const char *export_precision_rules(Arena *arena, const Compilation *compilation);
