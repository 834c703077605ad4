#include "runtime/passes/evaluate/sample_error.h"

#include "runtime/passes/evaluate/error_kernels.h"
#include "runtime/tensor/kernel.h"

#include <math.h>

enum { CHUNK_SIZE = 1024, MIN_ROW_LENGTH = 8 }; // a shorter row has no scale of its own

// Masks -------------------------------------------------------------------------------------------

// An additive mask or a sentinel is far larger than all the data beside it. These are exponents of
// two. A positive mask must be larger, since large positive data beside small data is common.
enum { MIN_MASK_GAP = 4, MIN_NEGATIVE_MASK = 6, MIN_POSITIVE_MASK = 20 };
enum { EXPONENT_BIAS = 127, EXPONENT_COUNT = 256 };

// An infinite mask may become a finite one of at least this magnitude.
static constexpr double min_infinity_substitute = 1000;

// Returns the magnitude from which elements are masked; infinity if only non-finite ones are.
static double find_mask_threshold(const Array *array) {
    bool has_exponent[2][EXPONENT_COUNT] = {}; // indexed by sign bit
    float values[CHUNK_SIZE];
    for (size_t first = 0, total = array_count(array), count; first < total; first += count) {
        count = total - first < CHUNK_SIZE ? total - first : CHUNK_SIZE;
        array_read_floats(array, first, count, values);
        // Of the exponents that are too small for a mask, only the largest matters.
        int max_exponent = find_max_exponent(values, count);
        if (max_exponent - EXPONENT_BIAS < MIN_NEGATIVE_MASK) {
            has_exponent[0][max_exponent] = true;
            continue;
        }
        for (size_t i = 0; i < count; i++) {
            uint32_t bits = bitcast_to_uint32(values[i]);
            has_exponent[bits >> 31][bits >> 23 & 0xff] = true;
        }
    }
    double threshold = INFINITY;
    int larger = 0; // the previous biased exponent that occurs, or 0
    for (int exponent = EXPONENT_COUNT - 2; exponent > 0; exponent--) {
        if (!has_exponent[0][exponent] && !has_exponent[1][exponent]) continue;
        if (larger - exponent > MIN_MASK_GAP) threshold = ldexp(1, larger - EXPONENT_BIAS);
        int min_mask = has_exponent[0][exponent] ? MIN_POSITIVE_MASK : MIN_NEGATIVE_MASK;
        if (exponent - EXPONENT_BIAS < min_mask) break;
        larger = exponent;
    }
    return threshold;
}

static bool has_element_for_each_row(const Array *input, const Array *array) {
    return input && input->data && array_type_is_numeric(input->type) && input->shape.rank > 0 &&
           input->shape.rank == array->shape.rank - 1 &&
           !memcmp(input->shape.dims, array->shape.dims,
                   (size_t)input->shape.rank * sizeof(int64_t));
}

// An additive mask has zeros at the positions that count, and no positive element.
static bool is_multiplicative(const Array *mask) {
    for (size_t i = 0; i < array_count(mask); i++)
        if (array_get(mask, i) > 0) return true;
    return false;
}

// Rows --------------------------------------------------------------------------------------------

typedef struct RowReader {
    const Array *expected, *actual;
    size_t first, length, stride;
    double mask_threshold;
    float a[CHUNK_SIZE], b[CHUNK_SIZE];
} RowReader;

static size_t read_chunk(RowReader *row, size_t offset) {
    size_t count = row->length - offset < CHUNK_SIZE ? row->length - offset : CHUNK_SIZE;
    size_t run_length = row->stride == 1 ? count : 1;
    for (size_t i = 0; i < count; i += run_length) {
        size_t index = row->first + (offset + i) * row->stride;
        array_read_floats(row->expected, index, run_length, row->a + i);
        array_read_floats(row->actual, index, run_length, row->b + i);
    }
    return count;
}

typedef struct RankedClass {
    double a, difference; // a - b
} RankedClass;

typedef struct RowSums {
    double signal, noise, energy;  // see SampleError; they include masked elements
    double count, sum, square_sum; // sums over the unmasked `a`
    double error_sum, error_square_sum;
    RankedClass top, runner_up; // by `a`
    float max_b;
    float a_at_max_b;
} RowSums;

// Updates the top classes with the elements `first` to `end` - 1 of the chunk.
static void rank_classes(const RowReader *row, size_t first, size_t end, RowSums *sums) {
    for (size_t i = first; i < end; i++) {
        double a = row->a[i];
        if (a > sums->runner_up.a) {
            RankedClass ranked = {.a = a, .difference = a - row->b[i]};
            sums->runner_up = a > sums->top.a ? sums->top : ranked;
            if (a > sums->top.a) sums->top = ranked;
        }
        if (row->b[i] > sums->max_b) {
            sums->max_b = row->b[i];
            sums->a_at_max_b = row->a[i];
        }
    }
}

// Adds elements that may be masked or not finite.
static void add_any_elements(const RowReader *row, size_t first, size_t end, RowSums *sums) {
    for (size_t i = first; i < end; i++) {
        double a = row->a[i], b = row->b[i], difference = a - b;
        bool is_lost =
            isinf(a) ? !(b * copysign(1, a) >= min_infinity_substitute) : isnan(b) && !isnan(a);
        if (is_lost) sums->error_square_sum = sums->noise = NAN;
        if (!isfinite(a)) continue;
        sums->signal += a * a;
        sums->noise += difference * difference;
        sums->energy += b * b;
        if (fabs(a) >= row->mask_threshold) continue;
        sums->count++;
        sums->sum += a;
        sums->square_sum += a * a;
        sums->error_sum += difference;
        sums->error_square_sum += difference * difference;
    }
    rank_classes(row, first, end, sums);
}

// Adds the first `count` elements, and returns false instead if one is masked or not finite.
static bool add_ordinary_elements(const RowReader *row, size_t count, RowSums *sums) {
    ElementSums chunk = sum_elements(row->a, row->b, count);
    if (!isfinite(chunk.error_square_sum) || chunk.max_abs_a >= row->mask_threshold) return false;
    sums->signal += chunk.square_sum;
    sums->noise += chunk.error_square_sum;
    sums->energy += chunk.energy;
    sums->count += (double)count;
    sums->sum += chunk.sum;
    sums->square_sum += chunk.square_sum;
    sums->error_sum += chunk.error_sum;
    sums->error_square_sum += chunk.error_square_sum;
    if (chunk.max_a > sums->runner_up.a || chunk.max_b > sums->max_b)
        rank_classes(row, 0, count, sums);
    return true;
}

static RowSums sum_row(RowReader *row) {
    RowSums sums = {.top = {.a = -INFINITY},
                    .runner_up = {.a = -INFINITY},
                    .max_b = -INFINITY,
                    .a_at_max_b = NAN};
    for (size_t offset = 0, count; offset < row->length; offset += count) {
        count = read_chunk(row, offset);
        size_t vector_count = count - count % LANE_COUNT;
        bool is_added = vector_count && add_ordinary_elements(row, vector_count, &sums);
        add_any_elements(row, is_added ? vector_count : 0, count, &sums);
    }
    return sums;
}

static SoftmaxSums sum_softmax(RowReader *row, const RowSums *sums) {
    SoftmaxSums softmax = {};
    for (size_t offset = 0; offset < row->length; offset += CHUNK_SIZE) {
        size_t count = read_chunk(row, offset);
        for (; count % LANE_COUNT; count++) row->a[count] = row->b[count] = -INFINITY;
        add_softmax_sums(row->a, row->b, count, sums->top.a, sums->max_b, &softmax);
    }
    return softmax;
}

// KL(p || q) is the sum of p * (a - b), minus the difference of the log normalizers. `next_token`
// is negative if it is unknown.
static void add_divergence(RowReader *row, const RowSums *sums, int64_t next_token,
                           SampleError *error) {
    SoftmaxSums softmax = sum_softmax(row, sums);
    double normalizer_a = softmax.normalizer_a, normalizer_b = softmax.normalizer_b;
    error->divergence +=
        softmax.weighted_difference / normalizer_a - log(normalizer_a / normalizer_b);
    error->top_probability += 1 / normalizer_a;
    if (next_token < 0 || (size_t)next_token >= row->length) return;
    size_t index = row->first + (size_t)next_token * row->stride;
    error->prediction_count++;
    error->float_loss += log(normalizer_a) + sums->top.a - (double)array_get(row->expected, index);
    error->loss += log(normalizer_b) + sums->max_b - (double)array_get(row->actual, index);
}

// The token after that of row `index`, or -1 at the end of its sequence. Either array may be
// nullptr.
static int64_t find_next_token(const Array *tokens, const Array *padding_mask, size_t index) {
    if (!tokens || (index + 1) % (size_t)tokens->shape.dims[tokens->shape.rank - 1] == 0 ||
        (padding_mask && array_get(padding_mask, index + 1) == 0))
        return -1;
    return (int64_t)array_get(tokens, index + 1);
}

// The sum of squared deviations from the mean. A NaN stays, and so does an infinity, as a NaN.
static double compute_centered_square_sum(double square_sum, double sum, double count) {
    double centered = square_sum - sum * sum / count;
    return centered < 0 ? 0 : centered;
}

static void compare_floats(const Array *expected, const Array *actual, SampleErrorOptions options,
                           SampleError *error) {
    int rank = expected->shape.rank, axis = options.class_axis;
    if (axis < 0) axis += rank;
    if (axis < 0 || axis >= rank) axis = rank - 1;
    RowReader row = {.expected = expected,
                     .actual = actual,
                     .length = rank ? (size_t)expected->shape.dims[axis] : 1,
                     .stride = 1,
                     .mask_threshold = find_mask_threshold(expected)};
    for (int inner = axis + 1; inner < rank; inner++)
        row.stride *= (size_t)expected->shape.dims[inner];
    const Array *mask = options.padding_mask;
    bool has_padding =
        axis == rank - 1 && has_element_for_each_row(mask, expected) && is_multiplicative(mask);
    const Array *tokens =
        has_element_for_each_row(options.tokens, expected) ? options.tokens : nullptr;

    double sum = 0, square_sum = 0, log_ratio_sum = 0, noisy_row_count = 0;
    size_t row_count = row.length ? array_count(expected) / row.length : 0;
    for (size_t index = 0; index < row_count; index++) {
        if (has_padding && array_get(mask, index) == 0) continue;
        row.first = index / row.stride * row.stride * row.length + index % row.stride;
        RowSums sums = sum_row(&row);
        error->signal += sums.signal;
        error->noise += sums.noise;
        error->energy += sums.energy;
        if (sums.count == 0) {
            error->row_noise += sums.error_square_sum; // 0, or NaN if a mask was lost
            continue;
        }
        if (sums.count >= MIN_ROW_LENGTH && sums.square_sum > 0 && sums.error_square_sum > 0) {
            log_ratio_sum += log(sums.error_square_sum / sums.square_sum);
            noisy_row_count++;
        }
        sum += sums.sum;
        square_sum += sums.square_sum;
        error->element_count += sums.count;
        error->unmasked_noise += sums.error_square_sum;
        error->row_variation += compute_centered_square_sum(sums.square_sum, sums.sum, sums.count);
        error->row_noise +=
            compute_centered_square_sum(sums.error_square_sum, sums.error_sum, sums.count);
        double gap_error = sums.top.difference - sums.runner_up.difference;
        if (sums.count > 1)
            error->peak_gap_noise = fmax(error->peak_gap_noise, gap_error * gap_error);
        error->peak_noise = fmax(error->peak_noise, sums.error_square_sum / sums.count);
        error->row_count++;
        error->disagreement_count += sums.a_at_max_b != sums.top.a;
        if (options.computes_divergence && isfinite(sums.top.a))
            add_divergence(&row, &sums,
                           find_next_token(tokens, has_padding ? mask : nullptr, index), error);
    }
    if (error->element_count == 0) return;
    if (noisy_row_count > 0)
        error->typical_row_ratio =
            exp(log_ratio_sum / noisy_row_count) * noisy_row_count / (double)error->row_count;
    error->mean = sum / error->element_count;
    error->variation = compute_centered_square_sum(square_sum, sum, error->element_count);
}

// Arrays ------------------------------------------------------------------------------------------

static void compare_integers(const Array *expected, const Array *actual, SampleError *error) {
    for (size_t i = 0; i < array_count(expected); i++) {
        long double exact_a = array_get(expected, i), exact_b = array_get(actual, i);
        double a = (double)exact_a, b = (double)exact_b;
        error->signal += a * a;
        error->noise += (a - b) * (a - b);
        error->energy += b * b;
        error->row_count++;
        error->disagreement_count += exact_a != exact_b;
    }
}

static bool is_numeric_array(const Array *array) {
    return array && array->data && array_type_is_numeric(array->type);
}

SampleError compute_sample_error(const Array *expected, const Array *actual,
                                 SampleErrorOptions options) {
    if (!is_numeric_array(expected) || !is_numeric_array(actual))
        return (SampleError){.has_shape_mismatch = true};
    if (expected->shape.rank != actual->shape.rank ||
        memcmp(expected->shape.dims, actual->shape.dims,
               (size_t)expected->shape.rank * sizeof(int64_t)) != 0) {
        double count = (double)array_count(expected);
        return (SampleError){.has_shape_mismatch = true,
                             .size_change =
                                 fabs((double)array_count(actual) - count) / fmax(count, 1)};
    }
    SampleError error = {};
    if (dtype_is_float(expected->type))
        compare_floats(expected, actual, options, &error);
    else
        compare_integers(expected, actual, &error);
    return error;
}
