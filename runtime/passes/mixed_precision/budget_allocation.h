// Chooses one format for each weight, for the least total error within a size: a multiple-choice
// knapsack problem. It is independent of the model representation.
#pragma once

#include <stddef.h>

typedef struct FormatCost {
    double bytes, error;
} FormatCost;

// `costs` has a row of `format_count` elements for each weight. Stores the index of each weight's
// format in `choices`, and returns their total size. That exceeds `max_bytes` only if the smallest
// formats do.
double allocate_formats(const FormatCost *costs, size_t weight_count, size_t format_count,
                        double max_bytes, size_t *choices);
