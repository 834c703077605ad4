// Tests im2col against the definition of a convolution window, and GPTQ results against the
// constraints of integer kernels.
#include "runtime/passes/rounding/algorithm.h"
#include "runtime/passes/rounding/im2col.h"
#include "tests/unit/tensor_support.h"

static double draw_noise(Random *random) {
    return (double)draw_int_below(random, 2001) / 1000 - 1;
}

// im2col ------------------------------------------------------------------------------------------

// Returns the input position of `tap` along one axis; -1 if it is in the padding.
static int64_t get_tap_position(WindowAxis window_axis, int64_t position, int64_t tap,
                                int64_t length) {
    int64_t offset =
        position * window_axis.stride + tap * window_axis.dilation - window_axis.pad_before;
    return offset >= 0 && offset < length ? offset : -1;
}

static bool check_random_window(Arena *arena, Random *random) {
    enum { BATCH = 2, CHANNELS = 3, HEIGHT = 9, WIDTH = 11 };
    Im2colSpec im2col = {.input_channel_axis = 1, .groups = 1, .window_rank = 2};
    for (int i = 0; i < 2; i++)
        im2col.window[i] = (WindowAxis){.size = 1 + draw_int_below(random, 3),
                                        .stride = 1 + draw_int_below(random, 3),
                                        .dilation = 1 + draw_int_below(random, 2),
                                        .pad_before = draw_int_below(random, 3),
                                        .pad_after = draw_int_below(random, 3)};
    Array array = array_new(arena, "x", draw_int_below(random, 2) ? DTYPE_F32 : DTYPE_F16,
                            (Shape){.rank = 4, .dims = {BATCH, CHANNELS, HEIGHT, WIDTH}});
    for (size_t i = 0; i < array_count(&array); i++) array_set(&array, i, (long double)i + 1);

    WindowAxis vertical = im2col.window[0], horizontal = im2col.window[1];
    int64_t tap_count = vertical.size * horizontal.size, index = 0;
    Im2colView rows = im2col_make_view(&im2col, &array, CHANNELS * tap_count);
    float row[CHANNELS * 9];
    int64_t last_y = HEIGHT + vertical.pad_before + vertical.pad_after -
                     (vertical.size - 1) * vertical.dilation - 1;
    int64_t last_x = WIDTH + horizontal.pad_before + horizontal.pad_after -
                     (horizontal.size - 1) * horizontal.dilation - 1;
    for (int64_t image = 0; image < BATCH; image++) {
        for (int64_t y = 0; y * vertical.stride <= last_y; y++) {
            for (int64_t x = 0; x * horizontal.stride <= last_x; x++) {
                im2col_read_row(&rows, index++, row);
                for (int64_t i = 0; i < CHANNELS * tap_count; i++) {
                    int64_t input_row =
                        get_tap_position(vertical, y, i % tap_count / horizontal.size, HEIGHT);
                    int64_t column = get_tap_position(horizontal, x, i % horizontal.size, WIDTH);
                    int64_t offset =
                        ((image * CHANNELS + i / tap_count) * HEIGHT + input_row) * WIDTH + column;
                    if (row[i] != (input_row < 0 || column < 0 ? 0 : (float)offset + 1))
                        return false;
                }
            }
        }
    }
    return index == rows.count;
}

static void test_im2col(Context *context, Random *random) {
    int passed = 0;
    while (passed < 200 && check_random_window(context->arena, random)) passed++;
    OK(passed == 200, "each row holds the input elements at one window position");

    Array array = array_new(context->arena, "x", DTYPE_F32, (Shape){.rank = 3, .dims = {2, 5, 7}});
    OK(im2col_make_view(&(Im2colSpec){.input_channel_axis = -1}, &array, 7).count == 10 &&
           im2col_make_view(&(Im2colSpec){.input_channel_axis = 1}, &array, 5).count == 14,
       "without a window, all non-channel axes index rows");
    OK(!im2col_make_view(&(Im2colSpec){.input_channel_axis = -1}, &array, 5).count &&
           !im2col_make_view(&(Im2colSpec){.input_channel_axis = -4}, &array, 7).count &&
           !im2col_make_view(&(Im2colSpec){.input_channel_axis = 2,
                                           .window_rank = 1,
                                           .window = {{.size = 1, .stride = 1, .dilation = 1}}},
                             &array, 7)
                .count,
       "an array of an incompatible shape gives no rows");
}

// Rounding ----------------------------------------------------------------------------------------

enum { INPUT_COUNT = 151, OUTPUT_COUNT = 70 };

// Each element is a multiple of one common factor, scaled by `correlation`, plus a little noise.
static void generate_row(Random *random, double correlation, float *row) {
    double common_factor = draw_noise(random);
    for (int i = 0; i < INPUT_COUNT; i++)
        row[i] = (float)(correlation * common_factor * (1 + i % 3) + 0.05 * draw_noise(random));
}

// Few enough rows to fit in one batch, which needs no workers.
static Hessian *make_hessian(Context *context, Random *random, int64_t block_size,
                             double correlation) {
    Hessian *hessian =
        BOX(context->arena, Hessian, .groups = 1, .width = INPUT_COUNT, .block_size = block_size);
    hessian_allocate(hessian, context->arena, blas_load(context->arena));
    for (float *holdout; (holdout = hessian_append_holdout_row(hessian));) {
        generate_row(random, correlation, holdout);
        generate_row(random, correlation, hessian_append_row(hessian, nullptr));
    }
    for (int64_t i = 0; i < hessian->blocks_per_group; i++)
        hessian_factor_block(hessian, &hessian->blocks[i]);
    return hessian;
}

static LinearLayer make_layer(Context *context, Random *random, QuantScheme scheme,
                              Grouping grouping, int pair_axis) {
    double *values = NEW_ARRAY(context->arena, double, (size_t)INPUT_COUNT *OUTPUT_COUNT);
    for (int i = 0; i < INPUT_COUNT * OUTPUT_COUNT; i++)
        values[i] =
            i / OUTPUT_COUNT % 2 ? 1 - values[i - OUTPUT_COUNT] : draw_noise(random) / 2 + 0.5;
    const Tensor *weight = tensor_from_doubles(
        context, DTYPE_F32, (Shape){.rank = 2, .dims = {INPUT_COUNT, OUTPUT_COUNT}}, values);
    QuantParameters parameters = quant_compute_weight_parameters(context, weight, scheme, grouping,
                                                                 (ScaleLimits){pair_axis});
    return (LinearLayer){
        .weight = weight,
        .axes = {1, 0},
        .scheme = scheme,
        .grouping = grouping,
        .pair_axis = pair_axis,
        .result = {.parameters = parameters,
                   .quantized = quant_quantize_tensor(context, weight, parameters, grouping)}};
}

static double compute_test_error(Context *context, Random random, const LinearLayer *layer) {
    const double *weights = read_all_doubles(context, layer->weight);
    const double *values = read_all_doubles(
        context, quant_dequantize_tensor(context, layer->result.quantized, layer->result.parameters,
                                         layer->grouping));
    double sum = 0;
    for (int count = 0; count < 100; count++) {
        float row[INPUT_COUNT];
        generate_row(&random, 1, row);
        for (int output = 0; output < OUTPUT_COUNT; output++) {
            double error = 0;
            for (int i = 0; i < INPUT_COUNT; i++)
                error += row[i] *
                         (weights[i * OUTPUT_COUNT + output] - values[i * OUTPUT_COUNT + output]);
            sum += error * error;
        }
    }
    return sum;
}

static bool round_layer(Context *context, Pool *pool, const Hessian *hessian, LinearLayer *layer) {
    RoundingResources resources = {
        .context = context, .pool = pool, .results = spill_store_new(context, 0)};
    return gptq_algorithm.round_layer(resources, hessian, layer);
}

static void test_error_reduction(Context *context, Random *random, Pool *pool) {
    const struct {
        QuantScheme scheme;
        Grouping grouping;
        int64_t block_size;
    } cases[] = {{{.type = DTYPE_U4, .scale_method = SCALE_METHOD_MSE},
                  {.axis = 0, .block = 32},
                  INPUT_COUNT},
                 {{.type = DTYPE_S2, .symmetric = true, .scale_method = SCALE_METHOD_FULL_RANGE},
                  {.axis = 0, .block = 16},
                  INPUT_COUNT},
                 {{.type = DTYPE_S8, .symmetric = true, .reduce_range = true}, {.axis = 1}, 60},
                 {{.type = DTYPE_U8}, WHOLE_TENSOR, INPUT_COUNT}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        LinearLayer layer =
            make_layer(context, random, cases[i].scheme, cases[i].grouping, NO_AXIS);
        const Hessian *hessian = make_hessian(context, random, cases[i].block_size, 1);
        double before = compute_test_error(context, *random, &layer);
        OK(gptq_algorithm.supports_layer(&layer) && hessian_is_usable(hessian) &&
               round_layer(context, pool, hessian, &layer) &&
               compute_test_error(context, *random, &layer) < before / 4,
           "GPTQ reduces the error of %s to less than a quarter",
           dtype_get_name(layer.scheme.type));
        if (layer.scheme.reduce_range)
            OK(tensor_read_first(
                   context, tensor_reduce(context, REDUCE_ABS_MAX,
                                          tensor_cast(context, layer.result.quantized, DTYPE_F32),
                                          WHOLE_TENSOR)) == 64,
               "quantized values stay within the reduced range");
    }
}

static void test_limits(Context *context, Random *random, Pool *pool) {
    QuantScheme scheme = {.type = DTYPE_S8, .symmetric = true};
    LinearLayer layer = make_layer(context, random, scheme, (Grouping){1}, 0);
    QuantizedWeight nearest = layer.result;
    OK(!round_layer(context, pool, make_hessian(context, random, INPUT_COUNT, 0), &layer) &&
           layer.result.quantized == nearest.quantized,
       "uncorrelated rows keep the round-to-nearest result");

    OK(round_layer(context, pool, make_hessian(context, random, 51, 1), &layer) &&
           layer.result.parameters.scale == nearest.parameters.scale,
       "min-max scales are unchanged");
    const double *quantized = read_all_doubles(context, layer.result.quantized);
    double max_pair_sum = 0;
    for (int i = OUTPUT_COUNT; i < INPUT_COUNT * OUTPUT_COUNT; i++)
        if (i / OUTPUT_COUNT % 2)
            max_pair_sum = fmax(max_pair_sum, fabs(quantized[i] + quantized[i - OUTPUT_COUNT]));
    OK(max_pair_sum == 128, "pair sums stay within 128, also across block boundaries");

    layer.grouping = (Grouping){};
    OK(!gptq_algorithm.supports_layer(&layer),
       "a layer with per-input-channel scales is unsupported");
}

void run_tests(Context *context) {
    Random random = {1};
    test_im2col(context, &random);
    if (!OK(blas_load(context->arena), "OpenBLAS loads")) return;
    Pool *pool = pool_new(context->arena, context->threads);
    test_error_reduction(context, &random, pool);
    test_limits(context, &random, pool);
}
