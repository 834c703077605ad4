// Per-channel absolute maxima of an activation: the top CHANNEL_TOP_K over all samples; and
// per-channel sums of squares.
#include "runtime/statistics/accumulator.h"

enum { CHUNK_SIZE = 1024 };

void statistics_enable_channels(Context *context, Statistics *statistics, int axis, size_t count) {
    if (!statistics->channels)
        statistics->channels =
            BOX(context->arena, ChannelStatistics, .axis = axis, .count = count,
                .square_sums = NEW_ARRAY(context->arena, double, count),
                .array_abs_max = NEW_ARRAY(context->arena, float, count),
                .top_k_abs_max = arena_alloc(context->arena, count, sizeof(float[CHANNEL_TOP_K])));
}

// Returns max(`abs_max`, |`value`|), ignoring a `value` that is NaN or infinite.
static float update_abs_max(float abs_max, float value) {
    float magnitude = fabsf(value);
    return magnitude > abs_max && magnitude < INFINITY ? magnitude : abs_max;
}

static double square_if_finite(float value) {
    return fabsf(value) < INFINITY ? (double)value * value : 0;
}

// Inserts the maxima of the latest array into each channel's top-k list, and resets them to 0.
static void update_top_k(ChannelStatistics *channels) {
    for (size_t channel = 0; channel < channels->count; channel++) {
        float abs_max = channels->array_abs_max[channel], *top_k = channels->top_k_abs_max[channel];
        for (int rank = 0; rank < CHANNEL_TOP_K; rank++) {
            float smaller = fminf(abs_max, top_k[rank]);
            top_k[rank] = fmaxf(abs_max, top_k[rank]);
            abs_max = smaller;
        }
        channels->array_abs_max[channel] = 0;
    }
    channels->array_count++;
}

void statistics_add_channels(Statistics *statistics, const Array *array) {
    ChannelStatistics *channels = statistics->channels;
    if (!channels) return;
    int axis = channels->axis < 0 ? channels->axis + array->shape.rank : channels->axis;
    channels->has_shape_mismatch |= axis < 0 || axis >= array->shape.rank ||
                                    array->shape.dims[axis] != (int64_t)channels->count;
    if (channels->has_shape_mismatch) return;

    size_t inner = 1, total = array_count(array);
    for (int i = axis + 1; i < array->shape.rank; i++) inner *= (size_t)array->shape.dims[i];
    // A chunk lies within one channel or, if `axis` is the last axis, within one row.
    size_t period = inner > 1 ? inner : channels->count;
    float values[CHUNK_SIZE];
    for (size_t offset = 0, length; offset < total; offset += length) {
        length = period - offset % period < CHUNK_SIZE ? period - offset % period : CHUNK_SIZE;
        array_read_floats(array, offset, length, values);
        float *maxima = channels->array_abs_max + offset / inner % channels->count;
        if (inner == 1) {
            double *sums = channels->square_sums + offset % period;
            for (size_t i = 0; i < length; i++) sums[i] += square_if_finite(values[i]);
            for (size_t i = 0; i < length; i++) maxima[i] = update_abs_max(maxima[i], values[i]);
            continue;
        }
        for (size_t i = 0; i < length; i++)
            channels->square_sums[offset / inner % channels->count] += square_if_finite(values[i]);
        uint32_t max_bits = 0, bits; // non-negative floats are ordered like their bits
        for (size_t i = 0; i < length; i++) {
            float magnitude = update_abs_max(0, values[i]);
            memcpy(&bits, &magnitude, sizeof bits);
            max_bits = bits > max_bits ? bits : max_bits;
        }
        memcpy(values, &max_bits, sizeof max_bits);
        *maxima = update_abs_max(*maxima, values[0]);
    }
    channels->element_count += total / channels->count;
    update_top_k(channels);
}

bool statistics_has_channels(const Statistics *statistics) {
    return statistics->channels;
}

static bool has_channel_data(const Statistics *statistics, int axis, size_t count) {
    const ChannelStatistics *channels = statistics->channels;
    return channels && !channels->has_shape_mismatch && channels->axis == axis &&
           channels->count == count && statistics_has_finite_values(statistics);
}

const Tensor *statistics_get_channel_rms(Context *context, const Statistics *statistics, int axis,
                                         size_t count) {
    const ChannelStatistics *channels = statistics->channels;
    if (!has_channel_data(statistics, axis, count) || channels->element_count < MIN_RMS_ELEMENTS)
        return nullptr;
    double *values = NEW_ARRAY(context->arena, double, count);
    for (size_t i = 0; i < count; i++)
        values[i] = sqrt(channels->square_sums[i] / (double)channels->element_count);
    return tensor_from_doubles(context, DTYPE_F32, (Shape){.rank = 1, .dims = {(int64_t)count}},
                               values);
}

const Tensor *statistics_get_channel_abs_max(Context *context, const Statistics *statistics,
                                             int axis, size_t count, size_t rank) {
    if (!has_channel_data(statistics, axis, count)) return nullptr;
    const ChannelStatistics *channels = statistics->channels;
    size_t median_rank = channels->array_count / 2;
    if (rank > median_rank) rank = median_rank;
    double *maxima = NEW_ARRAY(context->arena, double, count);
    for (size_t i = 0; i < count; i++) maxima[i] = channels->top_k_abs_max[i][rank];
    return tensor_from_doubles(context, DTYPE_F32, (Shape){.rank = 1, .dims = {(int64_t)count}},
                               maxima);
}
