// A histogram with data-independent bin edges, so that counts merge exactly in any order.
//
// A bin holds the floats with the same sign, exponent and top 7 mantissa bits, so its relative
// width is under 0.8% regardless of outliers. Each sign has bins for the 24 octaves up to its
// maximum magnitude, and one underflow bin. Zeros are counted separately.
#pragma once

#include "runtime/quant/quant.h"

enum {
    OCTAVE_BINS = 128,
    OCTAVES = 24,
    BINS_PER_SIGN = 1 + OCTAVES * OCTAVE_BINS,
    MAX_LOWEST_OCTAVE = 255 - OCTAVES,
    ZERO_COUNTER_COUNT = 16,
    HISTOGRAM_BATCH = 2048,
};

typedef enum Sign { POSITIVE, NEGATIVE } Sign;

// A zeroed histogram is empty.
typedef struct Histogram {
    int lowest_octave[2]; // indexed by sign: the biased exponent of bin 1
    uint64_t zeros;
    // The bins of each sign by increasing magnitude, then ZERO_COUNTER_COUNT counters that count
    // the zeros of a batch round-robin. Zeros are often half of all values, and consecutive
    // increments of a single counter would form a dependency chain.
    uint64_t counts[2 * BINS_PER_SIGN + ZERO_COUNTER_COUNT];
} Histogram;

// Counts at most HISTOGRAM_BATCH finite values, all within `min_max`.
void histogram_add(Histogram *histogram, const float *values, size_t count, Range min_max);
void histogram_merge(Histogram *histogram, const Histogram *other);
// Replaces the counts of `sign` by those of `other`, and returns their sum.
uint64_t histogram_copy_counts(Histogram *histogram, const Histogram *other, Sign sign);

// Returns the lower edge of `bin` as a magnitude. Bin BINS_PER_SIGN gives the last upper edge.
float histogram_get_bin_edge(const Histogram *histogram, Sign sign, int bin);

static inline const uint64_t *histogram_get_counts(const Histogram *histogram, Sign sign) {
    return histogram->counts + (size_t)sign * BINS_PER_SIGN;
}
