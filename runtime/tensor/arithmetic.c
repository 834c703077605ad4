// Casts and elementwise arithmetic. Operations run in f32, f64 or 64-bit integers; other types are
// cast to one of these and back, which for the basic operations equals a single rounding.
#include "runtime/tensor/group.h"
#include "runtime/tensor/tile_evaluation.h"

#include <tgmath.h>

static void map_cast(const Tensor *tensor, const void *const *inputs, void *out, int64_t count) {
    convert_elements(tensor->type, out, tensor->expression->operands[0]->type, inputs[0], count);
}

static const TensorOpVTable CAST = {.name = "cast", .map = map_cast};

const Tensor *tensor_cast(Context *context, const Tensor *tensor, DType type) {
    if (!is_readable(tensor) || !dtype_get_bit_width(type)) return nullptr;
    if (tensor->type == type) return tensor;
    return expression_intern(context, type, tensor_get_shape(tensor),
                             (TensorExpression){.vtable = &CAST, OPERANDS(tensor)});
}

const Tensor *tensor_match_widening(Context *context, const Tensor *tensor) {
    int permutation[MAX_RANK];
    const Tensor *original = tensor_match_transpose(tensor, permutation);
    if (original)
        return tensor_transpose(context, tensor_match_widening(context, original), permutation);
    if (!is_readable(tensor) || tensor->expression->vtable != &CAST) return nullptr;
    const Tensor *operand = tensor->expression->operands[0];
    return dtype_get_bit_width(operand->type) < dtype_get_bit_width(tensor->type) ? operand
                                                                                  : nullptr;
}

static DType get_compute_type(DType type) {
    if (type == DTYPE_F64 || type == DTYPE_U64) return type;
    return dtype_is_integer(type) || type == DTYPE_BOOL ? DTYPE_S64 : DTYPE_F32;
}

#define FOR_ALL(expression)                                                                        \
    for (int64_t i = 0; i < count; i++) out[i] = (expression);                                     \
    break

// Transcendental functions are computed in f64, whose last bit, which may depend on the C library,
// is far below f32 precision.
#define DEFINE_FLOAT_KERNELS(Float)                                                                \
    KERNEL(apply_unary_##Float, (UnaryOp op, Float out[restrict], const Float *a, int64_t count),  \
           (op, out, a, count)) {                                                                  \
        switch (op) {                                                                              \
        case UNARY_NEGATE: FOR_ALL(-a[i]);                                                         \
        case UNARY_ABS: FOR_ALL(fabs(a[i]));                                                       \
        case UNARY_SQRT: FOR_ALL(sqrt(a[i]));                                                      \
        case UNARY_ROUND: FOR_ALL(rint(a[i]));                                                     \
        case UNARY_LOG2: FOR_ALL((Float)log2((double)a[i]));                                       \
        case UNARY_FLOOR: FOR_ALL(floor(a[i]));                                                    \
        case UNARY_CEIL: FOR_ALL(ceil(a[i]));                                                      \
        case UNARY_EXP: FOR_ALL((Float)exp((double)a[i]));                                         \
        case UNARY_LOG: FOR_ALL((Float)log((double)a[i]));                                         \
        case UNARY_SIN: FOR_ALL((Float)sin((double)a[i]));                                         \
        case UNARY_COS: FOR_ALL((Float)cos((double)a[i]));                                         \
        case UNARY_TANH: FOR_ALL((Float)tanh((double)a[i]));                                       \
        case UNARY_ERF: FOR_ALL((Float)erf((double)a[i]));                                         \
        }                                                                                          \
    }                                                                                              \
    KERNEL(apply_binary_##Float,                                                                   \
           (BinaryOp op, Float out[restrict], const Float *a, const Float *b, int64_t count),      \
           (op, out, a, b, count)) {                                                               \
        switch (op) {                                                                              \
        case BINARY_ADD: FOR_ALL(a[i] + b[i]);                                                     \
        case BINARY_SUBTRACT: FOR_ALL(a[i] - b[i]);                                                \
        case BINARY_MULTIPLY: FOR_ALL(a[i] * b[i]);                                                \
        case BINARY_DIVIDE: FOR_ALL(a[i] / b[i]);                                                  \
        case BINARY_MIN: FOR_ALL(((a[i] < b[i]) | (a[i] != a[i])) ? a[i] : b[i]);                  \
        case BINARY_MAX: FOR_ALL(((a[i] > b[i]) | (a[i] != a[i])) ? a[i] : b[i]);                  \
        case BINARY_POWER:                                                                         \
            FOR_ALL(b[i] == 2 ? a[i] * a[i] : (Float)pow((double)a[i], (double)b[i]));             \
        case BINARY_EQUAL: FOR_ALL(a[i] == b[i]);                                                  \
        case BINARY_LESS: FOR_ALL(a[i] < b[i]);                                                    \
        }                                                                                          \
    }

DEFINE_FLOAT_KERNELS(float)
DEFINE_FLOAT_KERNELS(double)

double apply_unary_to_double(UnaryOp op, double value) {
    double result = 0;
    apply_unary_double(op, &result, &value, 1);
    return result;
}

// Integers are stored as unsigned, so that overflow wraps.

static bool is_negative(uint64_t value, bool is_signed) {
    return is_signed && value >> 63;
}

static uint64_t get_magnitude(uint64_t value, bool is_signed) {
    return is_negative(value, is_signed) ? -value : value;
}

static bool is_less(uint64_t a, uint64_t b, bool is_signed) {
    return is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t divide_integers(uint64_t a, uint64_t b, bool is_signed) {
    if (b == 0) return 0;
    uint64_t quotient = get_magnitude(a, is_signed) / get_magnitude(b, is_signed);
    return is_negative(a ^ b, is_signed) ? -quotient : quotient;
}

static uint64_t compute_integer_power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_negative(exponent, is_signed) && get_magnitude(base, is_signed) != 1) return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

static void apply_binary_integer(BinaryOp op, bool is_signed, uint64_t *out, const uint64_t *a,
                                 const uint64_t *b, int64_t count) {
    switch (op) {
    case BINARY_ADD: FOR_ALL(a[i] + b[i]);
    case BINARY_SUBTRACT: FOR_ALL(a[i] - b[i]);
    case BINARY_MULTIPLY: FOR_ALL(a[i] * b[i]);
    case BINARY_DIVIDE: FOR_ALL(divide_integers(a[i], b[i], is_signed));
    case BINARY_MIN: FOR_ALL(is_less(a[i], b[i], is_signed) ? a[i] : b[i]);
    case BINARY_MAX: FOR_ALL(is_less(a[i], b[i], is_signed) ? b[i] : a[i]);
    case BINARY_POWER: FOR_ALL(compute_integer_power(a[i], b[i], is_signed));
    case BINARY_LESS: FOR_ALL(is_less(a[i], b[i], is_signed));
    case BINARY_EQUAL: FOR_ALL(a[i] == b[i]);
    }
}

static void apply_unary_integer(UnaryOp op, bool is_signed, uint64_t *out, const uint64_t *a,
                                int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = op == UNARY_NEGATE ? -a[i] : get_magnitude(a[i], is_signed);
}

static void map_unary(const Tensor *tensor, const void *const *inputs, void *out, int64_t count) {
    UnaryOp op = *(const UnaryOp *)tensor->expression->attributes;
    switch (tensor->type) {
    case DTYPE_F32: apply_unary_float(op, out, inputs[0], count); break;
    case DTYPE_F64: apply_unary_double(op, out, inputs[0], count); break;
    default: apply_unary_integer(op, tensor->type == DTYPE_S64, out, inputs[0], count);
    }
}

static void map_binary(const Tensor *tensor, const void *const *inputs, void *out, int64_t count) {
    BinaryOp op = *(const BinaryOp *)tensor->expression->attributes;
    switch (tensor->type) {
    case DTYPE_F32: apply_binary_float(op, out, inputs[0], inputs[1], count); break;
    case DTYPE_F64: apply_binary_double(op, out, inputs[0], inputs[1], count); break;
    default: apply_binary_integer(op, tensor->type == DTYPE_S64, out, inputs[0], inputs[1], count);
    }
}

// Multiplies each of `rows` rows by `factors`, or if `by_row`, row i by `factors[i]`.
KERNEL(multiply_in_place,
       (float *restrict values, const float *factors, bool by_row, int64_t rows, int64_t columns),
       (values, factors, by_row, rows, columns)) {
    for (int64_t row = 0; row < rows; row++, values += columns) {
        if (by_row)
            for (int64_t i = 0; i < columns; i++) values[i] *= factors[row];
        else
            for (int64_t i = 0; i < columns; i++) values[i] *= factors[i];
    }
}

static void read_channel_product(const Tensor *tensor, Window window, void *out,
                                 TileReader reader) {
    read_window(tensor->expression->operands[0], window, out, reader);
    VectorBroadcast factors = tensor_match_vector_broadcast(tensor->expression->operands[1]);
    ChannelWalk walk = {.window = window, .length = factors.length, .inner = factors.inner};
    for (ChannelRectangle part; find_next_channel_rectangle(&walk, &part);) {
        TileReader scratch_reader = reader;
        Window channels =
            make_contiguous_window(part.channel, part.by_row ? part.rows : part.columns);
        multiply_in_place((float *)out + part.offset,
                          read_window_to_scratch(factors.vector, channels, &scratch_reader),
                          part.by_row, part.rows, part.columns);
    }
}

static const TensorOpVTable UNARY = {.name = "unary", .map = map_unary};
static const TensorOpVTable BINARY = {.name = "binary", .map = map_binary};
// BINARY_MULTIPLY of f32 by a vector, which is not expanded. It has the same fingerprint.
static const TensorOpVTable CHANNEL_PRODUCT = {.name = "binary", .read = read_channel_product};

const Tensor *tensor_match_channel_product(const Tensor *tensor, VectorBroadcast *factors) {
    if (tensor->expression->vtable != &CHANNEL_PRODUCT) return nullptr;
    *factors = tensor_match_vector_broadcast(tensor->expression->operands[1]);
    return tensor->expression->operands[0];
}

const Tensor *tensor_apply_unary(Context *context, UnaryOp op, const Tensor *tensor) {
    if (!is_readable(tensor)) return nullptr;
    DType type = get_compute_type(tensor->type);
    if (dtype_is_integer(type)) {
        if (op == UNARY_ROUND || op == UNARY_FLOOR || op == UNARY_CEIL) return tensor;
        if (op != UNARY_NEGATE && op != UNARY_ABS) type = DTYPE_F64;
    }
    const Tensor *operand = tensor_cast(context, tensor, type);
    const Tensor *result =
        expression_intern(context, type, tensor_get_shape(tensor),
                          (TensorExpression){.vtable = &UNARY, OPERANDS(operand), ATTRIBUTES(op)});
    return tensor_cast(context, result, tensor->type);
}

const Tensor *tensor_apply_binary(Context *context, BinaryOp op, const Tensor *a, const Tensor *b) {
    if (!is_readable(a) || !is_readable(b) || a->type != b->type) return nullptr;
    DType type = get_compute_type(a->type);
    Shape shape = compute_broadcast_shape(a, b);
    const Tensor *left = tensor_broadcast(context, tensor_cast(context, a, type), shape);
    const Tensor *right = tensor_broadcast(context, tensor_cast(context, b, type), shape);
    bool is_channel_product = op == BINARY_MULTIPLY && type == DTYPE_F32 && right &&
                              tensor_match_vector_broadcast(right).vector;
    const Tensor *result = expression_intern(
        context, type, shape,
        (TensorExpression){.vtable = is_channel_product ? &CHANNEL_PRODUCT : &BINARY,
                           OPERANDS(left, right),
                           ATTRIBUTES(op)});
    return tensor_cast(context, result, a->type);
}
