#pragma once

#include "runtime/support/arena.h"

// The lower of the two middle values if `count` is even, and 0 if it is 0.
double find_median(Arena *scratch, const double *values, size_t count);
// The same in place, for code that cannot use an arena.
double sort_and_find_median(double *values, size_t count);
