#include "runtime/statistics/accumulator.h"
#include "tests/unit/tap.h"

enum { COUNT = 200000 };

static const QuantScheme U8 = {DTYPE_U8}, S8 = {DTYPE_S8, true}, S4 = {DTYPE_S4, true};

static double sample_uniform(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return ((double)(*state >> 11) + 0.5) / 0x1p53;
}

static float *sample_gaussian(Context *context, uint64_t seed) {
    float *values = NEW_ARRAY(context->arena, float, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        double radius = sqrt(-2 * log(sample_uniform(&seed)));
        values[i] = (float)(radius * cos(2 * M_PI * sample_uniform(&seed)));
    }
    return values;
}

static void add_sample(Statistics *statistics, float *values, size_t count) {
    Array array = {.name = "x", .type = DTYPE_F32, .shape = {1, {(int64_t)count}}, .data = values};
    statistics_end_sample(statistics, statistics_add(statistics, &array, 0, count));
}

static Statistics *make_statistics(Context *context, float *values, size_t count) {
    Statistics *statistics = statistics_new(context, (RangeChoice){}, true);
    add_sample(statistics, values, count);
    return statistics;
}

static Range estimate_range(Context *context, const Statistics *statistics, RangeMethod method,
                            QuantScheme scheme) {
    return statistics_estimate_range(context, statistics, (RangeChoice){method}, scheme);
}

static bool is_range(Range range, float low, float high) {
    return range.low == low && range.high == high;
}

static void test_min_max(Context *context) {
    Statistics *odd = make_statistics(context, (float[]){NAN, 2, -INFINITY, -3, INFINITY, -NAN}, 6);
    OK(is_range(statistics_get_min_max(odd), -3, 2) && statistics_get_non_finite_count(odd) == 4,
       "NaN and infinity are counted and excluded");
    OK(!statistics_has_finite_values(make_statistics(context, (float[]){NAN}, 1)),
       "an all-NaN array has no finite values");
    OK(!statistics_has_finite_values(make_statistics(context, (float[]){1}, 0)),
       "an empty array has no finite values");

    Statistics *halves = statistics_new(context, (RangeChoice){}, false);
    statistics_add(halves,
                   &(Array){.name = "x",
                            .type = DTYPE_F16,
                            .shape = {1, {3}},
                            .data = (uint16_t[]){0xc000, 0x3800, 0x7c00}},
                   0, 3);
    OK(is_range(statistics_get_min_max(halves), -2, 0.5f) &&
           statistics_get_non_finite_count(halves) == 1,
       "f16");
}

static void test_degenerate_values(Context *context) {
    float cases[][2] = {{0, -0.0f}, {5, 5}, {-7, -7}, {1e-45f, 0}, {-3.4e38f, 3.4e38f}, {100, 101}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Statistics *statistics = make_statistics(context, cases[i], 2);
        Range extent = statistics_get_min_max(statistics);
        bool kept = true;
        for (RangeMethod method = METHOD_MINMAX; method <= METHOD_MSE; method++) {
            Range range = estimate_range(context, statistics, method, i % 2 ? U8 : S8);
            kept &= fabsf(range.low - extent.low) <= 0.03f * fabsf(extent.low) &&
                    fabsf(range.high - extent.high) <= 0.03f * fabsf(extent.high);
        }
        OK(kept, "every method keeps the two values %g and %g", cases[i][0], cases[i][1]);
    }
}

static void test_merging(Context *context) {
    enum { PARTS = 8, PART = COUNT / PARTS };
    float *values = sample_gaussian(context, 1);
    const float scales[PARTS] = {1, 1e-30f, 300, 1e-3f, 0, 1e9f, 7, 1e12f};
    for (size_t i = 0; i < COUNT; i++) values[i] *= scales[i / PART];

    RangeChoice choice = {METHOD_MOVING_AVERAGE, .averaging_constant = 0.25};
    Statistics *whole = statistics_new(context, choice, true);
    Statistics *halves[] = {statistics_new(context, choice, true),
                            statistics_new(context, choice, true)};
    Statistics *backwards = statistics_new(context, choice, true);
    for (size_t part = 0; part < PARTS; part++) {
        add_sample(whole, values + part * PART, PART);
        add_sample(halves[part >= 3], values + part * PART, PART);
        statistics_merge(backwards,
                         make_statistics(context, values + (PARTS - 1 - part) * PART, PART));
    }
    statistics_merge(halves[0], halves[1]);
    OK(!memcmp(whole->histogram, halves[0]->histogram, sizeof(Histogram)) &&
           !memcmp(whole->histogram, backwards->histogram, sizeof(Histogram)),
       "histograms merge exactly, in any order");

    uint64_t total = whole->histogram->zeros;
    for (size_t i = 0; i < COUNT_OF(whole->histogram->counts); i++)
        total += whole->histogram->counts[i];
    OK(total == COUNT && whole->histogram->zeros == PART,
       "a merged histogram counts every element once");

    Range one = statistics_estimate_range(context, whole, choice, U8);
    OK(is_range(statistics_estimate_range(context, halves[0], choice, U8), one.low, one.high),
       "moving averages merge in order");
}

static void test_moving_average(Context *context) {
    RangeChoice choice = {METHOD_MOVING_AVERAGE, .averaging_constant = 0.5};
    Statistics *statistics = statistics_new(context, choice, false);
    add_sample(statistics, (float[]){-8, 8}, 2);
    add_sample(statistics, (float[]){NAN}, 1);
    add_sample(statistics, (float[]){0, 4}, 2);
    add_sample(statistics, (float[]){-2, 2}, 2);
    OK(is_range(statistics_estimate_range(context, statistics, choice, U8), -3, 4),
       "a moving average");
}

static double compute_squared_error(const float *values, Range range, QuantScheme scheme) {
    Range integers = quant_get_quantized_range(scheme);
    double span = scheme.symmetric ? 2 * fmaxf(-range.low, range.high) : range.high - range.low;
    double step = span / (integers.high - integers.low), sum = 0;
    double zero = scheme.symmetric ? 0 : integers.low - round(range.low / step);
    for (size_t i = 0; i < COUNT; i++) {
        double integer = fmin(fmax(round(values[i] / step) + zero, integers.low), integers.high);
        double error = (integer - zero) * step - values[i];
        sum += error * error;
    }
    return sum;
}

static void test_squared_error(Context *context, const char *name, float *values,
                               QuantScheme scheme) {
    Statistics *statistics = make_statistics(context, values, COUNT);
    Range extent = statistics_get_min_max(statistics);
    double best = INFINITY;
    for (int i = 1; i <= 40; i++) {
        Range tried = {extent.low * (float)i / 40, extent.high * (float)i / 40};
        best = fmin(best, compute_squared_error(values, tried, scheme));
    }
    double found = compute_squared_error(
        values, estimate_range(context, statistics, METHOD_MSE, scheme), scheme);
    OK(found < 1.05 * best, "mse on %s has %.3f times the error of a search on the data", name,
       found / best);
}

static void test_clipping(Context *context) {
    float *values = sample_gaussian(context, 2);
    test_squared_error(context, "4 bits", values, S4);
    test_squared_error(context, "8 bits", values, U8);

    Statistics *plain = make_statistics(context, values, COUNT);
    Range extent = statistics_get_min_max(plain);
    Range range =
        statistics_estimate_range(context, plain, (RangeChoice){METHOD_PERCENTILE, 99}, S8);
    OK(fabs(range.high - 2.576) < 0.03 && range.low == -range.high, "99%% lies within 2.576 sigma");
    range = statistics_estimate_range(context, plain, (RangeChoice){METHOD_PERCENTILE, 100}, S8);
    OK(is_range(range, extent.low, extent.high), "the 100th percentile is the min-max range");
    for (RangeMethod method = METHOD_ENTROPY; method <= METHOD_MSE; method++) {
        OK(is_range(estimate_range(context, plain, method, (QuantScheme){DTYPE_F8E4M3, true}),
                    extent.low, extent.high) &&
               is_range(estimate_range(context, plain, method, (QuantScheme){DTYPE_U16}),
                        extent.low, extent.high),
           "method %d clips nothing for fp8 or 16 bits", method);
    }

    for (int exponent = 2; exponent <= 6; exponent += 2) {
        float outlier = powf(10, (float)exponent);
        values[0] = outlier;
        Statistics *spoiled = make_statistics(context, values, COUNT);
        for (RangeMethod method = METHOD_PERCENTILE; method <= METHOD_ENTROPY; method++) {
            range = estimate_range(context, spoiled, method, S8);
            OK(range.high > 3 && range.high < 6, "method %d clips an outlier of %g: %g", method,
               outlier, range.high);
        }
    }

    values[0] = 0;
    for (size_t i = 0; i < COUNT; i++) values[i] = fmaxf(values[i], 0);
    test_squared_error(context, "half zeros", values, (QuantScheme){DTYPE_U4});
    range = estimate_range(context, make_statistics(context, values, COUNT), METHOD_ENTROPY, U8);
    OK(range.low == 0 && range.high > 3.3, "zeros do not affect the entropy method: %g",
       range.high);
}

void run_tests(Context *context) {
    test_min_max(context);
    test_degenerate_values(context);
    test_merging(context);
    test_moving_average(context);
    test_clipping(context);
}
