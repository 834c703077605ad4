// Random chains of lazy tensor expressions, against a naive reference evaluator that materializes
// every element.
#include "tests/unit/tensor_support.h"

enum { MAX_ELEMENTS = 40000 };

typedef struct ReferenceTensor {
    const Tensor *tensor;
    double *values;
} ReferenceTensor;

static ReferenceTensor make_reference(Context *context, const Tensor *tensor) {
    return (ReferenceTensor){tensor, NEW_ARRAY(context->arena, double, tensor->count)};
}

// Integers that every type represents, so that sums are exact in any order.
static ReferenceTensor make_random_reference(Context *context, Random *random, DType type,
                                             Shape shape) {
    double *values = NEW_ARRAY(context->arena, double, count_shape_elements(shape));
    for (int64_t i = 0; i < count_shape_elements(shape); i++)
        values[i] = (double)draw_int_below(random, 15) - 7;
    return (ReferenceTensor){
        copy_by_streaming(context, tensor_from_doubles(context, type, shape, values)), values};
}

// The sum of an element's coordinates, each times a step.
static int64_t compute_offset(const Tensor *tensor, int64_t element, const int64_t *steps) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; element /= tensor->dims[axis--])
        offset += element % tensor->dims[axis] * steps[axis];
    return offset;
}

static ReferenceTensor gather_reference(Context *context, const Tensor *tensor, const double *from,
                                        const int64_t *steps) {
    ReferenceTensor out = make_reference(context, tensor);
    for (int64_t i = 0; i < tensor->count; i++)
        out.values[i] = from[compute_offset(tensor, i, steps)];
    return out;
}

static ReferenceTensor transpose(Context *context, Random *random, ReferenceTensor in) {
    int permutation[MAX_RANK] = {};
    int64_t steps[MAX_RANK];
    for (int i = 0; i < in.tensor->rank; i++) {
        int64_t other = draw_int_below(random, i + 1);
        permutation[i] = permutation[other];
        permutation[other] = i;
    }
    for (int i = 0; i < in.tensor->rank; i++) steps[i] = get_axis_stride(in.tensor, permutation[i]);
    return gather_reference(context, tensor_transpose(context, in.tensor, permutation), in.values,
                            steps);
}

static ReferenceTensor slice(Context *context, Random *random, ReferenceTensor in) {
    static const int64_t STEPS[] = {1, 1, -1, 2, -3};
    int axis = (int)draw_int_below(random, in.tensor->rank);
    int64_t dim = in.tensor->dims[axis], step = STEPS[draw_int_below(random, COUNT_OF(STEPS))];
    int64_t margin = draw_int_below(random, dim / 4 + 1),
            start = step > 0 ? margin : dim - 1 - margin;
    int64_t count = 1 + (dim - 1 - margin) / llabs(step), steps[MAX_RANK];
    count -= draw_int_below(random, count / 4 + 1);
    for (int i = 0; i < in.tensor->rank; i++)
        steps[i] = get_axis_stride(in.tensor, i) * (i == axis ? step : 1);
    return gather_reference(context, tensor_slice(context, in.tensor, axis, start, count, step),
                            in.values + start * get_axis_stride(in.tensor, axis), steps);
}

static ReferenceTensor broadcast_to(Context *context, ReferenceTensor in, Shape shape) {
    int64_t steps[MAX_RANK];
    for (int i = 0; i < shape.rank; i++)
        steps[i] = in.tensor->dims[i] == 1 ? 0 : get_axis_stride(in.tensor, i);
    return gather_reference(context, tensor_broadcast(context, in.tensor, shape), in.values, steps);
}

static ReferenceTensor broadcast(Context *context, Random *random, ReferenceTensor in) {
    Shape shape = tensor_get_shape(in.tensor);
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] == 1 && count_shape_elements(shape) < MAX_ELEMENTS / 8)
            shape.dims[i] += draw_int_below(random, 40);
    return broadcast_to(context, in, shape);
}

static ReferenceTensor reshape(Context *context, Random *random, ReferenceTensor in) {
    Shape shape = {1 + (int)draw_int_below(random, 4)};
    int64_t rest = in.tensor->count;
    for (int i = 0; i < shape.rank; rest /= shape.dims[i++]) {
        shape.dims[i] = i == shape.rank - 1 ? rest : 1 + draw_int_below(random, 100);
        while (rest % shape.dims[i]) shape.dims[i]--;
    }
    return (ReferenceTensor){tensor_reshape(context, in.tensor, shape), in.values};
}

static ReferenceTensor concat(Context *context, Random *random, ReferenceTensor in) {
    if (in.tensor->count > MAX_ELEMENTS) return in;
    int axis = (int)draw_int_below(random, in.tensor->rank);
    Shape shape = tensor_get_shape(in.tensor);
    shape.dims[axis] = draw_int_below(random, 3);
    ReferenceTensor parts[] = {in, make_random_reference(context, random, in.tensor->type, shape),
                               in};
    const Tensor *tensors[] = {in.tensor, parts[1].tensor, in.tensor};
    size_t count = draw_int_below(random, 2) ? 3 : 2;
    ReferenceTensor out = make_reference(context, tensor_concat(context, tensors, count, axis));
    for (int64_t done = 0, row = 0; done < out.tensor->count; row++) {
        for (size_t part = 0; part < count; part++) {
            int64_t width = tensors[part]->dims[axis] * get_axis_stride(in.tensor, axis);
            for (int64_t i = 0; i < width; i++)
                out.values[done++] = parts[part].values[row * width + i];
        }
    }
    return out;
}

static ReferenceTensor cast(Context *context, Random *random, ReferenceTensor in) {
    static const DType TYPES[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_F64,   DTYPE_S4,
                                  DTYPE_S8,  DTYPE_S16, DTYPE_S64,  DTYPE_F8E4M3};
    DType type = TYPES[draw_int_below(random, COUNT_OF(TYPES))];
    return (ReferenceTensor){tensor_cast(context, in.tensor, type), in.values};
}

static ReferenceTensor combine(Context *context, Random *random, ReferenceTensor in) {
    Shape shape = tensor_get_shape(in.tensor), smaller = shape;
    for (int i = 0; i < shape.rank; i++)
        if (draw_int_below(random, 2)) smaller.dims[i] = 1;
    ReferenceTensor other = make_random_reference(context, random, in.tensor->type, smaller);
    const Tensor *negated = tensor_apply_unary(context, UNARY_NEGATE, in.tensor);
    ReferenceTensor out =
        make_reference(context, tensor_apply_binary(context, BINARY_MAX, other.tensor, negated));
    other = broadcast_to(context, other, shape);
    for (int64_t i = 0; i < in.tensor->count; i++)
        out.values[i] = fmax(other.values[i], -in.values[i]);
    return out;
}

// Multiplies by a factor for each index along one axis. Powers of two keep all sums exact.
static ReferenceTensor scale_channels(Context *context, Random *random, ReferenceTensor in) {
    int axis = (int)draw_int_below(random, in.tensor->rank);
    Shape shape = tensor_get_shape(in.tensor);
    for (int i = 0; i < shape.rank; i++)
        if (i != axis) shape.dims[i] = 1;
    double *factors = NEW_ARRAY(context->arena, double, shape.dims[axis]);
    for (int64_t i = 0; i < shape.dims[axis]; i++)
        factors[i] = ldexp(i % 3 ? 1 : -1, (int)draw_int_below(random, 3));
    ReferenceTensor out = make_reference(
        context,
        tensor_apply_binary(context, BINARY_MULTIPLY, in.tensor,
                            tensor_from_doubles(context, in.tensor->type, shape, factors)));
    for (int64_t i = 0; i < in.tensor->count; i++)
        out.values[i] = in.values[i] * factors[get_group_index(in.tensor, (Grouping){axis}, i)];
    return out;
}

static ReferenceTensor reduce_by(Context *context, ReferenceTensor in, ReduceOp op,
                                 Grouping grouping) {
    ReferenceTensor out = make_reference(context, tensor_reduce(context, op, in.tensor, grouping));
    for (int64_t i = 0; i < out.tensor->count; i++)
        out.values[i] = op == REDUCE_MIN ? INFINITY : op == REDUCE_MAX ? -INFINITY : 0;
    for (int64_t i = 0; i < in.tensor->count; i++) {
        double *total = &out.values[get_group_index(in.tensor, grouping, i)], value = in.values[i];
        switch (op) {
        case REDUCE_MIN: *total = fmin(*total, value); break;
        case REDUCE_MAX: *total = fmax(*total, value); break;
        case REDUCE_ABS_MAX: *total = fmax(*total, fabs(value)); break;
        case REDUCE_SUM: *total += value; break;
        case REDUCE_ABS_SUM: *total += fabs(value); break;
        case REDUCE_SQUARE_SUM: *total += value * value; break;
        }
    }
    for (int64_t i = 0; i < out.tensor->count; i++) out.values[i] = (float)out.values[i];
    return out;
}

static ReferenceTensor reduce(Context *context, Random *random, ReferenceTensor in) {
    Grouping grouping = {(int)draw_int_below(random, in.tensor->rank),
                         1 + draw_int_below(random, 4)};
    return reduce_by(context, in, REDUCE_MAX, grouping);
}

// Packs the elements' low bits, and continues with the packed bytes.
static bool check_packing(Context *context, Random *random, ReferenceTensor in) {
    static const DType TYPES[] = {DTYPE_U2, DTYPE_S2, DTYPE_U4, DTYPE_S4, DTYPE_S8};
    DType type = TYPES[draw_int_below(random, COUNT_OF(TYPES))];
    const Tensor *narrow = tensor_cast(context, tensor_cast(context, in.tensor, DTYPE_S8), type);
    ReferenceTensor out = make_reference(context, tensor_pack(context, narrow));
    int bits = dtype_get_bit_width(type), last = narrow->rank - 1;
    int64_t length = narrow->dims[last], row_size = (length * bits + 7) / 8;
    for (int64_t i = 0; i < narrow->count; i++) {
        int64_t bit = i % length * bits;
        out.values[i / length * row_size + bit / 8] += ((int)in.values[i] & ((1 << bits) - 1))
                                                       << bit % 8;
    }
    out = (draw_int_below(random, 2) ? transpose : slice)(context, random, out);
    return has_values(context, out.tensor, out.values);
}

static bool check_reductions(Context *context, Random *random, ReferenceTensor reference) {
    for (ReduceOp op = REDUCE_MIN; op <= REDUCE_SQUARE_SUM; op++) {
        ReferenceTensor total =
            reduce_by(context, reference, op, draw_grouping(random, reference.tensor));
        if (!has_values(context, total.tensor, total.values)) return false;
    }
    return true;
}

static bool check_expression_chain(Context *context, Random *random) {
    static ReferenceTensor (*const STEPS[])(Context *, Random *, ReferenceTensor) = {
        transpose, transpose, slice, broadcast, reshape, concat, cast, combine, reduce};
    ReferenceTensor reference =
        make_random_reference(context, random, DTYPE_F32, draw_shape(random, MAX_ELEMENTS));
    for (int64_t left = 1 + draw_int_below(random, 7); left > 0; left--)
        reference = STEPS[draw_int_below(random, COUNT_OF(STEPS))](context, random, reference);
    return has_values(context, reference.tensor, reference.values) &&
           check_reductions(context, random, reference) &&
           check_packing(context, random, reference);
}

static bool check_channel_products(Context *context, Random *random) {
    ReferenceTensor reference =
        make_random_reference(context, random, DTYPE_F32, draw_shape(random, MAX_ELEMENTS));
    reference = scale_channels(context, random, scale_channels(context, random, reference));
    for (int axis = 0; axis < reference.tensor->rank; axis++) {
        ReferenceTensor sums = reduce_by(context, reference, REDUCE_SQUARE_SUM, (Grouping){axis});
        if (!has_values(context, sums.tensor, sums.values)) return false;
    }
    reference = slice(context, random, transpose(context, random, reference));
    return has_values(context, reference.tensor, reference.values);
}

// Large enough for several shards, tasks and pieces.
static bool check_large_matrix(Context *context, Random *random) {
    Shape shape = {2, {700 + draw_int_below(random, 100), 800 + draw_int_below(random, 100)}};
    ReferenceTensor reference =
        cast(context, random, make_random_reference(context, random, DTYPE_S8, shape));
    reference = combine(context, random, transpose(context, random, reference));
    return has_values(context, reference.tensor, reference.values) &&
           check_reductions(context, random, reference) &&
           check_packing(context, random, reference);
}

// The terms differ so much in magnitude that the sum depends on their order.
static void test_sums_are_independent_of_thread_count(Context *parent) {
    enum { ROWS = 1024, COLUMNS = 600, COUNT = ROWS * COLUMNS };
    float *values = NEW_ARRAY(parent->arena, float, COUNT);
    Random random = {1};
    for (int i = 0; i < COUNT / 2; i++) {
        values[i] = ldexpf(draw_float(&random), (int)draw_int_below(&random, 80));
        values[i + COUNT / 2] = -values[i];
    }
    double sums[2][COLUMNS + 1];
    for (int run = 0; run < 2; run++) {
        Context context = {.arena = parent->arena, .threads = run ? 5 : 1};
        const Tensor *matrix =
            tensor_new_stored(&context, "w", DTYPE_F32, (Shape){2, {ROWS, COLUMNS}},
                              (Storage){values, COUNT * sizeof *values});
        tensor_read_doubles(&context, tensor_reduce(&context, REDUCE_SUM, matrix, (Grouping){1}), 0,
                            COLUMNS, sums[run]);
        sums[run][COLUMNS] =
            tensor_read_first(&context, tensor_reduce(&context, REDUCE_SUM, matrix, WHOLE_TENSOR));
    }
    OK(has_same_doubles(sums[0], sums[1], COLUMNS + 1),
       "sums do not depend on the number of threads");
}

enum { BAND_ROW_SIZE = 1024 };

// Fails unless each row of tensor `index` holds the low byte of its row index plus `index`.
static bool check_band_rows(void *byte_count, size_t index, uint64_t offset, const void *bytes,
                            size_t size) {
    for (size_t i = 0; i < size; i += BAND_ROW_SIZE / 2)
        if (((const uint8_t *)bytes)[i] != (uint8_t)((offset + i) / BAND_ROW_SIZE + index))
            return false;
    *(_Atomic uint64_t *)byte_count += size;
    return true;
}

// Transposed tensors share one buffer of 32 MiB, in which each stays until it has been emitted.
static void test_band_buffer_reuse(Context *parent) {
    static const int64_t ROW_COUNTS[] = {8192,  1024,  100, 8192,  4096,
                                         12000, 20000, 100, 40000, 8192};
    enum {
        COUNT = COUNT_OF(ROW_COUNTS),
        SOURCE_WIDTH = 40960,
        SOURCE_SIZE = SOURCE_WIDTH * BAND_ROW_SIZE
    };
    Context context = {.arena = arena_new(parent->arena), .threads = 3};
    uint8_t *source = NEW_ARRAY(context.arena, uint8_t, SOURCE_SIZE);
    for (int i = 0; i < SOURCE_SIZE; i++) source[i] = (uint8_t)i;
    const Tensor *matrix =
        tensor_new_stored(&context, "w", DTYPE_U8, (Shape){2, {BAND_ROW_SIZE, SOURCE_WIDTH}},
                          (Storage){source, SOURCE_SIZE});
    const Tensor *tensors[COUNT];
    uint64_t expected_byte_count = 0;
    for (int i = 0; i < COUNT; i++) {
        tensors[i] = tensor_transpose(
            &context, tensor_slice(&context, matrix, 1, i, ROW_COUNTS[i], 1), (int[]){1, 0});
        expected_byte_count += tensors[i]->count;
    }
    _Atomic uint64_t byte_count = 0;
    OK(tensor_stream(&context, nullptr, tensors, COUNT, check_band_rows, (void *)&byte_count) &&
           byte_count == expected_byte_count,
       "transposed tensors of mixed sizes are streamed completely");
    arena_free(context.arena);
}

static void test_deep_chains(Context *context) {
    const Tensor *one = tensor_new_filled(context, DTYPE_F32, (Shape){}, 1);
    const Tensor *chain = VECTOR(context, DTYPE_F32, 0, 5);
    for (int i = 0; i < 50000; i++) chain = tensor_apply_binary(context, BINARY_ADD, chain, one);
    OK(has_values(context, chain, DOUBLES(50000, 50005)), "a chain of 50,000 expressions is read");
    OK(tensor_compute_fingerprint(context, chain).low !=
           tensor_compute_fingerprint(context, one).low,
       "a chain of 50,000 expressions is fingerprinted");

    const Tensor *lattice =
        tensor_from_doubles(context, DTYPE_F32, (Shape){2, {2, 2}}, DOUBLES(1, 2, 3, 4));
    for (int i = 0; i < 300; i++)
        lattice = tensor_apply_binary(context, BINARY_MAX, lattice,
                                      tensor_transpose(context, lattice, (int[]){1, 0}));
    OK(has_values(context, lattice, DOUBLES(1, 3, 3, 4)),
       "an operand reached along 2^300 paths is read");
}

void run_tests(Context *context) {
    check_seeds(context, "chains of expressions match the reference evaluator", 1000,
                check_expression_chain);
    check_seeds(context, "large matrices match the reference evaluator", 6, check_large_matrix);
    check_seeds(context, "products with channel factors match the reference evaluator", 60,
                check_channel_products);
    test_band_buffer_reuse(context);
    test_sums_are_independent_of_thread_count(context);
    test_deep_chains(context);
}
