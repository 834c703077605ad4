// With the Hessian H = transpose(U) * U, the rounding errors e of one output channel's weights
// cause an output error of |U * e|^2. U is upper triangular, so the last term depends only on the
// last error, the previous term on the last two, and so on. So the weights are rounded from last to
// first, each to the integer that best cancels the errors made so far.
//
// If earlier layers are quantized, the inputs X have errors D, and the output error of the weights
// w is |X * e + D * w|^2. Up to a constant, that is |U * e + t|^2, where the *inherited error* t
// solves transpose(U) * t = transpose(X) * D * w. So the same procedure cancels t too.
#include "runtime/passes/rounding/algorithm.h"

#include "runtime/tensor/kernel.h"

#include <math.h>

enum {
    LANES = 128,              // output channels that one task rounds together
    BATCH_COLUMNS = 64,       // weights that are rounded between two matrix products
    CHUNK_ELEMENTS = 4 << 20, // weights that are read at a time
    NOT_QUANTIZED = 1 << 14,  // marks an element that has not been rounded yet
};

// The holdout error must fall by this fraction of the layer's own error, since a smaller reduction
// may be random.
static constexpr double min_error_reduction = 0.05;

// The weight as a matrix --------------------------------------------------------------------------

static int64_t count_output_channels(const LinearLayer *layer) {
    return layer->weight->dims[layer->axes[0]];
}

// Whether the quantized type is an integer of at most 8 bits, the scales are per tensor, per output
// channel or per block of input channels, and `pair_axis` is not the output channel axis.
static bool supports_layer(const LinearLayer *layer) {
    Grouping grouping = layer->grouping;
    bool has_supported_scales = grouping.block
                                    ? layer->weight->rank == 2 && grouping.axis == layer->axes[1]
                                    : grouping.axis == NO_AXIS || grouping.axis == layer->axes[0];
    return dtype_is_integer(layer->scheme.type) && dtype_get_bit_width(layer->scheme.type) <= 8 &&
           has_supported_scales && layer->pair_axis != layer->axes[0];
}

// Reshapes `tensor`, the weight or its parameters, to one row per output channel.
static const Tensor *reshape_to_matrix(Context *context, const LinearLayer *layer,
                                       const Tensor *tensor) {
    int64_t outputs = count_output_channels(layer);
    if (tensor->rank != layer->weight->rank)
        return tensor_broadcast(
            context,
            tensor_reshape(context, tensor, (Shape){.rank = 2, .dims = {tensor->count, 1}}),
            (Shape){.rank = 2, .dims = {outputs, 1}});
    return tensor_reshape(context, tensor_transpose(context, tensor, layer->axes),
                          (Shape){.rank = 2, .dims = {outputs, tensor->count / outputs}});
}

// Views `rows` rows of such a matrix in `bytes`, without copying, in the weight's axis order.
static const Tensor *reshape_from_matrix(Context *context, const LinearLayer *layer, DType type,
                                         int64_t rows, const void *bytes, size_t size) {
    Shape shape = {layer->weight->rank};
    int inverse[MAX_RANK];
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = i ? layer->weight->dims[layer->axes[i]] : rows;
        inverse[layer->axes[i]] = i;
    }
    const Tensor *stored = tensor_new_stored(context, layer->weight->label, type, shape,
                                             (Storage){.bytes = bytes, .size = size});
    return tensor_transpose(context, stored, inverse);
}

// Rounding ----------------------------------------------------------------------------------------

// One thread's scratch memory. Each matrix has one row per lane, and columns in `ranking` order.
typedef struct ThreadWorkspace {
    Matrix errors, scales, zero_points, residuals, outputs;
    Matrix inherited_errors, inherited_outputs; // t, and D * w on the holdout rows
    float *staging; // rows of a source, before they are transposed into lanes
} ThreadWorkspace;

// Adjacent output channels of one group.
typedef struct ChannelTile {
    int64_t first, count;
    double error_before, error_after, inherited_error; // on the holdout rows
} ChannelTile;

enum { WEIGHTS, NEAREST_VALUES, SCALES, ZERO_POINTS, SOURCE_COUNT };

typedef struct GptqJob {
    const Hessian *hessian;
    int64_t outputs, block;
    Range range; // range of the quantized integers
    int64_t pair_stride,
        pair_length; // stride and length of `pair_axis` in a row; 0 if there is none
    ThreadWorkspace *workspaces;
    double *bias_shift;

    // Of the current chunk, with one row per output channel.
    ChannelTile *tiles;
    const Array *sources;
    int16_t *quantized;
} GptqJob;

static int64_t get_channel_group(const GptqJob *job, int64_t channel) {
    return channel / (job->outputs / job->hessian->groups);
}

// Returns the element of a row that an int16 kernel adds to `element`; -1 if there is none.
static int64_t find_paired_element(const GptqJob *job, int64_t element) {
    if (!job->pair_stride) return -1;
    int64_t index = element / job->pair_stride % job->pair_length;
    if (index % 2) return element - job->pair_stride;
    return index + 1 < job->pair_length ? element + job->pair_stride : -1;
}

// Each value in a row of `source` applies to `block` consecutive elements.
static void load_lanes(const GptqJob *job, const ChannelTile *tile,
                       const ThreadWorkspace *workspace, int source, int64_t block, Matrix lanes) {
    const Hessian *hessian = job->hessian;
    const RankedElement *ranking =
        hessian->ranking + get_channel_group(job, tile->first) * hessian->width;
    const Array *array = &job->sources[source];
    size_t length = (size_t)array->shape.dims[1];
    for (int64_t lane = 0; lane < tile->count; lane++)
        array_read_floats(array, (size_t)(tile->first - job->tiles->first + lane) * length, length,
                          workspace->staging + lane * length);
    for (int64_t column = 0; column < hessian->width; column++) {
        const float *values = workspace->staging + ranking[column].element / block;
        for (int64_t lane = 0; lane < tile->count; lane++)
            matrix_get_column(lanes, column)[lane] = values[lane * length];
    }
}

// On entry `errors` holds the weights, and on return their rounding errors.
KERNEL(round_lanes,
       (float *restrict errors, int16_t *restrict quantized, const float *residuals, float diagonal,
        const float *scales, const float *zero_points, const Range *ranges, int64_t count),
       (errors, quantized, residuals, diagonal, scales, zero_points, ranges, count)) {
    for (int64_t lane = 0; lane < count; lane++) {
        float target = errors[lane] + residuals[lane] / diagonal;
        float level = (scales[lane] != 0 ? target / scales[lane] : 0) + zero_points[lane];
        level = level > ranges[lane].low ? level : ranges[lane].low;
        level = rintf(level < ranges[lane].high ? level : ranges[lane].high);
        quantized[lane] = (int16_t)level;
        errors[lane] -= (level - zero_points[lane]) * scales[lane];
    }
}

KERNEL(propagate_errors, (Matrix residuals, const float *errors, const float *coefficients),
       (residuals, errors, coefficients)) {
    for (int64_t column = 0; column < residuals.columns; column++) {
        float *restrict sums = matrix_get_column(residuals, column),
                        coefficient = coefficients[column];
        for (int64_t lane = 0; lane < residuals.rows; lane++)
            sums[lane] += coefficient * errors[lane];
    }
}

// Returns the part of `range` in which the sum with `paired` is at most the maximum quantized value
// plus 1 in magnitude, as it is with round-to-nearest.
static Range limit_range_for_pair(Range range, float zero_point, int16_t paired) {
    if (paired == NOT_QUANTIZED) return range;
    float max_pair_sum = range.high - zero_point + 1, center = 2 * zero_point - (float)paired;
    return (Range){.low = fmaxf(range.low, center - max_pair_sum),
                   .high = fminf(range.high, center + max_pair_sum)};
}

static void round_element(const GptqJob *job, const ChannelTile *tile,
                          const ThreadWorkspace *workspace, int64_t column, const float *residuals,
                          float diagonal) {
    int64_t width = job->hessian->width;
    int64_t element =
        job->hessian->ranking[get_channel_group(job, tile->first) * width + column].element;
    int64_t paired = find_paired_element(job, element);
    int16_t *rows = job->quantized + (tile->first - job->tiles->first) * width, quantized[LANES];
    const float *zero_points = matrix_get_column(workspace->zero_points, column);
    Range ranges[LANES];
    int64_t count = tile->count;
    for (int64_t lane = 0; lane < count; lane++)
        ranges[lane] = paired < 0 ? job->range
                                  : limit_range_for_pair(job->range, zero_points[lane],
                                                         rows[lane * width + paired]);
    round_lanes(matrix_get_column(workspace->errors, column), quantized, residuals, diagonal,
                matrix_get_column(workspace->scales, column), zero_points, ranges, count);
    for (int64_t lane = 0; lane < count; lane++) rows[lane * width + element] = quantized[lane];
}

static void round_block(const GptqJob *job, const ChannelTile *tile,
                        const ThreadWorkspace *workspace, const HessianBlock *diagonal_block) {
    Matrix factor = diagonal_block->products;
    int64_t start = diagonal_block->first % job->hessian->width;
    for (int64_t end = factor.rows; end > 0; end -= BATCH_COLUMNS) {
        int64_t first = max_int64(end - BATCH_COLUMNS, 0), done = factor.rows - end;
        Matrix residuals = matrix_get_block(workspace->residuals, 0, tile->count, 0, end - first);
        memcpy(residuals.elements, matrix_get_column(workspace->inherited_errors, start + first),
               (size_t)(residuals.columns * residuals.pitch) * sizeof(float));
        blas_add_product(job->hessian->blas, residuals,
                         matrix_get_block(workspace->errors, 0, tile->count, start + end, done),
                         matrix_get_block(factor, first, end - first, end, done));
        while (residuals.columns-- > 0) {
            int64_t column = first + residuals.columns;
            const float *coefficients = matrix_get_column(factor, column);
            round_element(job, tile, workspace, start + column,
                          matrix_get_column(residuals, residuals.columns), coefficients[column]);
            propagate_errors(residuals, matrix_get_column(workspace->errors, start + column),
                             coefficients + first);
        }
    }
}

// Returns the squared output error that the weight `errors` cause on the holdout rows. Leaves the
// output error for the mean row in the last column of `workspace->outputs`.
static double compute_holdout_error(const GptqJob *job, const ChannelTile *tile,
                                    const ThreadWorkspace *workspace, Matrix errors,
                                    bool subtracts_mean) {
    const Hessian *hessian = job->hessian;
    int64_t width = hessian->width, holdout = hessian->holdout.columns;
    Matrix outputs = matrix_get_block(workspace->outputs, 0, tile->count, 0, holdout + 1);
    blas_multiply(hessian->blas, outputs, matrix_get_block(errors, 0, tile->count, 0, width),
                  matrix_get_block(hessian->validation_rows,
                                   get_channel_group(job, tile->first) * width, width, 0,
                                   holdout + 1));
    double sum = 0;
    for (int64_t row = 0; row < holdout; row++) {
        for (int64_t lane = 0; lane < tile->count; lane++) {
            double error = matrix_get_column(outputs, row)[lane] +
                           matrix_get_column(workspace->inherited_outputs, row)[lane];
            if (subtracts_mean) error -= matrix_get_column(outputs, holdout)[lane];
            sum += error * error;
        }
    }
    return sum;
}

// Copies column `ranking[i].element` of `natural` to column i of `ranked`, or the reverse.
static void permute_columns(Matrix ranked, Matrix natural, const RankedElement *ranking,
                            bool is_inverse) {
    for (int64_t i = 0; i < ranked.columns; i++) {
        float *a = matrix_get_column(ranked, i),
              *b = matrix_get_column(natural, ranking[i].element);
        memcpy(is_inverse ? b : a, is_inverse ? a : b, (size_t)ranked.rows * sizeof(float));
    }
}

// `workspace->errors` holds the weights. The Hessian has one group.
static void compute_inherited_errors(const GptqJob *job, ChannelTile *tile,
                                     const ThreadWorkspace *workspace) {
    const Hessian *hessian = job->hessian;
    int64_t width = hessian->width, lanes = tile->count, holdout = hessian->holdout.columns;
    Matrix weights = matrix_get_block(workspace->scales, 0, lanes, 0, width),
           products = matrix_get_block(workspace->zero_points, 0, lanes, 0, width),
           inherited = matrix_get_block(workspace->inherited_errors, 0, lanes, 0, width);
    permute_columns(matrix_get_block(workspace->errors, 0, lanes, 0, width), weights,
                    hessian->ranking, true);

    Matrix outputs = matrix_get_block(workspace->inherited_outputs, 0, lanes, 0, holdout);
    blas_multiply(hessian->blas, outputs, weights,
                  matrix_get_block(hessian->holdout, width, width, 0, holdout));
    tile->inherited_error = matrix_dot(outputs, outputs);

    matrix_clear(products);
    for (int64_t i = 0; i < hessian->blocks_per_group; i++) {
        const HessianBlock *block = &hessian->blocks[i];
        int64_t size = block->products.rows;
        Matrix block_errors = matrix_get_block(inherited, 0, lanes, block->first, size);
        blas_add_product(hessian->blas, matrix_get_block(products, 0, lanes, block->first, size),
                         matrix_get_block(weights, 0, lanes, block->first, size),
                         block->error_products);
        permute_columns(block_errors, products, hessian->ranking + block->first, false);
        blas_divide_by_triangle(hessian->blas, block_errors, 1 / (float)hessian->count,
                                block->products);
    }
}

// The estimate of t is noisy, the more so the fewer rows there are. This scales it by the factor
// from 0 to 1 with which it predicts the errors of the holdout rows best.
static void shrink_inherited_errors(const GptqJob *job, const ChannelTile *tile,
                                    const ThreadWorkspace *workspace) {
    const Hessian *hessian = job->hessian;
    int64_t width = hessian->width, lanes = tile->count, holdout = hessian->holdout.columns;
    Matrix inherited = matrix_get_block(workspace->inherited_errors, 0, lanes, 0, width),
           predicted = matrix_get_block(workspace->outputs, 0, lanes, 0, holdout);
    matrix_clear(predicted);
    blas_add_product(hessian->blas, predicted, inherited,
                     matrix_get_block(hessian->whitened_holdout, 0, holdout, 0, width));
    double ratio =
        matrix_dot(predicted, workspace->inherited_outputs) / matrix_dot(predicted, predicted);
    float factor = ratio > 0 ? (float)fmin(ratio, 1) : 0;
    for (int64_t column = 0; column < width; column++) {
        float *values = matrix_get_column(inherited, column);
        for (int64_t lane = 0; lane < lanes; lane++)
            values[lane] = factor > 0 ? values[lane] * factor : 0;
    }
}

static void round_tile(void *user, size_t index, int thread) {
    const GptqJob *job = user;
    const Hessian *hessian = job->hessian;
    const ThreadWorkspace *workspace = &job->workspaces[thread];
    ChannelTile *tile = &job->tiles[index];

    Matrix nearest_errors = workspace->scales;
    load_lanes(job, tile, workspace, WEIGHTS, 1, workspace->errors);
    if (hessian->has_input_errors) {
        compute_inherited_errors(job, tile, workspace);
        shrink_inherited_errors(job, tile, workspace);
    }
    load_lanes(job, tile, workspace, NEAREST_VALUES, 1, nearest_errors);
    for (int64_t column = 0; column < hessian->width; column++)
        for (int64_t lane = 0; lane < tile->count; lane++)
            matrix_get_column(nearest_errors, column)[lane] =
                matrix_get_column(workspace->errors, column)[lane] -
                matrix_get_column(nearest_errors, column)[lane];
    tile->error_before = compute_holdout_error(job, tile, workspace, nearest_errors, false);

    load_lanes(job, tile, workspace, SCALES, job->block, workspace->scales);
    load_lanes(job, tile, workspace, ZERO_POINTS, job->block, workspace->zero_points);
    const HessianBlock *blocks =
        hessian->blocks + get_channel_group(job, tile->first) * hessian->blocks_per_group;
    for (int64_t i = 0; i < hessian->blocks_per_group; i++)
        round_block(job, tile, workspace, &blocks[i]);
    tile->error_after =
        compute_holdout_error(job, tile, workspace, workspace->errors, hessian->is_centered);
    for (int64_t lane = 0; lane < tile->count; lane++)
        job->bias_shift[tile->first + lane] =
            matrix_get_column(workspace->outputs, hessian->holdout.columns)[lane];
}

// The whole layer ---------------------------------------------------------------------------------

static GptqJob make_gptq_job(Context *context, Arena *arena, const Hessian *hessian,
                             const LinearLayer *layer) {
    DType type = layer->scheme.type;
    int64_t width = hessian->width;
    GptqJob job = {.hessian = hessian,
                   .outputs = count_output_channels(layer),
                   .block = layer->grouping.block ? layer->grouping.block : width,
                   .range = layer->scheme.scale_method == SCALE_METHOD_MINMAX
                                ? quant_get_quantized_range(layer->scheme)
                                : (Range){.low = (float)dtype_get_min(type),
                                          .high = (float)dtype_get_max(type)}};
    for (int64_t i = layer->weight->rank - 1, stride = 1; i > 0; i--) {
        int64_t length = layer->weight->dims[layer->axes[i]];
        if (layer->axes[i] == layer->pair_axis) {
            job.pair_stride = stride;
            job.pair_length = length;
        }
        stride *= length;
    }
    job.bias_shift = NEW_ARRAY(arena, double, (size_t)job.outputs);
    job.workspaces = NEW_ARRAY(arena, ThreadWorkspace, (size_t)context->threads);
    int64_t lanes = min_int64(LANES, job.outputs / hessian->groups);
    for (int i = 0; i < context->threads; i++)
        job.workspaces[i] =
            (ThreadWorkspace){.errors = matrix_new(arena, lanes, width),
                              .scales = matrix_new(arena, lanes, width),
                              .zero_points = matrix_new(arena, lanes, width),
                              .residuals = matrix_new(arena, lanes, BATCH_COLUMNS),
                              .outputs = matrix_new(arena, lanes, HOLDOUT_ROWS + 1),
                              .inherited_errors = matrix_new(arena, lanes, width),
                              .inherited_outputs = matrix_new(arena, lanes, HOLDOUT_ROWS),
                              .staging = matrix_new(arena, lanes, width).elements};
    return job;
}

// Repeats the search for block scales, weighting each element's error by the squared diagonal of U.
static QuantParameters search_weighted_parameters(RoundingResources resources,
                                                  const Hessian *hessian,
                                                  const LinearLayer *layer) {
    Context *context = resources.context;
    size_t width = (size_t)hessian->width;
    float *costs = NEW_ARRAY(context->arena, float, width);
    for (const HessianBlock *diagonal_block = hessian->blocks;
         diagonal_block < hessian->blocks + hessian->blocks_per_group; diagonal_block++) {
        for (int64_t i = 0; i < diagonal_block->products.rows; i++) {
            float coefficient = matrix_get_column(diagonal_block->products, i)[i];
            costs[hessian->ranking[diagonal_block->first + i].element] = coefficient * coefficient;
        }
    }
    QuantParameters parameters = quant_compute_importance_parameters(
        context, layer->weight, layer->scheme, layer->grouping,
        reshape_from_matrix(context, layer, DTYPE_F32, 1, costs, width * sizeof *costs));
    return (QuantParameters){.scale = spill_tensor(resources.results, parameters.scale),
                             .zero_point =
                                 layer->scheme.symmetric
                                     ? parameters.zero_point
                                     : spill_tensor(resources.results, parameters.zero_point)};
}

// Packs `count` elements as ONNX raw data into zero-filled `bytes`, from element index `first`.
static void pack_elements(uint8_t *bytes, int bits, int64_t first, const int16_t *quantized,
                          int64_t count) {
    for (int64_t i = 0, bit = first * bits; i < count; i++, bit += bits)
        bytes[bit >> 3] |= (uint8_t)((quantized[i] & ((1 << bits) - 1)) << (bit & 7));
}

// Rounds the chunk of channels that follows `done`, and adds its count and errors to `done`.
static void round_chunk(Context *context, Arena *arena, Pool *pool, GptqJob job,
                        const Tensor *const *matrices, DType type, uint8_t *bytes,
                        ChannelTile *done) {
    int64_t width = job.hessian->width, group_size = job.outputs / job.hessian->groups;
    int64_t first = done->count, count = 0;
    Vec(ChannelTile) tiles = {};
    for (; first + count < job.outputs &&
           (count * width < CHUNK_ELEMENTS || tiles.count % (size_t)context->threads);
         count += LAST(tiles).count)
        PUSH(arena, tiles,
             (ChannelTile){.first = first + count,
                           .count = min_int64(LANES, group_size - (first + count) % group_size)});

    const Tensor *slices[SOURCE_COUNT];
    for (int i = 0; i < SOURCE_COUNT; i++)
        slices[i] = tensor_slice(context, matrices[i], 0, first, count, 1);
    job.tiles = tiles.items;
    job.sources = arrays_from_tensors(context, arena, slices, SOURCE_COUNT).items;
    job.quantized = NEW_ARRAY(arena, int16_t, (size_t)(count * width));
    for (int64_t i = 0; i < count * width; i++) job.quantized[i] = NOT_QUANTIZED;
    pool_run(pool, tiles.count, round_tile, &job);

    pack_elements(bytes, dtype_get_bit_width(type), first * width, job.quantized, count * width);
    done->count += count;
    EACH (tile, tiles) {
        done->error_before += tile.error_before;
        done->error_after += tile.error_after;
        done->inherited_error += tile.inherited_error;
    }
}

static bool round_layer(RoundingResources resources, const Hessian *hessian, LinearLayer *layer) {
    Context *context = resources.context;
    Arena *scratch = arena_new(context->arena);
    QuantizedWeight nearest = layer->result;
    bool searches_scales = layer->scheme.scale_method == SCALE_METHOD_MSE &&
                           layer->grouping.block && hessian->groups == 1;
    QuantParameters parameters = searches_scales
                                     ? search_weighted_parameters(resources, hessian, layer)
                                     : nearest.parameters;
    const Tensor *matrices[SOURCE_COUNT] = {
        [WEIGHTS] = layer->weight,
        [NEAREST_VALUES] = quant_dequantize_tensor(context, nearest.quantized, nearest.parameters,
                                                   layer->grouping),
        [SCALES] = parameters.scale,
        [ZERO_POINTS] = tensor_cast(context, parameters.zero_point, DTYPE_F32)};
    for (int i = 0; i < SOURCE_COUNT; i++)
        matrices[i] = reshape_to_matrix(context, layer, matrices[i]);

    GptqJob job = make_gptq_job(context, scratch, hessian, layer);
    size_t size = tensor_get_byte_size(nearest.quantized);
    uint8_t *bytes = arena_alloc(scratch, 1, size);
    ChannelTile done = {};
    while (done.count < job.outputs) {
        Arena *arena = arena_new(scratch);
        round_chunk(context, arena, resources.pool, job, matrices, layer->scheme.type, bytes,
                    &done);
        arena_free(arena);
    }

    bool is_better = done.error_before - done.error_after >
                     min_error_reduction * fmax(done.error_before - done.inherited_error, 0);
    if (is_better)
        layer->result = (QuantizedWeight){
            .parameters = {.scale = parameters.scale, .zero_point = parameters.zero_point},
            .quantized = spill_tensor(
                resources.results,
                reshape_from_matrix(context, layer, layer->scheme.type, job.outputs, bytes, size)),
            .bias_shift =
                hessian->is_centered
                    ? tensor_from_doubles(context, DTYPE_F32,
                                          (Shape){.rank = 1, .dims = {job.outputs}}, job.bias_shift)
                    : nullptr};
    arena_free(scratch);
    return is_better;
}

const RoundingAlgorithm gptq_algorithm = {
    .name = "gptq", .supports_layer = supports_layer, .round_layer = round_layer};
