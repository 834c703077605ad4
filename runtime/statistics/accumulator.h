// The definition of Statistics, and the functions that accumulate them. Private to
// runtime/statistics and runtime/passes/calibrate. No function here allocates.
#pragma once

#include "runtime/statistics/histogram.h"
#include "runtime/statistics/statistics.h"
#include "runtime/tensor/array.h"

#include <math.h>

#define EMPTY_RANGE ((Range){INFINITY, -INFINITY})

// Exponential moving averages of the per-sample minimum and maximum. `first_low` and `first_high`
// are those of the first sample, and are needed to append this average to another.
typedef struct MovingAverage {
    uint64_t count;
    double first_low, first_high, low, high;
} MovingAverage;

typedef struct ChannelStatistics {
    int axis;
    size_t count;
    float *array_abs_max;                  // scratch space
    float (*top_k_abs_max)[CHANNEL_TOP_K]; // for each channel, in descending order
    double *square_sums;
    size_t array_count, element_count; // the latter in each channel
    bool has_shape_mismatch;           // some array did not have `count` channels along `axis`
} ChannelStatistics;

struct Statistics {
    RangeChoice choice;
    Range min_max;
    uint64_t element_count, non_finite;
    MovingAverage average;
    Histogram *histogram;        // nullptr if no method needs it
    ChannelStatistics *channels; // nullptr unless a rule requested it; neither merged nor saved
};

// Returns empty statistics. `histogram` must be empty or nullptr.
Statistics statistics_create_empty(RangeChoice choice, Histogram *histogram);

// Accumulates `count` elements of a float array, starting at index `first`. Returns the minimum and
// maximum of the finite ones.
Range statistics_add(Statistics *statistics, const Array *array, size_t first, size_t count);
void statistics_add_channels(Statistics *statistics, const Array *array);
// Updates the moving average with `min_max`, the range of one whole sample. Must be called in
// sample order.
void statistics_end_sample(Statistics *statistics, Range min_max);

// Accumulates `later` into `statistics`. `later` must have a histogram if `statistics` has one.
void statistics_merge(Statistics *statistics, const Statistics *later);

// For each sign that occurs in `statistics`, copies the histogram counts from `source`, and counts
// the remaining finite elements as zeros. Returns false if the ranges or element counts of the two
// are inconsistent with that. Both must have histograms.
bool statistics_derive_histogram(Statistics *statistics, const Statistics *source);

bool method_needs_histogram(RangeMethod method);
