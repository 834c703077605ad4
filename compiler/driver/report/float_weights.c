#include "compiler/driver/report/float_weights.h"

enum { MAX_UNREPORTED_PERCENT = 5, MAX_WEIGHTS_IN_TEXT = 5, MAX_WEIGHTS_IN_JSON = 100 };

typedef Vec(const FloatWeight *) FloatWeightList;

// Weights of equal size keep their order.
static int compare_weight_sizes(const void *left, const void *right) {
    const FloatWeight *a = *(const FloatWeight *const *)left,
                      *b = *(const FloatWeight *const *)right;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

// Returns at most `max_count` weights, the largest first.
static FloatWeightList select_reported_weights(Arena *arena, const WeightCoverage *coverage,
                                               size_t max_count) {
    FloatWeightList weights = {};
    if (100 * coverage->float_bytes <= MAX_UNREPORTED_PERCENT * coverage->total_bytes)
        return weights;
    EACH_REF (weight, coverage->float_weights) PUSH(arena, weights, weight);
    SORT(weights, compare_weight_sizes);
    if (weights.count > max_count) weights.count = max_count;
    return weights;
}

void add_float_weights(Text *summary, const WeightCoverage *coverage) {
    Arena *arena = summary->arena;
    FloatWeightList weights = select_reported_weights(arena, coverage, MAX_WEIGHTS_IN_TEXT);
    if (!weights.count) return;
    add_summary_row(summary, "coverage",
                    format(arena, "%s of %s of weights (%.0f%%) stay float",
                           format_size(arena, coverage->float_bytes),
                           format_size(arena, coverage->total_bytes),
                           100 * (double)coverage->float_bytes / (double)coverage->total_bytes));
    uint64_t omitted_bytes = coverage->float_bytes;
    EACH (weight, weights) {
        add_summary_row(summary, "",
                        format(arena, "'%s', %s, in %s: %s", weight->name,
                               format_size(arena, weight->bytes), weight->op, weight->reason));
        omitted_bytes -= weight->bytes;
    }
    size_t omitted_count = coverage->float_weights.count - weights.count;
    if (omitted_count)
        add_summary_row(
            summary, "",
            format(arena, "and %zu more, %s", omitted_count, format_size(arena, omitted_bytes)));
}

void describe_float_weights(Arena *arena, cJSON *json, const WeightCoverage *coverage) {
    FloatWeightList weights = select_reported_weights(arena, coverage, MAX_WEIGHTS_IN_JSON);
    if (!weights.count) return;
    cJSON *object = cJSON_AddObjectToObject(json, "float_weights");
    cJSON_AddNumberToObject(object, "bytes", (double)coverage->float_bytes);
    cJSON_AddNumberToObject(object, "total_bytes", (double)coverage->total_bytes);
    cJSON *largest = cJSON_AddArrayToObject(object, "largest");
    EACH (weight, weights) {
        cJSON *entry = json_append_object(largest);
        cJSON_AddStringToObject(entry, "name", weight->name);
        cJSON_AddNumberToObject(entry, "bytes", (double)weight->bytes);
        cJSON_AddStringToObject(entry, "op", weight->op);
        cJSON_AddStringToObject(entry, "reason", weight->reason);
    }
}
