#include "runtime/tensor/accumulate.h"

#include <math.h>

// A row is summed in this many interleaved partial sums, independent of the SIMD width.
enum { LANES = 32 };

// Maps float bit patterns to integer keys with the same order, with NaNs beyond the infinities. It
// is its own inverse. Integer min and max, unlike float, do not depend on the comparison order.
INLINE int32_t flip_negative_bits(int32_t bits) {
    return bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1);
}

INLINE int32_t encode_key(float value) {
    return flip_negative_bits((int32_t)bitcast_to_uint32(value));
}

// Returns `accumulators` as an array of alternating low and high keys. GCC does not vectorize loops
// that access a union.
INLINE int32_t *get_keys(GroupAccumulator *accumulators) {
    return (int32_t *)accumulators;
}

INLINE void update_min_max(int32_t *keys, int32_t low, int32_t high) {
    keys[0] = low < keys[0] ? low : keys[0];
    keys[1] = high > keys[1] ? high : keys[1];
}

INLINE double compute_term(AccumulateOp op, double value) {
    return op == ACCUMULATE_SUM ? value : op == ACCUMULATE_ABS_SUM ? fabs(value) : value * value;
}

INLINE void accumulate_elementwise(AccumulateOp op, GroupAccumulator *restrict accumulators,
                                   const float *restrict values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (op == ACCUMULATE_MIN_MAX)
            update_min_max(get_keys(accumulators) + 2 * i, encode_key(values[i]),
                           encode_key(values[i]));
        else
            ((double *)accumulators)[i] += compute_term(op, values[i]);
    }
}

INLINE void accumulate_row(AccumulateOp op, GroupAccumulator *accumulator, const float *values,
                           int64_t count) {
    if (op == ACCUMULATE_MIN_MAX) {
        int32_t low = INT32_MAX, high = INT32_MIN;
        for (int64_t i = 0; i < count; i++) {
            int32_t key = encode_key(values[i]);
            low = key < low ? key : low;
            high = key > high ? key : high;
        }
        update_min_max(get_keys(accumulator), low, high);
        return;
    }
    int64_t i = 0;
    double sum = 0;
    if (count >= LANES) {
        double lanes[LANES] = {};
        for (; i + LANES <= count; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                lanes[lane] += compute_term(op, values[i + lane]);
#pragma GCC unroll 8
        for (int half = LANES / 2; half > 0; half /= 2)
            for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
        sum = lanes[0];
    }
    for (; i < count; i++) sum += compute_term(op, values[i]);
    accumulator->sum += sum;
}

// Accumulates the minimum and maximum of LANES columns, held in registers across rows.
INLINE void accumulate_strip_min_max(GroupAccumulator *accumulators, const float *values,
                                     int64_t rows, int64_t pitch) {
    int32_t low[LANES], high[LANES];
    for (int lane = 0; lane < LANES; lane++) low[lane] = high[lane] = encode_key(values[lane]);
    for (int64_t row = 1; row < rows; row++) {
        for (int lane = 0; lane < LANES; lane++) {
            int32_t key = encode_key(values[row * pitch + lane]);
            low[lane] = key < low[lane] ? key : low[lane];
            high[lane] = key > high[lane] ? key : high[lane];
        }
    }
    for (int lane = 0; lane < LANES; lane++)
        update_min_max(get_keys(accumulators) + 2 * lane, low[lane], high[lane]);
}

// As accumulate_strip_min_max, for sums.
INLINE void accumulate_strip_sums(AccumulateOp op, GroupAccumulator *accumulators,
                                  const float *values, int64_t rows, int64_t pitch) {
    double sums[LANES];
    memcpy(sums, accumulators, sizeof sums);
    for (int64_t row = 0; row < rows; row++)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += compute_term(op, values[row * pitch + lane]);
    memcpy(accumulators, sums, sizeof sums);
}

INLINE void accumulate_matrix_inline(AccumulateOp op, bool by_row, GroupAccumulator *accumulators,
                                     const float *values, int64_t rows, int64_t columns) {
    int64_t done = 0; // number of columns processed
    for (; !by_row && rows > 1 && done + LANES <= columns; done += LANES) {
        if (op == ACCUMULATE_MIN_MAX)
            accumulate_strip_min_max(accumulators + done, values + done, rows, columns);
        else
            accumulate_strip_sums(op, accumulators + done, values + done, rows, columns);
    }
    for (int64_t row = 0; row < rows && done < columns; row++) {
        if (by_row)
            accumulate_row(op, &accumulators[row], values + row * columns, columns);
        else
            accumulate_elementwise(op, accumulators + done, values + row * columns + done,
                                   columns - done);
    }
}

KERNEL(accumulate_matrix,
       (AccumulateOp op, bool by_row, GroupAccumulator *accumulators, const float *values,
        int64_t rows, int64_t columns),
       (op, by_row, accumulators, values, rows, columns)) {
    switch (op) {
    case ACCUMULATE_MIN_MAX:
        accumulate_matrix_inline(ACCUMULATE_MIN_MAX, by_row, accumulators, values, rows, columns);
        break;
    case ACCUMULATE_SUM:
        accumulate_matrix_inline(ACCUMULATE_SUM, by_row, accumulators, values, rows, columns);
        break;
    case ACCUMULATE_ABS_SUM:
        accumulate_matrix_inline(ACCUMULATE_ABS_SUM, by_row, accumulators, values, rows, columns);
        break;
    case ACCUMULATE_SQUARE_SUM:
        accumulate_matrix_inline(ACCUMULATE_SQUARE_SUM, by_row, accumulators, values, rows,
                                 columns);
        break;
    }
}

void accumulate_columns(AccumulateOp op, GroupAccumulator *accumulators, const float *values,
                        int64_t rows, int64_t columns) {
    accumulate_matrix(op, false, accumulators, values, rows, columns);
}

void accumulate_rows(AccumulateOp op, GroupAccumulator *accumulators, const float *values,
                     int64_t rows, int64_t columns) {
    accumulate_matrix(op, true, accumulators, values, rows, columns);
}

void accumulators_init(AccumulateOp op, GroupAccumulator *accumulators, int64_t count) {
    GroupAccumulator empty = op == ACCUMULATE_MIN_MAX
                                 ? (GroupAccumulator){.keys = {.low = INT32_MAX, .high = INT32_MIN}}
                                 : (GroupAccumulator){.sum = 0};
    for (int64_t i = 0; i < count; i++) accumulators[i] = empty;
}

KERNEL(merge_accumulators,
       (AccumulateOp op, GroupAccumulator *restrict accumulators,
        const GroupAccumulator *restrict others, int64_t count),
       (op, accumulators, others, count)) {
    const int32_t *keys = (const int32_t *)others;
    if (op == ACCUMULATE_MIN_MAX)
        for (int64_t i = 0; i < count; i++)
            update_min_max(get_keys(accumulators) + 2 * i, keys[2 * i], keys[2 * i + 1]);
    else
        for (int64_t i = 0; i < count; i++) accumulators[i].sum += others[i].sum;
}

void accumulators_merge(AccumulateOp op, GroupAccumulator *accumulators,
                        const GroupAccumulator *others, int64_t count) {
    merge_accumulators(op, accumulators, others, count);
}

KERNEL(decode_keys, (GroupAccumulator * accumulators, int64_t count), (accumulators, count)) {
    int32_t *keys = get_keys(accumulators);
    for (int64_t i = 0; i < count; i++) {
        int32_t low = keys[2 * i], high = keys[2 * i + 1];
        bool has_nan = low < encode_key(-INFINITY) || high > encode_key(INFINITY);
        keys[2 * i] = has_nan ? encode_key(NAN) : flip_negative_bits(low);
        keys[2 * i + 1] = has_nan ? encode_key(NAN) : flip_negative_bits(high);
    }
}

void accumulators_finish(AccumulateOp op, GroupAccumulator *accumulators, int64_t count) {
    if (op == ACCUMULATE_MIN_MAX) decode_keys(accumulators, count);
}
