// Comparing one array of a quantized model with that of the float model. Nothing here allocates, so
// a probe may call it.
#pragma once

#include "runtime/tensor/array.h"

typedef struct SampleErrorOptions {
    int class_axis; // a row runs along it; may be negative
    bool computes_divergence;
    // Or nullptr. If its shape is that of the array without the last axis, the rows at which it is
    // zero are padding, and are ignored.
    const Array *padding_mask;
    // Or nullptr. With `computes_divergence`, the token ids whose successors the rows predict.
    const Array *tokens;
} SampleErrorOptions;

// With `a` for an element of the float model and `b` for that of the quantized model.
typedef struct SampleError {
    bool has_shape_mismatch; // nothing else is set then, except for `size_change`
    double size_change;      // change in the element count, as a fraction

    // Sums over the elements at which `a` is finite.
    double signal, noise, energy; // sums of a * a, (a - b)^2 and b * b

    // The rest also ignores masked elements, such as logits of -1e9.
    double element_count, mean; // count and mean of `a`
    double variation;           // the sum of (a - mean)^2
    double unmasked_noise;
    double row_variation, row_noise; // after subtracting each row's mean from `a` and from `b`
    double typical_row_ratio; // ratio of noise to signal: a geometric mean, which no large row
                              // dominates
    double peak_noise;        // for each element of the worst row
    double peak_gap_noise;    // noise of the gap between a row's two top classes, in the worst row

    uint64_t row_count, disagreement_count; // top-1 mismatches; for integers, counts of elements
    double divergence;                      // KL(softmax(a) || softmax(b)), summed over rows
    double top_probability;                 // max(softmax(a)), summed over rows

    uint64_t prediction_count; // the rows whose next token is known
    double float_loss, loss;   // its negative log-likelihood under `a` and `b`, summed over them
} SampleError;

// `actual` is nullptr if the quantized model has no such array.
SampleError compute_sample_error(const Array *expected, const Array *actual,
                                 SampleErrorOptions options);
