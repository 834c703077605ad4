// tensor_matmul, tensor_gather and tensor_select agree with loops over their elements.
#include "tests/unit/tensor_support.h"

// Small integers, whose products add up exactly in any order. The tensor is sometimes a transpose.
static const Tensor *draw_integers(Context *context, Random *random, DType type, Shape shape,
                                   int64_t first, int64_t end) {
    int64_t *values = NEW_ARRAY(context->arena, int64_t, count_shape_elements(shape));
    for (int64_t i = 0; i < count_shape_elements(shape); i++)
        values[i] = first + draw_int_below(random, end - first);
    if (draw_int_below(random, 2)) return tensor_from_ints(context, type, shape, values);
    Shape reversed = {shape.rank};
    int reversal[MAX_RANK] = {};
    for (int axis = 0; axis < shape.rank; axis++) {
        reversal[axis] = shape.rank - 1 - axis;
        reversed.dims[axis] = shape.dims[reversal[axis]];
    }
    return tensor_transpose(context, tensor_from_ints(context, type, reversed, values), reversal);
}

static bool test_matmul(Context *context, Random *random) {
    int64_t rows = 1 + draw_int_below(random, 70), depth = 1 + draw_int_below(random, 90),
            columns = 1 + draw_int_below(random, draw_int_below(random, 4) ? 20 : 300),
            left_count = 1 + draw_int_below(random, 2), right_count = 1 + draw_int_below(random, 2);
    const Tensor *left = draw_integers(context, random, DTYPE_F32,
                                       (Shape){4, {left_count, 1, rows, depth}}, -8, 9),
                 *right = draw_integers(context, random, DTYPE_F32,
                                        (Shape){3, {right_count, depth, columns}}, -8, 9);
    const double *a = read_all_doubles(context, left), *b = read_all_doubles(context, right);
    int64_t count = left_count * right_count * rows * columns;
    double *expected = NEW_ARRAY(context->arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t column = i % columns, row = i / columns % rows, matrix = i / columns / rows;
        for (int64_t k = 0; k < depth; k++)
            expected[i] += a[(matrix / right_count * rows + row) * depth + k] *
                           b[(matrix % right_count * depth + k) * columns + column];
    }
    const Tensor *product = tensor_matmul(context, left, right);
    return product && product->count == count && has_values(context, product, expected);
}

static bool test_gather(Context *context, Random *random) {
    const Tensor *data =
        draw_integers(context, random, DTYPE_S32, draw_shape(random, 5000), -1000, 1000);
    int axis = (int)draw_int_below(random, data->rank);
    int64_t length = data->dims[axis], stride = get_axis_stride(data, axis);
    Shape index_shape = {(int)draw_int_below(random, 3), {3, 2}};
    const Tensor *indices = draw_integers(context, random, DTYPE_S64, index_shape, -length, length);
    const double *elements = read_all_doubles(context, data),
                 *positions = read_all_doubles(context, indices);
    int64_t count = data->count / length * indices->count;
    double *expected = NEW_ARRAY(context->arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = ((int64_t)positions[i / stride % indices->count] + length) % length;
        expected[i] =
            elements[(i / stride / indices->count * length + index) * stride + i % stride];
    }
    const Tensor *result = tensor_gather(context, data, indices, axis);
    return result && result->rank == data->rank - 1 + indices->rank && result->count == count &&
           has_values(context, result, expected);
}

static bool test_select(Context *context, Random *random) {
    int64_t rows = 1 + draw_int_below(random, 50), columns = 1 + draw_int_below(random, 300);
    DType type = draw_int_below(random, 2) ? DTYPE_F16 : DTYPE_S64;
    const Tensor *condition =
                     draw_integers(context, random, DTYPE_BOOL, (Shape){1, {columns}}, 0, 2),
                 *first =
                     draw_integers(context, random, type, (Shape){2, {rows, columns}}, -99, 99),
                 *second = draw_integers(context, random, type, (Shape){2, {rows, 1}}, -99, 99);
    const double *flags = read_all_doubles(context, condition),
                 *a = read_all_doubles(context, first), *b = read_all_doubles(context, second);
    double *expected = NEW_ARRAY(context->arena, double, first->count);
    for (int64_t i = 0; i < first->count; i++)
        expected[i] = flags[i % columns] != 0 ? a[i] : b[i / columns];
    const Tensor *result = tensor_select(context, condition, first, second);
    return result && result->count == first->count && has_values(context, result, expected);
}

static void test_invalid_operands(Context *context) {
    const Tensor *matrix = tensor_new_filled(context, DTYPE_F32, (Shape){2, {2, 3}}, 1);
    OK(!tensor_matmul(context, matrix, matrix), "matmul rejects different inner sizes");
    OK(!tensor_gather(context, matrix, VECTOR(context, DTYPE_S64, 0, 3), 1) &&
           !tensor_gather(context, matrix, VECTOR(context, DTYPE_S64, -4), 1),
       "gather rejects an index that is out of range");
    OK(!tensor_select(context, VECTOR(context, DTYPE_BOOL, 0, 1), matrix, matrix),
       "select rejects shapes that do not broadcast");
}

void run_tests(Context *context) {
    test_invalid_operands(context);
    check_seeds(context, "matmul multiplies broadcast batches of matrices", 40, test_matmul);
    check_seeds(context, "gather selects along any axis", 100, test_gather);
    check_seeds(context, "select broadcasts its operands", 50, test_select);
}
