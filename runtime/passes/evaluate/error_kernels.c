#include "runtime/passes/evaluate/error_kernels.h"

#include "runtime/tensor/kernel.h"

#include <math.h>

// A sum has one accumulator for each lane, since the compiler may not reorder additions.
INLINE double add_lanes(const double *lanes) {
    double sum = 0;
    for (int lane = 0; lane < LANE_COUNT; lane++) sum += lanes[lane];
    return sum;
}

// Ignores a NaN in `value`.
INLINE float select_larger(float value, float max) {
    return value > max ? value : max;
}

INLINE float find_max_lane(const float *lanes) {
    float max = -INFINITY;
    for (int lane = 0; lane < LANE_COUNT; lane++) max = select_larger(lanes[lane], max);
    return max;
}

KERNEL(sum_element_lanes, (const float *a, const float *b, size_t count, ElementSums *result),
       (a, b, count, result)) {
    double sum[LANE_COUNT] = {}, square_sum[LANE_COUNT] = {}, energy[LANE_COUNT] = {},
           error_sum[LANE_COUNT] = {}, error_square_sum[LANE_COUNT] = {};
    float max_a[LANE_COUNT], max_b[LANE_COUNT], max_abs_a[LANE_COUNT] = {};
    for (int lane = 0; lane < LANE_COUNT; lane++) max_a[lane] = max_b[lane] = -INFINITY;
    for (size_t first = 0; first < count; first += LANE_COUNT) {
#pragma GCC unroll 1 // so that this loop is the one that is vectorized
        for (size_t lane = 0; lane < LANE_COUNT; lane++) {
            float x = a[first + lane], y = b[first + lane];
            double difference = (double)x - y;
            sum[lane] += x;
            square_sum[lane] += (double)x * x;
            energy[lane] += (double)y * y;
            error_sum[lane] += difference;
            error_square_sum[lane] += difference * difference;
            max_a[lane] = select_larger(x, max_a[lane]);
            max_b[lane] = select_larger(y, max_b[lane]);
            max_abs_a[lane] = select_larger(fabsf(x), max_abs_a[lane]);
        }
    }
    *result = (ElementSums){.sum = add_lanes(sum),
                            .square_sum = add_lanes(square_sum),
                            .error_sum = add_lanes(error_sum),
                            .error_square_sum = add_lanes(error_square_sum),
                            .energy = add_lanes(energy),
                            .max_a = find_max_lane(max_a),
                            .max_abs_a = find_max_lane(max_abs_a),
                            .max_b = find_max_lane(max_b)};
}

ElementSums sum_elements(const float *a, const float *b, size_t count) {
    ElementSums sums;
    sum_element_lanes(a, b, count, &sums);
    return sums;
}

// Returns exp(x) for x <= 0, with a relative error below 1e-12; 0 where that would be subnormal.
// With x = k ln 2 + r, it is 2^k times the Taylor polynomial of exp(r).
INLINE double compute_exp(double x) {
    static constexpr double min_argument = -708;
    static constexpr double rounding_shift = 0x1.8p52;
    static constexpr double coefficients[] = {
        1. / 362880, 1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1};
    double shifted = x * M_LOG2E + rounding_shift; // its low bits are k
    double r = x - (shifted - rounding_shift) * M_LN2, polynomial = 1. / 3628800, power;
    for (size_t i = 0; i < sizeof coefficients / sizeof *coefficients; i++)
        polynomial = polynomial * r + coefficients[i];
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 1023) << 52;
    memcpy(&power, &bits, sizeof power);
    return x < min_argument ? 0 : polynomial * power;
}

KERNEL(add_softmax_lanes,
       (const float *a, const float *b, size_t count, double max_a, double max_b,
        SoftmaxSums *sums),
       (a, b, count, max_a, max_b, sums)) {
    double normalizer_a[LANE_COUNT] = {}, normalizer_b[LANE_COUNT] = {},
           weighted_difference[LANE_COUNT] = {};
    for (size_t first = 0; first < count; first += LANE_COUNT) {
#pragma GCC unroll 1
        for (size_t lane = 0; lane < LANE_COUNT; lane++) {
            double x = a[first + lane] - max_a, y = b[first + lane] - max_b,
                   weight = compute_exp(x);
            normalizer_a[lane] += weight;
            normalizer_b[lane] += compute_exp(y);
            weighted_difference[lane] += weight > 0 ? weight * (x - y) : 0;
        }
    }
    sums->normalizer_a += add_lanes(normalizer_a);
    sums->normalizer_b += add_lanes(normalizer_b);
    sums->weighted_difference += add_lanes(weighted_difference);
}

void add_softmax_sums(const float *a, const float *b, size_t count, double max_a, double max_b,
                      SoftmaxSums *sums) {
    add_softmax_lanes(a, b, count, max_a, max_b, sums);
}

KERNEL(find_max_exponent_bits, (const float *values, size_t count, int32_t *result),
       (values, count, result)) {
    int32_t max_bits = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)(bitcast_to_uint32(values[i]) & 0x7f800000);
        max_bits = bits > max_bits ? bits : max_bits;
    }
    *result = max_bits;
}

int find_max_exponent(const float *values, size_t count) {
    int32_t bits;
    find_max_exponent_bits(values, count, &bits);
    return bits >> 23;
}
