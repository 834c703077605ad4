// Seeded random tensors, and helpers that inspect tensors, for the tests of tensor and quant.
#pragma once

#include "runtime/tensor/tensor.h"
#include "tests/unit/tap.h"

#include <math.h>
#include <stdlib.h>

typedef struct Random {
    uint64_t state;
} Random;

static inline int64_t draw_int_below(Random *random, int64_t limit) {
    random->state = random->state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(random->state >> 33) % limit;
}

// An f32 between -1 and 1.
static inline float draw_float(Random *random) {
    return (float)(draw_int_below(random, 1 << 24) - (1 << 23)) * 0x1p-23F;
}

// Mixes short axes with some that are longer than a tile is wide.
static inline Shape draw_shape(Random *random, int64_t max_elements) {
    static const int64_t LIMITS[] = {1, 3, 9, 40, 200, 5000};
    Shape shape = {1 + (int)draw_int_below(random, 4)};
    for (int i = 0, start = (int)draw_int_below(random, 4); i < shape.rank; i++) {
        int64_t limit = LIMITS[draw_int_below(random, COUNT_OF(LIMITS))];
        int64_t dim = 1 + draw_int_below(random, limit < max_elements ? limit : max_elements);
        shape.dims[(start + i) % shape.rank] = dim;
        max_elements /= dim;
    }
    return shape;
}

static inline Grouping draw_grouping(Random *random, const Tensor *tensor) {
    static const int64_t BLOCKS[] = {0, 0, 0, 1, 2, 6, 32, 4500};
    int axis = (int)draw_int_below(random, tensor->rank + 1) - 1;
    return (Grouping){axis, axis == NO_AXIS ? 0 : BLOCKS[draw_int_below(random, COUNT_OF(BLOCKS))]};
}

static inline int64_t count_shape_elements(Shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= shape.dims[axis];
    return count;
}

// Returns a weight of a random float type with a nonzero mean, which is sometimes a transpose.
static inline const Tensor *draw_weight(Context *context, Random *random) {
    static const DType TYPES[] = {DTYPE_F32, DTYPE_F32, DTYPE_F16, DTYPE_BF16};
    Shape shape = draw_shape(random, 60000);
    double *values = NEW_ARRAY(context->arena, double, count_shape_elements(shape));
    double centre = draw_float(random), size = ldexp(1, (int)draw_int_below(random, 12) - 8);
    for (int64_t i = 0; i < count_shape_elements(shape); i++)
        values[i] = (centre + draw_float(random)) * size;
    const Tensor *weight =
        tensor_from_doubles(context, TYPES[draw_int_below(random, COUNT_OF(TYPES))], shape, values);
    int reversal[MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) reversal[axis] = shape.rank - 1 - axis;
    return draw_int_below(random, 3) ? weight : tensor_transpose(context, weight, reversal);
}

static inline int64_t get_axis_stride(const Tensor *tensor, int axis) {
    int64_t step = 1;
    for (int i = axis + 1; i < tensor->rank; i++) step *= tensor->dims[i];
    return step;
}

// Returns the index of the group that contains `element`.
static inline int64_t get_group_index(const Tensor *tensor, Grouping grouping, int64_t element) {
    if (grouping.axis == NO_AXIS) return 0;
    int64_t inner = get_axis_stride(tensor, grouping.axis), length = tensor->dims[grouping.axis];
    int64_t index = element / inner % length, outer = element / inner / length;
    if (grouping.block == 0) return index;
    int64_t blocks = (length + grouping.block - 1) / grouping.block;
    return (outer * blocks + index / grouping.block) * inner + element % inner;
}

static inline double *read_all_doubles(Context *context, const Tensor *tensor) {
    double *values = NEW_ARRAY(context->arena, double, tensor->count);
    tensor_read_doubles(context, tensor, 0, tensor->count, values);
    return values;
}

static inline bool copy_to_buffer(void *buffer, size_t index, uint64_t offset, const void *bytes,
                                  size_t size) {
    memcpy((char *)buffer + offset, bytes, size);
    return index == 0;
}

// Returns a materialized copy of `tensor`, produced by streaming, at an odd address.
static inline const Tensor *copy_by_streaming(Context *context, const Tensor *tensor) {
    Storage storage = {.size = tensor_get_byte_size(tensor)};
    char *bytes = (char *)arena_alloc(context->arena, 1, storage.size + 1) + 1;
    storage.bytes = bytes;
    if (!tensor_stream(context, "testing", &tensor, 1, copy_to_buffer, bytes)) abort();
    return tensor_new_stored(context, nullptr, tensor->type, tensor_get_shape(tensor), storage);
}

static inline bool has_same_doubles(const double *a, const double *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        // NOLINTNEXTLINE(*.UndefinedBinaryOperatorResult,*.ArrayBound): both hold `count`
        if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]))) return false;
    return true;
}

// Whether both reading and streaming give these values.
static inline bool has_values(Context *context, const Tensor *tensor, const double *expected) {
    return tensor && has_same_doubles(read_all_doubles(context, tensor), expected, tensor->count) &&
           has_same_doubles(read_all_doubles(context, copy_by_streaming(context, tensor)), expected,
                            tensor->count);
}

#define DOUBLES(...) ((const double[]){__VA_ARGS__})
#define VECTOR(context, type, ...)                                                                 \
    tensor_from_doubles(context, type, (Shape){1, {COUNT_OF(DOUBLES(__VA_ARGS__))}},               \
                        DOUBLES(__VA_ARGS__))

// Runs `test` for each seed in a new context, and reports the first seed that fails.
static inline void check_seeds(Context *parent, const char *property, int seeds,
                               bool (*test)(Context *, Random *)) {
    for (int seed = 0; seed < seeds; seed++) {
        Context context = {.arena = arena_new(parent->arena), .threads = 1 + seed % 3};
        bool passed = test(&context, &(Random){(uint64_t)seed * 0x9e3779b97f4a7c15U});
        arena_free(context.arena);
        if (!passed) {
            OK(false, "%s: seed %d", property, seed);
            return;
        }
    }
    OK(seeds > 0, "%s", property);
}
