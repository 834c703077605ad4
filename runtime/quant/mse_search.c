// SCALE_METHOD_MSE. Each candidate maps a block's range to slightly more or fewer levels than the
// type has, quantizes the block, and takes the least-squares scale for those quantized values.
// Blocks are processed in parallel, one per SIMD lane, so that no sum depends on the SIMD width.
#include "runtime/quant/scale_fit.h"
#include "runtime/tensor/accumulate.h"
#include "runtime/tensor/copy.h"
#include "runtime/tensor/tile_evaluation.h"

enum { LANES = 32 };

typedef struct MseSearchAttributes {
    GroupLayout layout;
    QuantLevels levels;
    int64_t scale_type;
} MseSearchAttributes;

// One block per column. Short blocks are padded with zeros, which every candidate represents
// exactly.
typedef struct BlockBatch {
    _Alignas(64) float values[MAX_MSE_BLOCK_SIZE][LANES];
    _Alignas(64) float importance[MAX_MSE_BLOCK_SIZE][LANES];
    bool has_importance;
    int64_t rows, lane_count;
} BlockBatch;

// Candidates -------------------------------------------------------------------------------------

// The offsets to the level count that are tried. On trained weights, the result is within 0.1 dB of
// an exhaustive search.
typedef struct ScaleSweep {
    float first, step;
    int count;
    int variant_count; // 2: try both nearest zero points, or both signs if symmetric
} ScaleSweep;

static ScaleSweep select_sweep(QuantLevels levels) {
    if (levels.max_level < 4)
        return (ScaleSweep){.first = -0.5F, .step = 0.5F, .count = 9, .variant_count = 2};
    if (levels.max_level < 16)
        return (ScaleSweep){.first = -1.4F, .step = 0.6F, .count = 7, .variant_count = 1};
    return (ScaleSweep){.first = -11, .step = 0.5F, .count = 24, .variant_count = 1};
}

typedef struct ScaleCandidate {
    float scale[LANES], zero_point[LANES];
    float error[LANES];
} ScaleCandidate;

// A batch in units of each block's full-range scale, so that no square overflows or underflows.
typedef struct NormalizedBatch {
    _Alignas(64) float values[MAX_MSE_BLOCK_SIZE][LANES];
    // The weight of each element's error. Clipping a block's largest values lowers its unweighted
    // squared error but raises a language model's perplexity, so they are weighted more.
    _Alignas(64) float error_weights[MAX_MSE_BLOCK_SIZE][LANES];
    float energy[LANES];       // the weighted sum of the squared values
    float range_center[LANES]; // of the block's range, extended to zero
    int64_t rows;
} NormalizedBatch;

INLINE void normalize_batch(const BlockBatch *batch, const GroupAccumulator *ranges,
                            const float *unit, NormalizedBatch *restrict out) {
    float inverse[LANES], square_sum[LANES] = {}, energy[LANES] = {};
    for (int lane = 0; lane < LANES; lane++) {
        MinMax range = extend_to_zero(ranges[lane].min_max);
        inverse[lane] = 1 / unit[lane];
        out->range_center[lane] = (range.low + range.high) * inverse[lane] / 2;
    }
    out->rows = batch->rows;
    for (int64_t row = 0; row < batch->rows; row++) {
        for (int lane = 0; lane < LANES; lane++) {
            float value = out->values[row][lane] = batch->values[row][lane] * inverse[lane];
            square_sum[lane] += value * value;
        }
    }
    for (int64_t row = 0; row < batch->rows; row++) {
        for (int lane = 0; lane < LANES; lane++) {
            float square = out->values[row][lane] * out->values[row][lane];
            float weight = square + square_sum[lane] * (4 / (float)batch->rows);
            if (batch->has_importance) weight *= batch->importance[row][lane];
            out->error_weights[row][lane] = weight;
            energy[lane] += weight * square;
        }
    }
    memcpy(out->energy, energy, sizeof energy);
}

// Returns the difference between `scaled` and the nearest integer from `low` to `high`.
INLINE float compute_residual(float scaled, float low, float high) {
    const float rounding_bias = 0x1.8p23F; // 1 ULP is 1, so adding it rounds to an integer
    float clamped = scaled > low ? scaled : low;
    clamped = clamped < high ? clamped : high;
    return scaled - (clamped + rounding_bias - rounding_bias);
}

// Quantizes `gain` times the values with the zero points of `candidate`. Sets its scales to the
// least-squares optimum for those quantized values, and its errors to their fraction of the energy.
INLINE void fit_candidate(const NormalizedBatch *batch, QuantLevels levels, float gain,
                          ScaleCandidate *restrict candidate) {
    float residual_squares[LANES] = {}, cross_products[LANES] = {};
    for (int64_t row = 0; row < batch->rows; row++) {
        for (int lane = 0; lane < LANES; lane++) {
            float value = batch->values[row][lane], low = -candidate->zero_point[lane];
            float residual = compute_residual(gain * value, low, low + levels.max_level);
            float weighted = batch->error_weights[row][lane] * residual;
            residual_squares[lane] += weighted * residual;
            cross_products[lane] += weighted * value;
        }
    }
    // The sums over quantized values follow from quantized = gain * value - residual.
    for (int lane = 0; lane < LANES; lane++) {
        float cross = cross_products[lane], energy = batch->energy[lane];
        float value_products = gain * energy - cross;
        float inverse_squares = 1 / (gain * (value_products - cross) + residual_squares[lane]);
        candidate->scale[lane] = value_products * inverse_squares;
        candidate->error[lane] =
            (residual_squares[lane] - cross * (cross / energy)) * inverse_squares;
    }
}

// Sets the errors of `candidate`, in units of `unit` squared, weighted only by the importance.
INLINE void measure_candidate(const BlockBatch *batch, QuantLevels levels, const float *unit,
                              ScaleCandidate *restrict candidate) {
    float inverse[LANES], residual_squares[LANES] = {};
    for (int lane = 0; lane < LANES; lane++) inverse[lane] = 1 / candidate->scale[lane];
    for (int64_t row = 0; row < batch->rows; row++) {
        for (int lane = 0; lane < LANES; lane++) {
            float low = -candidate->zero_point[lane];
            float residual = compute_residual(batch->values[row][lane] * inverse[lane], low,
                                              low + levels.max_level);
            float square = residual * residual;
            residual_squares[lane] +=
                batch->has_importance ? square * batch->importance[row][lane] : square;
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        float step = candidate->scale[lane] / unit[lane];
        candidate->error[lane] = residual_squares[lane] * step * step;
    }
}

// A zero or non-finite scale gives a NaN error, which neither replaces `best` nor is replaced.
INLINE void update_best_candidate(ScaleCandidate *restrict best,
                                  const ScaleCandidate *restrict candidate) {
    for (int lane = 0; lane < LANES; lane++) {
        bool better = candidate->error[lane] < best->error[lane];
        best->scale[lane] = better ? candidate->scale[lane] : best->scale[lane];
        best->zero_point[lane] = better ? candidate->zero_point[lane] : best->zero_point[lane];
        best->error[lane] = better ? candidate->error[lane] : best->error[lane];
    }
}

// Returns the ratio of the full-range scale to a candidate's scale. `variant` is -1 or 1, or 0 if
// the sweep has only one variant.
INLINE float compute_gain(QuantLevels levels, float level_offset, float variant) {
    float span = levels.max_level + level_offset;
    if (!levels.symmetric) return span / levels.max_level;
    return (variant > 0 ? -span : span + 1) / (levels.max_level + 1);
}

// Centers the range, so that it extends equally past the minimum and maximum levels.
INLINE float choose_zero_point(QuantLevels levels, float range_center, float variant) {
    return levels.symmetric
               ? get_middle_level(levels)
               : round_to_level(levels, (levels.max_level + variant) / 2 - range_center);
}

// Updates `best` with each candidate of the sweep. Its scales are relative to the full-range ones.
INLINE void sweep_candidates(const NormalizedBatch *batch, QuantLevels levels,
                             ScaleCandidate *restrict best) {
    ScaleSweep sweep = select_sweep(levels);
    for (int i = 0; i < sweep.count; i++) {
        for (int variant = 1 - sweep.variant_count; variant < sweep.variant_count; variant += 2) {
            float gain = compute_gain(levels, sweep.first + (float)i * sweep.step, (float)variant);
            ScaleCandidate candidate;
            for (int lane = 0; lane < LANES; lane++)
                candidate.zero_point[lane] =
                    choose_zero_point(levels, gain * batch->range_center[lane], (float)variant);
            fit_candidate(batch, levels, gain, &candidate);
            update_best_candidate(best, &candidate);
        }
    }
}

static void round_scales(DType type, ScaleCandidate *candidate) {
    float narrow[LANES];
    convert_elements(type, narrow, DTYPE_F32, candidate->scale, LANES);
    convert_elements(DTYPE_F32, candidate->scale, type, narrow, LANES);
}

INLINE void search_lanes(const BlockBatch *batch, QuantLevels levels, DType scale_type,
                         const GroupAccumulator *ranges, GroupParameters *out) {
    ScaleCandidate full_range, best;
    float unit[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        GroupParameters parameters = fit_full_range(levels, ranges[lane].min_max);
        unit[lane] = full_range.scale[lane] = parameters.scale;
        best.zero_point[lane] = full_range.zero_point[lane] = parameters.zero_point;
        best.scale[lane] = 1;
        best.error[lane] = INFINITY;
    }
    NormalizedBatch normalized;
    normalize_batch(batch, ranges, unit, &normalized);
    sweep_candidates(&normalized, levels, &best);
    for (int lane = 0; lane < LANES; lane++) best.scale[lane] *= unit[lane];

    // Error weighting or scale rounding can make the result worse than the full-range fit.
    round_scales(scale_type, &best);
    round_scales(scale_type, &full_range);
    measure_candidate(batch, levels, unit, &best);
    measure_candidate(batch, levels, unit, &full_range);
    update_best_candidate(&full_range, &best);
    for (int64_t lane = 0; lane < batch->lane_count; lane++)
        out[lane] = (GroupParameters){.scale = full_range.scale[lane],
                                      .zero_point = full_range.zero_point[lane]};
}

KERNEL(search_batch,
       (const MseSearchAttributes *search, const BlockBatch *batch, GroupParameters *out),
       (search, batch, out)) {
    GroupAccumulator ranges[LANES];
    accumulators_init(ACCUMULATE_MIN_MAX, ranges, LANES);
    accumulate_columns(ACCUMULATE_MIN_MAX, ranges, batch->values[0], batch->rows, LANES);
    accumulators_finish(ACCUMULATE_MIN_MAX, ranges, LANES);
    float max_level = search->levels.max_level;
    DType scale_type = (DType)search->scale_type;
    if (search->levels.symmetric)
        search_lanes(batch, (QuantLevels){.max_level = max_level, .symmetric = true}, scale_type,
                     ranges, out);
    else
        search_lanes(batch, (QuantLevels){.max_level = max_level, .symmetric = false}, scale_type,
                     ranges, out);
}

// Reading ----------------------------------------------------------------------------------------

// Consecutive blocks that have been read from the operands and not yet added to a batch.
typedef struct PendingBlocks {
    StridedMatrix operands[2]; // the weight and its importance, with one block per column
    int64_t rows, count;
} PendingBlocks;

// Reads up to `count` blocks, starting at block index `first`.
static PendingBlocks read_blocks(const Tensor *tensor, int64_t first, int64_t count,
                                 TileReader reader) {
    GroupLayout layout = ((const MseSearchAttributes *)tensor->expression->attributes)->layout;
    BlockRange blocks = group_get_blocks(layout, first, min_int64(count, TILE_SIZE / layout.block));
    PendingBlocks pending = {.rows = blocks.column_wise ? blocks.elements.rows
                                                        : blocks.elements.columns,
                             .count = blocks.count};
    for (size_t i = 0; i < tensor->expression->operand_count; i++)
        pending.operands[i] =
            (StridedMatrix){.start = read_window_to_scratch(tensor->expression->operands[i],
                                                            blocks.elements, &reader),
                            .row_stride = blocks.column_wise ? blocks.count : 1,
                            .column_stride = blocks.column_wise ? 1 : pending.rows};
    return pending;
}

// Moves as many of the `pending` blocks to `batch` as fit, and returns their number.
static int64_t add_blocks(BlockBatch *batch, PendingBlocks *pending) {
    int64_t count = min_int64(pending->count, LANES - batch->lane_count);
    for (int i = 0; i < 1 + batch->has_importance; i++) {
        StridedMatrix *in = &pending->operands[i];
        float (*rows)[LANES] = i ? batch->importance : batch->values;
        copy_rectangle(&rows[0][batch->lane_count], LANES, *in, pending->rows, count,
                       sizeof(float));
        for (int64_t row = pending->rows; row < batch->rows; row++)
            memset(&rows[row][batch->lane_count], 0, count * sizeof(float));
        in->start = (const float *)in->start + count * in->column_stride;
    }
    pending->count -= count;
    batch->lane_count += count;
    return count;
}

static void clear_unused_lanes(BlockBatch *batch) {
    size_t size = (LANES - batch->lane_count) * sizeof(float);
    for (int64_t row = 0; size && row < batch->rows; row++) {
        memset(&batch->values[row][batch->lane_count], 0, size);
        memset(&batch->importance[row][batch->lane_count], 0, size);
    }
}

static void read_mse_fit(const Tensor *tensor, Window window, void *out, TileReader reader) {
    const MseSearchAttributes *search = tensor->expression->attributes;
    BlockBatch batch;
    batch.rows = search->layout.block;
    batch.has_importance = tensor->expression->operand_count > 1;
    PendingBlocks pending = {};
    for (int64_t done = 0, count = window.rows * window.columns; done < count;) {
        for (batch.lane_count = 0; batch.lane_count < LANES && done < count;) {
            int64_t row = done / window.columns, column = done % window.columns;
            if (pending.count == 0)
                pending = read_blocks(tensor, window.first + row * window.pitch + column,
                                      window.columns - column, reader);
            done += add_blocks(&batch, &pending);
        }
        clear_unused_lanes(&batch);
        search_batch(search, &batch, (GroupParameters *)out + done - batch.lane_count);
    }
}

static const TensorOpVTable MSE_FIT = {.name = "searched fit", .read = read_mse_fit};

const Tensor *fit_by_mse_search(Context *context, const Tensor *weight, const Tensor *importance,
                                QuantLevels levels, DType scale_type, Grouping grouping) {
    const Tensor *operands[] = {tensor_cast(context, weight, DTYPE_F32), importance};
    MseSearchAttributes search = {
        .layout = group_get_layout(weight, grouping), .levels = levels, .scale_type = scale_type};
    return expression_intern(
        context, DTYPE_U64, group_get_shape(weight, grouping),
        (TensorExpression){.vtable = &MSE_FIT,
                           .operands = operands,
                           .operand_count = importance ? 2 : 1,
                           ATTRIBUTES(search),
                           .tile_shape = {.height = 1, .depth = search.layout.block}});
}
