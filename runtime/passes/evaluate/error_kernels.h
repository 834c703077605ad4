// The vectorized loops of sample_error.c, over elements `a` of the float model and `b` of the
// quantized model.
#pragma once

#include <stddef.h>

enum { LANE_COUNT = 16 }; // `count` must be a multiple of this

// The maxima ignore NaN.
typedef struct ElementSums {
    double sum, square_sum;             // of a
    double error_sum, error_square_sum; // of a - b
    double energy;                      // the sum of b * b
    float max_a, max_abs_a, max_b;
} ElementSums;

ElementSums sum_elements(const float *a, const float *b, size_t count);

// With x = a - max_a and y = b - max_b.
typedef struct SoftmaxSums {
    double normalizer_a, normalizer_b; // the sums of exp(x) and of exp(y)
    double weighted_difference;        // the sum of exp(x) * (x - y), where exp(x) > 0
} SoftmaxSums;

// No element may exceed its maximum.
void add_softmax_sums(const float *a, const float *b, size_t count, double max_a, double max_b,
                      SoftmaxSums *sums);

// Returns the largest biased exponent of `values`, for any `count`.
int find_max_exponent(const float *values, size_t count);
