// The calibration statistics of one activation. Their size is independent of the sample count.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/quant/quant.h"

typedef struct Statistics Statistics;

typedef enum RangeMethod {
    METHOD_MINMAX,
    METHOD_MOVING_AVERAGE,
    METHOD_PERCENTILE,
    METHOD_ENTROPY,
    METHOD_MSE,
} RangeMethod;

#define DEFAULT_PERCENTILE 99.999
#define DEFAULT_AVERAGING_CONSTANT 0.01

// A numeric member that is 0 takes its default.
typedef struct RangeChoice {
    RangeMethod method;
    double percentile;         // such as 99.999
    double averaging_constant; // the weight of each new sample in the moving average
} RangeChoice;

// "minmax", "moving-average", "percentile", "entropy", "mse"
bool parse_range_method(const char *name, RangeMethod *method);

// Creates empty statistics that collect the data for `choice`, or for all methods if
// `every_method`.
Statistics *statistics_new(Context *context, RangeChoice choice, bool every_method);

// Whether any finite element was observed. This is a precondition of statistics_get_min_max and
// statistics_estimate_range.
bool statistics_has_finite_values(const Statistics *statistics);
uint64_t statistics_get_non_finite_count(const Statistics *statistics);
// Returns the rounded mean element count per sample, or 0 if no sample was observed.
double statistics_get_mean_element_count(const Statistics *statistics);
// Returns the minimum and maximum finite elements.
Range statistics_get_min_max(const Statistics *statistics);
// Returns the range to quantize with `scheme`, which lies within the observed minimum and maximum.
// Returns that whole range if the statistics lack the data that `choice` needs.
Range statistics_estimate_range(Context *context, const Statistics *statistics, RangeChoice choice,
                                QuantScheme scheme);

// Enables collection of the absolute maximum and the RMS of each of the `count` channels along
// `axis`, which may be negative. Only the first call has an effect.
void statistics_enable_channels(Context *context, Statistics *statistics, int axis, size_t count);
bool statistics_has_channels(const Statistics *statistics);
// statistics_get_channel_abs_max returns nullptr unless collection was enabled with the same `axis`
// and `count`, and matching data was observed. It skips the `rank` largest samples of each channel,
// but at most half of the samples.
enum { CHANNEL_TOP_K = 4 };
const Tensor *statistics_get_channel_abs_max(Context *context, const Statistics *statistics,
                                             int axis, size_t count, size_t rank);
// Likewise, without skipping samples. Also returns nullptr if a channel has too few elements for
// its RMS to be more than noise.
enum { MIN_RMS_ELEMENTS = 256 };
const Tensor *statistics_get_channel_rms(Context *context, const Statistics *statistics, int axis,
                                         size_t count);

// The values that have statistics, in every graph, in the order in which they are computed.
Values collect_observed_values(const Model *model, Arena *arena);
