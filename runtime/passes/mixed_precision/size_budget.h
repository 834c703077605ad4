// --size-budget: the format of each weight, for the least error within a size.
#pragma once

#include "runtime/passes/compilation.h"

// If there is a budget, sets the option `weight_format` on each node of the prepared model that
// reads a weight, and fills in `weight_formats`.
bool fit_size_budget(Compilation *compilation);
