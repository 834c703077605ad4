// Reductions. Per-channel and per-tensor reductions read their operand once, on all threads, and
// are materialized. Per-block reductions are evaluated lazily.
#include "runtime/tensor/accumulate.h"
#include "runtime/tensor/tile_evaluation.h"

#include <math.h>

typedef struct ReductionAttributes {
    int64_t op;
    GroupLayout layout;
} ReductionAttributes;

static const Tensor *build_reduction(Context *, AccumulateOp, const Tensor *, Grouping);
static const Tensor *intern_reduction(Context *, const Tensor *, ReductionAttributes, Shape);

// Per channel ------------------------------------------------------------------------------------

enum { MAX_SHARDS = 64, MAX_SHARD_ACCUMULATORS = 1 << 19, MIN_ELEMENTS_PER_ACCUMULATOR = 64 };

// The operand is split into shards, each with its own accumulators. The shard count is independent
// of the thread count, so the summation order is too.
typedef struct ParallelReduction {
    const Tensor *operand;
    AccumulateOp op;
    GroupLayout layout;
    Tiling tiling;
    int64_t shard_count;
    GroupAccumulator *accumulators;
    const TileReader *readers;
} ParallelReduction;

static void accumulate_window(const ParallelReduction *parallel, GroupAccumulator *accumulators,
                              Window window, const float *values) {
    GroupLayout layout = parallel->layout;
    if (layout.length == 1) {
        accumulate_rows(parallel->op, accumulators, values, 1, window.rows * window.columns);
        return;
    }
    ChannelWalk walk = {.window = window, .length = layout.length, .inner = layout.inner};
    for (ChannelRectangle part; find_next_channel_rectangle(&walk, &part);)
        (part.by_row ? accumulate_rows
                     : accumulate_columns)(parallel->op, accumulators + part.channel,
                                           values + part.offset, part.rows, part.columns);
}

static void reduce_shard(void *job, size_t index, int thread) {
    const ParallelReduction *parallel = job;
    int64_t shard = (int64_t)index, window_count = parallel->tiling.count;
    GroupAccumulator *accumulators = parallel->accumulators + shard * parallel->layout.length;
    accumulators_init(parallel->op, accumulators, parallel->layout.length);
    int64_t end = window_count * (shard + 1) / parallel->shard_count;
    for (int64_t i = window_count * shard / parallel->shard_count; i < end; i++) {
        Window window = tiling_get_window(&parallel->tiling, i);
        TileReader reader = parallel->readers[thread];
        accumulate_window(parallel, accumulators, window,
                          read_window_to_scratch(parallel->operand, window, &reader));
    }
}

static int64_t count_shards(int64_t elements, int64_t channels) {
    int64_t max_by_work = elements / max_int64(TASK_SIZE, channels * MIN_ELEMENTS_PER_ACCUMULATOR);
    int64_t limit = min_int64(min_int64(max_by_work, MAX_SHARDS),
                              max_int64(MAX_SHARD_ACCUMULATORS / channels, 2));
    int64_t shard_count = 1;
    while (2 * shard_count <= limit) shard_count *= 2;
    return shard_count;
}

// Columns are reduced in tall windows, which load and store each accumulator once for many rows.
static TileShape choose_tile_shape(const Tensor *operand, GroupLayout layout) {
    enum { HEIGHT = 32 };
    TileShape preferred = operand->expression->tile_shape;
    bool is_wide = layout.inner == 1 && layout.length > TILE_SIZE / HEIGHT;
    return is_wide && preferred.height <= 1 && preferred.depth <= 1
               ? (TileShape){.width = layout.length, .height = HEIGHT}
               : preferred;
}

static void reduce_channels(Context *context, const Tensor *operand,
                            const ReductionAttributes *reduction, GroupAccumulator *accumulators) {
    TensorStore *store = get_tensor_store(context);
    int64_t channels = reduction->layout.length;
    ParallelReduction parallel = {
        .operand = operand,
        .op = (AccumulateOp)reduction->op,
        .layout = reduction->layout,
        .tiling = compute_tiling(choose_tile_shape(operand, reduction->layout), 0, operand->count),
        .shard_count = count_shards(operand->count, channels),
        .accumulators = accumulators,
        .readers = store->readers};
    Arena *temporary = arena_new(context->arena);
    if (parallel.shard_count > 1)
        parallel.accumulators =
            NEW_ARRAY(temporary, GroupAccumulator, parallel.shard_count * channels);
    pool_run(store->pool, parallel.shard_count, reduce_shard, &parallel);
    if (parallel.shard_count > 1)
        memcpy(accumulators, parallel.accumulators, channels * sizeof *accumulators);
    for (int64_t shard = 1; shard < parallel.shard_count; shard++)
        accumulators_merge(parallel.op, accumulators, parallel.accumulators + shard * channels,
                           channels);
    arena_free(temporary);
}

// Returns a per-channel min/max from which the per-tensor min/max can be derived, if one has been
// requested or is likely to be (a matrix is usually quantized per column); otherwise nullptr.
static const Tensor *find_channel_min_max(Context *context, const Tensor *tensor) {
    if (!tensor->expression->channel_min_max && tensor->rank == 2 &&
        min_int64(tensor->dims[0], tensor->dims[1]) >= 4 * MIN_ELEMENTS_PER_ACCUMULATOR)
        return build_reduction(context, ACCUMULATE_MIN_MAX, tensor,
                               (Grouping){.axis = 1, .block = 0});
    return tensor->expression->channel_min_max;
}

// If `operand` is a tensor times a factor for each channel of `layout`, derives its square sums
// from those of that tensor, which have often been computed to choose the factors.
static bool derive_square_sums(Context *context, const Tensor *operand, GroupLayout layout,
                               double *sums) {
    VectorBroadcast factors;
    const Tensor *unscaled = tensor_match_channel_product(operand, &factors);
    if (!unscaled || factors.length != layout.length || factors.inner != layout.inner) return false;
    const Tensor *unscaled_sums = intern_reduction(
        context, unscaled, (ReductionAttributes){.op = ACCUMULATE_SQUARE_SUM, .layout = layout},
        (Shape){.rank = 1, .dims = {layout.length}});
    tensor_prepare(context, unscaled_sums);
    tensor_read_doubles(context, factors.vector, 0, layout.length, sums);
    for (int64_t i = 0; i < layout.length; i++)
        sums[i] *= sums[i] * ((const double *)unscaled_sums->expression->elements)[i];
    return true;
}

static void compute_channels(Context *context, const Tensor *tensor, void *out) {
    const ReductionAttributes *reduction = tensor->expression->attributes;
    const Tensor *operand = tensor->expression->operands[0], *per_channel = nullptr;
    AccumulateOp op = (AccumulateOp)reduction->op;
    if (op == ACCUMULATE_SQUARE_SUM && derive_square_sums(context, operand, reduction->layout, out))
        return;
    if (op == ACCUMULATE_MIN_MAX && tensor->count == 1)
        per_channel = find_channel_min_max(context, operand);
    if (per_channel) {
        tensor_prepare(context, per_channel);
        accumulators_init(op, out, 1);
        accumulate_rows(op, out, per_channel->expression->elements, 1, 2 * per_channel->count);
    } else {
        reduce_channels(context, operand, reduction, out);
    }
    accumulators_finish(op, out, tensor->count);
}

// Per block --------------------------------------------------------------------------------------

// Accumulates adjacent blocks that are each one column of `blocks`.
static void accumulate_column_blocks(const Tensor *operand, AccumulateOp op, Window blocks,
                                     GroupAccumulator *accumulators, TileReader reader) {
    int64_t height = TILE_SIZE / blocks.columns;
    for (int64_t row = 0; row < blocks.rows; row += height) {
        Window window = {.first = blocks.first + row * blocks.pitch,
                         .rows = min_int64(height, blocks.rows - row),
                         .columns = blocks.columns,
                         .pitch = blocks.pitch};
        TileReader scratch_reader = reader;
        accumulate_columns(op, accumulators,
                           read_window_to_scratch(operand, window, &scratch_reader), window.rows,
                           window.columns);
    }
}

// Accumulates blocks that are each one row of `blocks`.
static void accumulate_row_blocks(const Tensor *operand, AccumulateOp op, Window blocks,
                                  GroupAccumulator *accumulators, TileReader reader) {
    int64_t height = max_int64(TILE_SIZE / blocks.columns, 1);
    for (int64_t row = 0; row < blocks.rows; row += height) {
        for (int64_t column = 0; column < blocks.columns; column += TILE_SIZE) {
            Window window = {.first = blocks.first + row * blocks.pitch + column,
                             .rows = min_int64(height, blocks.rows - row),
                             .columns = min_int64(TILE_SIZE, blocks.columns - column),
                             .pitch = blocks.pitch};
            TileReader scratch_reader = reader;
            accumulate_rows(op, accumulators + row,
                            read_window_to_scratch(operand, window, &scratch_reader), window.rows,
                            window.columns);
        }
    }
}

// Accumulates up to `count` blocks, starting at block index `first`. Returns the number processed.
static int64_t accumulate_blocks(const Tensor *tensor, int64_t first, int64_t count,
                                 GroupAccumulator *accumulators, TileReader reader) {
    const ReductionAttributes *reduction = tensor->expression->attributes;
    const Tensor *operand = tensor->expression->operands[0];
    BlockRange blocks = group_get_blocks(reduction->layout, first, count);
    if (blocks.column_wise)
        accumulate_column_blocks(operand, (AccumulateOp)reduction->op, blocks.elements,
                                 accumulators, reader);
    else
        accumulate_row_blocks(operand, (AccumulateOp)reduction->op, blocks.elements, accumulators,
                              reader);
    return blocks.count;
}

static void read_blocks(const Tensor *tensor, Window window, void *out, TileReader reader) {
    AccumulateOp op =
        (AccumulateOp)((const ReductionAttributes *)tensor->expression->attributes)->op;
    GroupAccumulator *accumulators = out;
    accumulators_init(op, accumulators, window.rows * window.columns);
    for (int64_t row = 0; row < window.rows; row++)
        for (int64_t done = 0; done < window.columns;)
            done += accumulate_blocks(tensor, window.first + row * window.pitch + done,
                                      window.columns - done,
                                      accumulators + row * window.columns + done, reader);
    accumulators_finish(op, accumulators, window.rows * window.columns);
}

// Construction -----------------------------------------------------------------------------------

static const TensorOpVTable CHANNELS = {.name = "reduce channels", .compute = compute_channels};
static const TensorOpVTable BLOCKS = {.name = "reduce blocks", .read = read_blocks};

static DType get_accumulator_type(AccumulateOp op) {
    return op == ACCUMULATE_MIN_MAX ? DTYPE_U64 : DTYPE_F64;
}

static const Tensor *intern_reduction(Context *context, const Tensor *operand,
                                      ReductionAttributes reduction, Shape shape) {
    TensorExpression expression = {
        .vtable = &CHANNELS, OPERANDS(operand), ATTRIBUTES(reduction), .tile_shape = {.height = 1}};
    if (reduction.layout.block) {
        expression.vtable = &BLOCKS;
        expression.tile_shape.depth = reduction.layout.block;
        expression.cost = 2 * expression_get_cost(operand); // a block in two windows is read twice
    }
    return expression_intern(context, get_accumulator_type((AccumulateOp)reduction.op), shape,
                             expression);
}

// Returns a tensor with one GroupAccumulator per group.
static const Tensor *build_reduction(Context *context, AccumulateOp op, const Tensor *tensor,
                                     Grouping grouping) {
    if (!grouping_is_valid(tensor, grouping)) return nullptr;
    Shape shape = group_get_shape(tensor, grouping);
    if (tensor->count == 0) return tensor_new_filled(context, get_accumulator_type(op), shape, 0);

    int permutation[MAX_RANK];
    const Tensor *original = tensor_match_transpose(tensor, permutation);
    if (original) {
        if (grouping.axis != NO_AXIS) grouping.axis = permutation[grouping.axis];
        const Tensor *accumulators = build_reduction(context, op, original, grouping);
        return grouping.block ? tensor_transpose(context, accumulators, permutation) : accumulators;
    }

    const Tensor *operand = tensor_cast(context, tensor, DTYPE_F32);
    ReductionAttributes reduction = {.op = op, .layout = group_get_layout(tensor, grouping)};
    const Tensor *accumulators = intern_reduction(context, operand, reduction, shape);
    if (op == ACCUMULATE_MIN_MAX && !grouping.block && accumulators->count > 1)
        operand->expression->channel_min_max = accumulators;
    return accumulators;
}

const Tensor *tensor_reduce_min_max(Context *context, const Tensor *tensor, Grouping grouping) {
    return build_reduction(context, ACCUMULATE_MIN_MAX, tensor, grouping);
}

static void map_extremum(const Tensor *tensor, const void *const *inputs, void *out,
                         int64_t count) {
    ReduceOp op = *(const ReduceOp *)tensor->expression->attributes;
    const MinMax *min_max = inputs[0];
    for (int64_t i = 0; i < count; i++) {
        float low = min_max[i].low, high = min_max[i].high;
        float abs_max = fabsf(-low > high ? low : high);
        ((float *)out)[i] = op == REDUCE_MIN ? low : op == REDUCE_MAX ? high : abs_max;
    }
}

static const TensorOpVTable EXTREMUM = {.name = "extreme", .map = map_extremum};

const Tensor *tensor_reduce(Context *context, ReduceOp op, const Tensor *tensor,
                            Grouping grouping) {
    AccumulateOp accumulate_op = op == REDUCE_SUM          ? ACCUMULATE_SUM
                                 : op == REDUCE_ABS_SUM    ? ACCUMULATE_ABS_SUM
                                 : op == REDUCE_SQUARE_SUM ? ACCUMULATE_SQUARE_SUM
                                                           : ACCUMULATE_MIN_MAX;
    const Tensor *accumulators = build_reduction(context, accumulate_op, tensor, grouping);
    if (!accumulators || accumulate_op != ACCUMULATE_MIN_MAX)
        return tensor_cast(context, accumulators, DTYPE_F32);
    return expression_intern(
        context, DTYPE_F32, tensor_get_shape(accumulators),
        (TensorExpression){.vtable = &EXTREMUM, OPERANDS(accumulators), ATTRIBUTES(op)});
}
