#include "runtime/statistics/accumulator.h"
#include "runtime/statistics/range_estimators.h"

bool parse_range_method(const char *name, RangeMethod *method) {
    static const char *const names[] = {
        [METHOD_MINMAX] = "minmax",
        [METHOD_MOVING_AVERAGE] = "moving-average",
        [METHOD_PERCENTILE] = "percentile",
        [METHOD_ENTROPY] = "entropy",
        [METHOD_MSE] = "mse",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!string_equal(name, names[i])) continue;
        *method = (RangeMethod)i;
        return true;
    }
    return false;
}

bool method_needs_histogram(RangeMethod method) {
    return method != METHOD_MINMAX && method != METHOD_MOVING_AVERAGE;
}

static RangeChoice apply_defaults(RangeChoice choice) {
    if (choice.percentile == 0) choice.percentile = DEFAULT_PERCENTILE;
    if (choice.averaging_constant == 0) choice.averaging_constant = DEFAULT_AVERAGING_CONSTANT;
    return choice;
}

Statistics *statistics_new(Context *context, RangeChoice choice, bool every_method) {
    bool needs_histogram = every_method || method_needs_histogram(choice.method);
    Statistics *statistics = NEW(context->arena, Statistics);
    *statistics = statistics_create_empty(
        apply_defaults(choice), needs_histogram ? NEW(context->arena, Histogram) : nullptr);
    return statistics;
}

bool statistics_has_finite_values(const Statistics *statistics) {
    return statistics->min_max.low <= statistics->min_max.high;
}

uint64_t statistics_get_non_finite_count(const Statistics *statistics) {
    return statistics->non_finite;
}

double statistics_get_mean_element_count(const Statistics *statistics) {
    uint64_t sample_count = statistics->average.count;
    return sample_count ? round((double)statistics->element_count / (double)sample_count) : 0;
}

Range statistics_get_min_max(const Statistics *statistics) {
    return statistics->min_max;
}

static Range clamp_range(Range range, Range min_max) {
    return (Range){.low = fminf(fmaxf(range.low, min_max.low), min_max.high),
                   .high = fminf(fmaxf(range.high, min_max.low), min_max.high)};
}

static Range estimate_from_histogram(Arena *scratch, const Statistics *statistics,
                                     RangeChoice choice, QuantScheme scheme) {
    const Distribution *distribution =
        distribution_new(scratch, statistics->histogram, statistics->min_max);
    if (choice.method == METHOD_PERCENTILE)
        return estimate_percentile_range(distribution, choice.percentile);
    // The error of a float format is relative to the value, so clipping has no benefit.
    if (dtype_is_minifloat(scheme.type)) return statistics->min_max;
    Range quantized_range = quant_get_quantized_range(scheme);
    UniformGrid grid = {.steps = quantized_range.high - quantized_range.low,
                        .symmetric = scheme.symmetric};
    return choice.method == METHOD_ENTROPY ? estimate_entropy_range(scratch, distribution, grid)
                                           : estimate_mse_range(distribution, grid);
}

Range statistics_estimate_range(Context *context, const Statistics *statistics, RangeChoice choice,
                                QuantScheme scheme) {
    Range range = statistics->min_max;
    if (choice.method == METHOD_MOVING_AVERAGE && statistics->average.count) {
        // After a merge, `low` can exceed `high`.
        float low = (float)statistics->average.low, high = (float)statistics->average.high;
        range = (Range){.low = fminf(low, high), .high = fmaxf(low, high)};
    } else if (method_needs_histogram(choice.method) && statistics->histogram) {
        Arena *scratch = arena_new(context->arena);
        range = estimate_from_histogram(scratch, statistics, apply_defaults(choice), scheme);
        arena_free(scratch);
    }
    return clamp_range(range, statistics->min_max);
}

Values collect_observed_values(const Model *model, Arena *arena) {
    Values values = model_collect_values(model, arena), observed = {};
    EACH (value, values)
        if (value->statistics && !value->constant) PUSH(arena, observed, value);
    return observed;
}
