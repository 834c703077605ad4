// The scale methods for weight-only quantization, against formulas applied one block at a time.
#include "runtime/quant/quant.h"
#include "tests/unit/tensor_support.h"

static const ScaleLimits NO_LIMITS = {NO_AXIS};
static const int SWAP[] = {1, 0};

static QuantScheme draw_scheme(Random *random, ScaleMethod fit) {
    static const DType TYPES[] = {DTYPE_U2, DTYPE_S2, DTYPE_U4, DTYPE_S4, DTYPE_U8, DTYPE_S8};
    DType type = TYPES[draw_int_below(random, COUNT_OF(TYPES))];
    return (QuantScheme){type, draw_int_below(random, 2), .scale_method = fit};
}

// Approximately normally distributed, like trained weights.
static const Tensor *draw_matrix(Context *context, Random *random, int64_t rows, int64_t columns) {
    double *values = NEW_ARRAY(context->arena, double, rows *columns);
    for (int64_t i = 0; i < rows * columns; i++)
        for (int term = 0; term < 4; term++) values[i] += draw_float(random);
    return tensor_from_doubles(context, DTYPE_F32, (Shape){2, {rows, columns}}, values);
}

// Round to nearest -------------------------------------------------------------------------------

static float clamp(float value, float top) {
    return fmaxf(0, fminf(value, top));
}

static bool check_round_to_nearest(Context *context, Random *random) {
    QuantScheme scheme = draw_scheme(random, SCALE_METHOD_FULL_RANGE);
    const Tensor *weight = draw_weight(context, random);
    Grouping grouping = draw_grouping(random, weight);
    QuantParameters parameters =
        quant_compute_weight_parameters(context, weight, scheme, grouping, NO_LIMITS);

    int64_t groups = parameters.scale->count;
    double *values = read_all_doubles(context, weight), lowest = dtype_get_min(scheme.type);
    Range *ranges = NEW_ARRAY(context->arena, Range, groups);
    for (int64_t i = 0; i < weight->count; i++) {
        Range *range = &ranges[get_group_index(weight, grouping, i)];
        *range = (Range){fminf(range->low, (float)values[i]), fmaxf(range->high, (float)values[i])};
    }
    float top = (float)((1 << dtype_get_bit_width(scheme.type)) - 1), half = (top + 1) / 2;
    double *exact = NEW_ARRAY(context->arena, double, groups);
    double *zero_points = NEW_ARRAY(context->arena, double, groups);
    for (int64_t i = 0; i < groups; i++) {
        float low = ranges[i].low, high = ranges[i].high;
        float scale = scheme.symmetric ? (high > -low ? high : low) / -half : (high - low) / top;
        exact[i] = scale;
        zero_points[i] = lowest + (scheme.symmetric ? half
                                   : scale == 0     ? 0
                                                    : clamp(roundf(-low / scale), top));
    }
    double *scales = read_all_doubles(
        context, tensor_from_doubles(context, weight->type, (Shape){1, {groups}}, exact));
    for (int64_t i = 0; i < weight->count; i++) {
        int64_t group = get_group_index(weight, grouping, i);
        float scale = (float)(weight->type == DTYPE_BF16 ? exact : scales)[group];
        float steps = (float)values[i] * (scale == 0 ? 0 : 1 / scale);
        values[i] = lowest + clamp(roundf(steps + (float)(zero_points[group] - lowest)), top);
    }
    return has_values(context, quant_quantize_tensor(context, weight, parameters, grouping),
                      values) &&
           has_values(context, parameters.scale, scales) &&
           has_values(context, parameters.zero_point, zero_points);
}

static bool has_quantization(Context *context, const Tensor *weight, QuantScheme scheme,
                             const double *scales, const double *zero_points,
                             const double *integers) {
    const Grouping threes = {0, 3};
    QuantParameters parameters =
        quant_compute_weight_parameters(context, weight, scheme, threes, NO_LIMITS);
    return has_values(context, quant_quantize_tensor(context, weight, parameters, threes),
                      integers) &&
           has_values(context, parameters.scale, scales) &&
           has_values(context, parameters.zero_point, zero_points);
}

static void test_special_blocks(Context *context) {
    OK(has_quantization(context, VECTOR(context, DTYPE_F32, 8, -8, 0.5, 16, -3, 0),
                        (QuantScheme){DTYPE_U4, true, .scale_method = SCALE_METHOD_FULL_RANGE},
                        DOUBLES(1, -2), DOUBLES(8, 8), DOUBLES(15, 0, 9, 0, 10, 8)),
       "a symmetric scale has the sign of the larger extreme, and ties round up");
    OK(has_quantization(context, VECTOR(context, DTYPE_F32, 15, 0.5, 0x1.fffffep-2),
                        (QuantScheme){DTYPE_U4, .scale_method = SCALE_METHOD_FULL_RANGE},
                        DOUBLES(1), DOUBLES(0), DOUBLES(15, 1, 0)),
       "a value just below a tie rounds down");
    for (ScaleMethod fit = SCALE_METHOD_FULL_RANGE; fit <= SCALE_METHOD_MSE; fit++) {
        const Tensor *weight = VECTOR(context, DTYPE_F16, 0, 0, 0, 0x1p-24, 0, 0, 1, NAN);
        OK(has_quantization(context, weight, (QuantScheme){DTYPE_U4, .scale_method = fit},
                            DOUBLES(0, 0, NAN), DOUBLES(0, 0, 0),
                            DOUBLES(0, 0, 0, 0, 0, 0, 0, 0)) &&
               has_quantization(context, weight, (QuantScheme){DTYPE_U4, true, .scale_method = fit},
                                DOUBLES(0, 0, NAN), DOUBLES(8, 8, 8),
                                DOUBLES(8, 8, 8, 8, 8, 8, 8, 8)),
           "fit %d: zeros and underflowing values get a scale of 0, and a NaN propagates to it",
           fit);

        const Grouping pairs = {0, 2};
        const Tensor *empty = tensor_new_filled(context, DTYPE_F32, (Shape){2, {0, 5}}, 0);
        QuantScheme u4 = {DTYPE_U4, true, .scale_method = fit};
        QuantParameters none =
            quant_compute_weight_parameters(context, empty, u4, pairs, NO_LIMITS);
        OK(copy_by_streaming(context, quant_quantize_tensor(context, empty, none, pairs))->count ==
               0,
           "fit %d: an empty weight has no quantized elements", fit);
        OK(!quant_compute_weight_parameters(context, weight, u4, pairs, (ScaleLimits){}).scale &&
               !quant_compute_weight_parameters(context, weight,
                                                (QuantScheme){DTYPE_U16, .scale_method = fit},
                                                pairs, NO_LIMITS)
                    .scale &&
               !quant_compute_weight_parameters(
                    context, weight,
                    (QuantScheme){DTYPE_U8, .reduce_range = true, .scale_method = fit}, pairs,
                    NO_LIMITS)
                    .scale,
           "fit %d: scale limits, wide types and reduced ranges are rejected", fit);
    }
}

// The search -------------------------------------------------------------------------------------

static double *compute_group_errors(Context *context, const Tensor *weight, QuantScheme scheme,
                                    Grouping grouping) {
    QuantParameters parameters =
        quant_compute_weight_parameters(context, weight, scheme, grouping, NO_LIMITS);
    const Tensor *integers =
        copy_by_streaming(context, quant_quantize_tensor(context, weight, parameters, grouping));
    // Uses the parameters as they would be read back from a model.
    QuantParameters stored = {
        copy_by_streaming(context, tensor_cast(context, parameters.scale, weight->type)),
        copy_by_streaming(context, parameters.zero_point)};
    double *restored =
        read_all_doubles(context, quant_dequantize_tensor(context, integers, stored, grouping));
    double *values = read_all_doubles(context, weight);
    double *errors = NEW_ARRAY(context->arena, double, parameters.scale->count);
    for (int64_t i = 0; i < weight->count; i++)
        errors[get_group_index(weight, grouping, i)] += pow(values[i] - restored[i], 2);
    return errors;
}

static bool is_search_never_worse(Context *context, Random *random) {
    QuantScheme scheme = draw_scheme(random, SCALE_METHOD_MSE);
    const Tensor *weight = draw_weight(context, random);
    Grouping grouping = draw_grouping(random, weight);
    double *searched = compute_group_errors(context, weight, scheme, grouping);
    scheme.scale_method = SCALE_METHOD_FULL_RANGE;
    double *nearest = compute_group_errors(context, weight, scheme, grouping);
    const Tensor *squares = tensor_reduce(context, REDUCE_SQUARE_SUM, weight, grouping);
    double *energies = read_all_doubles(context, squares);
    // The tolerance is for rounding in f32.
    for (int64_t i = 0; i < squares->count; i++)
        if (!(searched[i] <= nearest[i] * 1.001 + energies[i] * 1e-11)) return false;
    return true;
}

enum { BLOCK_SIZE = 32 };

// The weighted squared error, which the search minimizes.
static double compute_weighted_error(const double *block, QuantScheme scheme, double scale,
                                     double zero_point) {
    double mean_square = 0, error = 0;
    for (int i = 0; i < BLOCK_SIZE; i++) mean_square += block[i] * block[i] / BLOCK_SIZE;
    for (int i = 0; i < BLOCK_SIZE; i++) {
        double integer =
            fmax(0, fmin(rint(block[i] / scale) + zero_point, dtype_get_max(scheme.type)));
        double miss = block[i] - (integer - zero_point) * scale;
        error += (block[i] * block[i] + 4 * mean_square) * miss * miss;
    }
    return error;
}

// The minimum error over every zero point and a fine grid of scales.
static double compute_min_error(const double *block, QuantScheme scheme) {
    int top = (int)dtype_get_max(scheme.type), half = (top + 1) / 2;
    double reach = 0, least = INFINITY;
    for (int i = 0; i < BLOCK_SIZE; i++) reach = fmax(reach, fabs(block[i]));
    for (int step = scheme.symmetric ? -200 : 1; step <= 200; step++)
        for (int zero = 0; zero <= top && step; zero++)
            if (!scheme.symmetric || zero == half)
                least = fmin(
                    least, compute_weighted_error(block, scheme, reach / half * step / 125, zero));
    return least;
}

static void test_search_quality(Context *context, QuantScheme scheme) {
    enum { BLOCKS = 70 };
    const Grouping rows = {1, BLOCK_SIZE};
    const Tensor *weight = draw_matrix(context, &(Random){7}, BLOCKS, BLOCK_SIZE);
    const char *name =
        format(context->arena, "%s %s", scheme.symmetric ? "symmetric" : "asymmetric",
               dtype_get_name(scheme.type));
    double *searched = compute_group_errors(context, weight, scheme, rows);
    double *nearest = compute_group_errors(
        context, weight,
        (QuantScheme){scheme.type, scheme.symmetric, .scale_method = SCALE_METHOD_FULL_RANGE},
        rows);
    double left = 0, before = 0;
    for (int i = 0; i < BLOCKS; i++) {
        left += searched[i];
        before += nearest[i];
    }
    OK(left < 0.93 * before, "%s: the search reduces the error to %.2f of its value", name,
       left / before);
    if (scheme.type == DTYPE_U8) return;

    QuantParameters parameters =
        quant_compute_weight_parameters(context, weight, scheme, rows, NO_LIMITS);
    double *values = read_all_doubles(context, weight),
           *scales = read_all_doubles(context, parameters.scale);
    double *zero_points = read_all_doubles(context, parameters.zero_point), found = 0, least = 0;
    for (int i = 0; i < BLOCKS; i++, values += BLOCK_SIZE) {
        found += compute_weighted_error(values, scheme, scales[i], zero_points[i]);
        least += compute_min_error(values, scheme);
    }
    OK(found < 1.02 * least, "%s: the weighted error is %.3f times the minimum", name,
       found / least);
}

// Blocks are gathered one way from columns and another from rows.
static bool check_search_layout_invariance(Context *context, Random *random) {
    int64_t rows = 1 + draw_int_below(random, 600), columns = 1 + draw_int_below(random, 80);
    int64_t block = 1 + draw_int_below(random, MAX_MSE_BLOCK_SIZE);
    QuantScheme scheme = draw_scheme(random, SCALE_METHOD_MSE);
    const Tensor *weight = draw_matrix(context, random, rows, columns);
    const Tensor *turned = copy_by_streaming(context, tensor_transpose(context, weight, SWAP));
    QuantParameters upright =
        quant_compute_weight_parameters(context, weight, scheme, (Grouping){0, block}, NO_LIMITS);
    QuantParameters level =
        quant_compute_weight_parameters(context, turned, scheme, (Grouping){1, block}, NO_LIMITS);
    return tensor_is_equal(context, upright.scale, tensor_transpose(context, level.scale, SWAP)) &&
           tensor_is_equal(context, upright.zero_point,
                           tensor_transpose(context, level.zero_point, SWAP));
}

// Streaming --------------------------------------------------------------------------------------

static bool copy_to_own_buffer(void *buffers, size_t index, uint64_t offset, const void *bytes,
                               size_t size) {
    memcpy(((uint8_t **)buffers)[index] + offset, bytes, size);
    return true;
}

// Each column of a matrix as a row of bytes, padded to a multiple of `multiple` elements.
static const Tensor *pack_columns(Context *context, const Tensor *matrix, int64_t multiple,
                                  int pad) {
    matrix = tensor_pad(context, tensor_transpose(context, matrix, SWAP), 1, multiple, pad);
    Shape shape = {3, {matrix->dims[0], matrix->dims[1] / multiple, multiple}};
    return tensor_pack(context, tensor_reshape(context, matrix, shape));
}

static bool has_packed_columns(Context *context, const uint8_t *bytes, const Tensor *matrix,
                               int64_t multiple, int pad) {
    double *values = read_all_doubles(context, matrix);
    int64_t rows = matrix->dims[0], columns = matrix->dims[1], bit = 0;
    int bits = dtype_get_bit_width(matrix->type), mask = (1 << bits) - 1;
    for (int64_t column = 0; column < columns; column++) {
        for (int64_t row = 0; row < rows || row % multiple; row++, bit += bits) {
            int expected = row < rows ? (int)values[row * columns + column] : pad;
            if ((bytes[bit / 8] >> bit % 8 & mask) != (expected & mask)) return false;
        }
    }
    return true;
}

// Several weights in one stream, with the parts of each far apart.
static bool check_packed_streaming(Context *context, Random *random) {
    enum { WEIGHTS = 3, PARTS = 2 * WEIGHTS };
    QuantScheme scheme =
        draw_scheme(random, draw_int_below(random, 2) ? SCALE_METHOD_FULL_RANGE : SCALE_METHOD_MSE);
    Grouping grouping = {0, INT64_C(16) << draw_int_below(random, 5)};
    int bits = dtype_get_bit_width(scheme.type), half = 1 << (bits - 1);
    const Tensor *integers[WEIGHTS], *zero_points[WEIGHTS], *parts[PARTS];
    for (int i = 0; i < WEIGHTS; i++) {
        int64_t rows = 1 + draw_int_below(random, 1200), columns = 1 + draw_int_below(random, 150);
        const Tensor *weight = draw_matrix(context, random, rows, columns);
        if (i == 0) weight = tensor_transpose(context, weight, SWAP);
        QuantParameters parameters =
            quant_compute_weight_parameters(context, weight, scheme, grouping, NO_LIMITS);
        zero_points[i] = parameters.zero_point;
        integers[i] = quant_quantize_tensor(context, weight, parameters, grouping);
        parts[i] = pack_columns(context, zero_points[i], 8 / bits, half - 1);
        parts[WEIGHTS + i] = pack_columns(context, integers[i], grouping.block, 0);
    }
    uint8_t *buffers[PARTS];
    for (int i = 0; i < PARTS; i++)
        buffers[i] = NEW_ARRAY(context->arena, uint8_t, parts[i]->count);
    bool right = tensor_stream(context, nullptr, parts, PARTS, copy_to_own_buffer, buffers);
    for (int i = 0; i < WEIGHTS; i++)
        right = right &&
                has_packed_columns(context, buffers[i], zero_points[i], 8 / bits, half - 1) &&
                has_packed_columns(context, buffers[WEIGHTS + i], integers[i], grouping.block, 0);
    return right;
}

static void test_shared_block_parameters(Context *context) {
    const QuantScheme scheme = {DTYPE_U4, .scale_method = SCALE_METHOD_MSE};
    const Tensor *table = draw_matrix(context, &(Random){1}, 5, 64);
    const Tensor *turned = tensor_transpose(context, table, SWAP);
    const Grouping level = {1, 32}, upright = {0, 32};
    QuantParameters of_table =
        quant_compute_weight_parameters(context, table, scheme, level, NO_LIMITS);
    QuantParameters of_turned =
        quant_compute_weight_parameters(context, turned, scheme, upright, NO_LIMITS);
    OK(tensor_transpose(context, of_turned.scale, SWAP) == of_table.scale &&
           tensor_transpose(context, quant_quantize_tensor(context, turned, of_turned, upright),
                            SWAP) == quant_quantize_tensor(context, table, of_table, level),
       "a table and its transpose share their scales and quantized values");

    const Tensor *huge = tensor_broadcast(context, table, (Shape){3, {INT64_C(1) << 30, 5, 64}});
    const Tensor *scales =
        quant_compute_weight_parameters(context, huge, scheme, (Grouping){2, 32}, NO_LIMITS).scale;
    double last[10];
    tensor_read_doubles(context, scales, scales->count - 10, 10, last);
    OK(has_values(context, of_table.scale, last),
       "a weight may have more blocks than can be memoized");
}

void run_tests(Context *context) {
    check_seeds(context, "round-to-nearest matches its formulas", 400, check_round_to_nearest);
    test_special_blocks(context);
    check_seeds(context, "the search never increases the error of a block", 200,
                is_search_never_worse);
    check_seeds(context, "the search is independent of the weight's layout", 60,
                check_search_layout_invariance);
    const DType types[] = {DTYPE_U2, DTYPE_U4, DTYPE_U8};
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++)
        test_search_quality(context,
                            (QuantScheme){types[i / 2], i % 2, .scale_method = SCALE_METHOD_MSE});
    check_seeds(context, "packed quantized values and zero points are streamed", 30,
                check_packed_streaming);
    test_shared_block_parameters(context);
}
