// Batched matrix products. Each element is summed in f32, in the order of the reduction axis, so it
// does not depend on the window in which it is read.
#include "runtime/tensor/tile_evaluation.h"

enum { TILE_HEIGHT = 32, PRODUCT_COST = 8 };

// Adds the product of `a` (rows by depth) and `b` (depth by columns) to `out`.
KERNEL(accumulate_product,
       (float *restrict out, const float *a, const float *b, int64_t rows, int64_t depth,
        int64_t columns),
       (out, a, b, rows, depth, columns)) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < columns; column++)
                out[row * columns + column] += a[row * depth + k] * b[k * columns + column];
}

// `block` is a rectangle of adjacent rows within one matrix of the result.
static void read_block(const Tensor *tensor, Window block, float *out, TileReader reader) {
    const Tensor *a = tensor->expression->operands[0], *b = tensor->expression->operands[1];
    int64_t height = a->dims[1], depth = a->dims[2], width = b->dims[2];
    int64_t row = block.first / width, column = block.first % width, batch = row / height;
    int64_t step = TILE_SIZE / max_int64(block.rows, block.columns);
    memset(out, 0, (size_t)(block.rows * block.columns) * sizeof *out);
    for (int64_t k = 0; k < depth; k += step) {
        int64_t count = min_int64(step, depth - k);
        TileReader scratch = reader;
        Window left = {
            .first = row * depth + k, .rows = block.rows, .columns = count, .pitch = depth};
        Window right = {.first = (batch * depth + k) * width + column,
                        .rows = count,
                        .columns = block.columns,
                        .pitch = width};
        const float *left_elements = read_window_to_scratch(a, left, &scratch);
        accumulate_product(out, left_elements, read_window_to_scratch(b, right, &scratch),
                           block.rows, count, block.columns);
    }
}

static void read_product(const Tensor *tensor, Window window, void *start, TileReader reader) {
    int64_t height = tensor->dims[1], width = tensor->dims[2];
    float *out = start;
    for (int64_t row = 0; row < window.rows;) {
        int64_t first = window.first + row * window.pitch, row_count = 1;
        for (int64_t done = 0; done < window.columns;) {
            int64_t position = first + done, remaining = window.columns - done;
            int64_t available_rows = height - position / width % height;
            Window block =
                make_contiguous_window(position, min_int64(remaining, width - position % width));
            if (block.columns == window.columns && window.pitch == width)
                row_count = block.rows = min_int64(window.rows - row, available_rows);
            else if (block.columns == width)
                block.rows = min_int64(remaining / width, available_rows);
            read_block(tensor, block, out, reader);
            out += block.rows * block.columns;
            done += block.rows * block.columns;
        }
        row += row_count;
    }
}

static const TensorOpVTable PRODUCT = {.name = "matmul", .read = read_product};

// Broadcasts the leading axes of `matrices` to those of `result`, and flattens them into one.
static const Tensor *flatten_batch(Context *context, const Tensor *matrices, Shape result,
                                   int64_t batch_count) {
    int64_t rows = matrices->dims[matrices->rank - 2], columns = matrices->dims[matrices->rank - 1];
    result.dims[result.rank - 2] = rows;
    result.dims[result.rank - 1] = columns;
    // Each element of an operand is read many times. A later reshape bypasses an earlier one.
    const Tensor *source = tensor_strip_reshape(matrices);
    if (expression_get_cost(source) > PRODUCT_COST) expression_mark_materialized(source);
    return tensor_reshape(
        context, tensor_broadcast(context, tensor_cast(context, matrices, DTYPE_F32), result),
        (Shape){.rank = 3, .dims = {batch_count, rows, columns}});
}

const Tensor *tensor_matmul(Context *context, const Tensor *a, const Tensor *b) {
    if (!is_readable(a) || !is_readable(b) || a->type != b->type || !dtype_is_float(a->type) ||
        a->type == DTYPE_F64 || a->rank < 2 || b->rank < 2 ||
        a->dims[a->rank - 1] != b->dims[b->rank - 2])
        return nullptr;
    Shape shape = compute_broadcast_shape(a, b);
    int64_t height = shape.dims[shape.rank - 2] = a->dims[a->rank - 2];
    int64_t width = shape.dims[shape.rank - 1] = b->dims[b->rank - 1];
    int64_t count = shape_count_elements(&shape);
    if (count <= 0) return nullptr;

    int64_t batch_count = count / (height * width);
    const Tensor *left = flatten_batch(context, a, shape, batch_count),
                 *right = flatten_batch(context, b, shape, batch_count);
    if (!left || !right) return nullptr;
    const Tensor *product = expression_intern(
        context, DTYPE_F32, (Shape){.rank = 3, .dims = {batch_count, height, width}},
        (TensorExpression){.vtable = &PRODUCT,
                           OPERANDS(left, right),
                           .cost = PRODUCT_COST + expression_get_cost(left) +
                                   expression_get_cost(right),
                           .tile_shape = {.width = width, .height = TILE_HEIGHT}});
    return tensor_cast(context, tensor_reshape(context, product, shape), a->type);
}
