#include "runtime/statistics/range_estimators.h"

#include "runtime/tensor/kernel.h"

#include <math.h>

// The ratio between consecutive candidate limits of a search.
#define SEARCH_RATIO 0.98

// Tails -------------------------------------------------------------------------------------------

typedef struct Bin {
    double low, high;
    double count, sum, square_sum; // moments of the magnitudes in this bin and all later ones
} Bin;

// The magnitudes of one sign. `bins` has the `count` non-empty bins, then an empty sentinel.
typedef struct MagnitudeBins {
    Bin *bins;
    size_t count;
    double max_magnitude;
} MagnitudeBins;

struct Distribution {
    MagnitudeBins sides[2];
    double zero_count, nonzero_count, max_magnitude;
};

static MagnitudeBins magnitude_bins_new(Arena *arena, const Histogram *histogram, Sign sign,
                                        float min_value, float max_value) {
    const uint64_t *counts = histogram_get_counts(histogram, sign);
    MagnitudeBins side = {.max_magnitude = fmaxf(max_value, 0)};
    for (int i = 0; i < BINS_PER_SIGN; i++) side.count += counts[i] != 0;
    side.bins = NEW_ARRAY(arena, Bin, side.count + 1);

    Bin *next = &side.bins[side.count];
    for (int i = BINS_PER_SIGN; i-- > 0;) {
        if (!counts[i]) continue;
        double low = histogram_get_bin_edge(histogram, sign, i);
        double high = histogram_get_bin_edge(histogram, sign, i + 1);
        if (low < min_value) low = min_value;
        if (high > side.max_magnitude) high = side.max_magnitude;
        double count = (double)counts[i], middle = (low + high) / 2;
        next[-1] = (Bin){.low = low,
                         .high = high,
                         .count = next->count + count,
                         .sum = next->sum + count * middle,
                         .square_sum = next->square_sum + count * middle * middle};
        next--;
    }
    return side;
}

const Distribution *distribution_new(Arena *arena, const Histogram *histogram, Range min_max) {
    MagnitudeBins positive =
        magnitude_bins_new(arena, histogram, POSITIVE, min_max.low, min_max.high);
    MagnitudeBins negative =
        magnitude_bins_new(arena, histogram, NEGATIVE, -min_max.high, -min_max.low);
    return BOX(arena, Distribution, .sides = {positive, negative},
               .zero_count = (double)histogram->zeros,
               .nonzero_count = positive.bins->count + negative.bins->count,
               .max_magnitude = fmax(positive.max_magnitude, negative.max_magnitude));
}

// Returns the first bin whose upper edge exceeds `limit`, or the sentinel.
static const Bin *find_first_bin_above(const MagnitudeBins *side, double limit) {
    size_t low = 0, high = side->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (side->bins[middle].high > limit)
            high = middle;
        else
            low = middle + 1;
    }
    return &side->bins[low];
}

// Counts the magnitudes above `limit`, assuming a uniform distribution within each bin.
static double count_magnitudes_above(const Distribution *distribution, double limit) {
    double count = 0;
    for (Sign sign = POSITIVE; sign <= NEGATIVE; sign++) {
        const Bin *bin = find_first_bin_above(&distribution->sides[sign], limit);
        count += bin->count;
        if (bin->count > 0 && bin->low < limit)
            count -= (bin->count - bin[1].count) * (limit - bin->low) / (bin->high - bin->low);
    }
    return count;
}

// Returns the minimum limit that at most `count` magnitudes exceed. The binary search relies on
// positive floats being ordered like their bits.
static float find_tail_limit(const Distribution *distribution, double count) {
    uint32_t low = 0, high = bitcast_to_uint32((float)distribution->max_magnitude) & INT32_MAX;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (count_magnitudes_above(distribution, bitcast_to_float(middle)) <= count)
            high = middle;
        else
            low = middle + 1;
    }
    return bitcast_to_float(low);
}

static Range make_symmetric_range(double limit) {
    return (Range){.low = (float)-limit, .high = (float)limit};
}

// Percentile --------------------------------------------------------------------------------------

Range estimate_percentile_range(const Distribution *distribution, double percentile) {
    double total = distribution->zero_count + distribution->nonzero_count;
    float limit = find_tail_limit(distribution, total * (100 - percentile) / 100);
    // If nearly all elements are 0, the nonzero ones are the signal and must not be clipped.
    return make_symmetric_range(limit > 0 ? limit : distribution->max_magnitude);
}

// Entropy -----------------------------------------------------------------------------------------

enum { ENTROPY_BINS = 4096 };

// The maximum fraction of the nonzero elements to clip. The divergence depends on the number of
// clipped elements but not on their magnitudes, so a sharp peak can make it clip too many.
#define ENTROPY_MAX_CLIPPED_FRACTION 0.01

// Prefix sums over bins of equal width. `mass` is a fraction of the nonzero elements.
typedef struct PrefixSums {
    double mass, occupied, mass_log_mass;
} PrefixSums;

static double compute_x_log_x(double x) {
    return x > 0 ? x * log(x) : 0;
}

static const PrefixSums *resample_distribution(Arena *arena, const Distribution *distribution,
                                               double width) {
    PrefixSums *sums = NEW_ARRAY(arena, PrefixSums, ENTROPY_BINS + 1);
    for (int i = 1; i <= ENTROPY_BINS; i++) {
        double cumulative_mass =
            1 - count_magnitudes_above(distribution, i * width) / distribution->nonzero_count;
        double mass = cumulative_mass - sums[i - 1].mass;
        sums[i] = (PrefixSums){.mass = cumulative_mass,
                               .occupied = sums[i - 1].occupied + (mass > 0),
                               .mass_log_mass = sums[i - 1].mass_log_mass + compute_x_log_x(mass)};
    }
    return sums;
}

// Computes KL(P || Q). P is the first `bin_count` bins, with the clipped tail added to the last. Q
// has no tail, and distributes each level's mass uniformly over the bins in which P is nonzero.
static double compute_kl_divergence(const PrefixSums *sums, int bin_count, int levels) {
    double tail = 1 - sums[bin_count].mass, last = sums[bin_count].mass - sums[bin_count - 1].mass;
    double sum = sums[bin_count - 1].mass_log_mass + compute_x_log_x(last + tail);
    for (int level = 0; level < levels; level++) {
        const PrefixSums *begin = &sums[level * bin_count / levels];
        const PrefixSums *end = &sums[(level + 1) * bin_count / levels];
        double q = end->mass - begin->mass, p = q, occupied = end->occupied - begin->occupied;
        if (level == levels - 1) {
            p += tail;
            occupied += last <= 0 && tail > 0;
        }
        // An empty level that receives the tail gets a high but finite cost, because the tail may
        // be a single distant outlier.
        if (p > 0) sum -= p * log(fmax(q, p * 1e-6) / fmax(occupied, 1));
    }
    return sum;
}

Range estimate_entropy_range(Arena *scratch, const Distribution *distribution, UniformGrid grid) {
    bool one_sided = !distribution->sides[POSITIVE].count || !distribution->sides[NEGATIVE].count;
    int levels = (int)((grid.steps + 2) / (one_sided && !grid.symmetric ? 1 : 2));
    double min_limit =
        find_tail_limit(distribution, distribution->nonzero_count * ENTROPY_MAX_CLIPPED_FRACTION);
    // With so many levels that no bins would merge, clipping has no benefit.
    if (min_limit == 0 || levels * 2 > ENTROPY_BINS)
        return make_symmetric_range(distribution->max_magnitude);

    // Exclude distant outliers from the bins; otherwise most elements would fall in a few bins.
    double outlier_threshold = find_tail_limit(distribution, distribution->nonzero_count * 1e-4);
    double width = fmin(distribution->max_magnitude, 8 * outlier_threshold) / ENTROPY_BINS;
    const PrefixSums *sums = resample_distribution(scratch, distribution, width);

    int best = ENTROPY_BINS;
    double best_cost = compute_kl_divergence(sums, best, levels);
    for (int bin_count = best; (bin_count = (int)(bin_count * SEARCH_RATIO)) >= levels &&
                               bin_count * width >= min_limit;) {
        double cost = compute_kl_divergence(sums, bin_count, levels);
        if (cost >= best_cost) continue;
        best = bin_count;
        best_cost = cost;
    }
    return make_symmetric_range(best * width);
}

// Squared error -----------------------------------------------------------------------------------

enum { MSE_CANDIDATE_COUNT = 256, MSE_ITERATION_COUNT = 2 };

// `limits` are magnitudes, indexed by sign. Zero is exactly representable, so zeros add no error.
static double compute_squared_error(const Distribution *distribution, UniformGrid grid,
                                    const double limits[2]) {
    double span = grid.symmetric ? 2 * fmax(limits[POSITIVE], limits[NEGATIVE])
                                 : limits[POSITIVE] + limits[NEGATIVE];
    double step = span / grid.steps, error = 0;
    for (Sign sign = POSITIVE; sign <= NEGATIVE; sign++) {
        const MagnitudeBins *side = &distribution->sides[sign];
        double limit = limits[sign];
        const Bin *rounded = find_first_bin_above(side, step / 2),
                  *clipped = find_first_bin_above(side, limit);
        if (rounded > clipped) rounded = clipped;
        error += side->bins->square_sum - rounded->square_sum; // these round to 0
        error += (rounded->count - clipped->count) * step * step / 12;
        error += clipped->square_sum - 2 * limit * clipped->sum + limit * limit * clipped->count;
    }
    return error;
}

// Finds the best limit for `sign`, or for both signs if the grid is symmetric.
static void search_clipping_limit(const Distribution *distribution, UniformGrid grid, Sign sign,
                                  double limits[2]) {
    double best_cost = compute_squared_error(distribution, grid, limits);
    double limit =
        grid.symmetric ? distribution->max_magnitude : distribution->sides[sign].max_magnitude;
    for (int i = 0; i < MSE_CANDIDATE_COUNT && limit > 0; i++) {
        if (i) limit *= SEARCH_RATIO;
        double candidate[2] = {limits[POSITIVE], limits[NEGATIVE]};
        candidate[sign] = limit;
        if (grid.symmetric) candidate[!sign] = limit;
        double cost = compute_squared_error(distribution, grid, candidate);
        if (cost >= best_cost) continue;
        best_cost = cost;
        memcpy(limits, candidate, sizeof candidate);
    }
}

Range estimate_mse_range(const Distribution *distribution, UniformGrid grid) {
    double limits[2] = {distribution->sides[POSITIVE].max_magnitude,
                        distribution->sides[NEGATIVE].max_magnitude};
    int search_count = grid.symmetric ? 1 : 2 * MSE_ITERATION_COUNT;
    for (int i = 0; i < search_count; i++)
        search_clipping_limit(distribution, grid, (Sign)(i % 2), limits);
    return (Range){.low = (float)-limits[NEGATIVE], .high = (float)limits[POSITIVE]};
}
