// Starts from the smallest formats, and repeats the upgrade that removes the most error per byte.
// Until the first upgrade that does not fit, that gives the optimum for the size so far.
#include "runtime/passes/mixed_precision/budget_allocation.h"

typedef struct Upgrade {
    size_t weight, format;
    double extra_bytes, efficiency; // the latter is the error that it removes per byte
} Upgrade;

static size_t find_smallest_format(const FormatCost *costs, size_t format_count) {
    size_t best = 0;
    for (size_t format = 1; format < format_count; format++)
        if (costs[format].bytes < costs[best].bytes ||
            (costs[format].bytes == costs[best].bytes && costs[format].error < costs[best].error))
            best = format;
    return best;
}

double allocate_formats(const FormatCost *costs, size_t weight_count, size_t format_count,
                        double max_bytes, size_t *choices) {
    double total_bytes = 0;
    for (size_t weight = 0; weight < weight_count; weight++) {
        choices[weight] = find_smallest_format(costs + weight * format_count, format_count);
        total_bytes += costs[weight * format_count + choices[weight]].bytes;
    }
    for (;;) {
        Upgrade best = {};
        for (size_t weight = 0; weight < weight_count; weight++) {
            const FormatCost *row = costs + weight * format_count, current = row[choices[weight]];
            for (size_t format = 0; format < format_count; format++) {
                double extra_bytes = row[format].bytes - current.bytes;
                if (extra_bytes <= 0 || total_bytes + extra_bytes > max_bytes) continue;
                double efficiency = (current.error - row[format].error) / extra_bytes;
                if (efficiency > best.efficiency)
                    best = (Upgrade){.weight = weight,
                                     .format = format,
                                     .extra_bytes = extra_bytes,
                                     .efficiency = efficiency};
            }
        }
        if (best.efficiency == 0) return total_bytes;
        choices[best.weight] = best.format;
        total_bytes += best.extra_bytes;
    }
}
