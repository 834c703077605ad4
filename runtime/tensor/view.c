// Views: expressions that rearrange the elements of one operand.
#include "runtime/tensor/copy.h"
#include "runtime/tensor/memo.h"
#include "runtime/tensor/tile_evaluation.h"

#include <stdckdint.h>

enum {
    TILE_SIDE = 128, // the side length of a square window
    MIN_TILE_SIDE = 16,
};

typedef struct ViewAxis {
    int64_t size;
    int64_t stride; // in the flattened operand
} ViewAxis;

// `axes` are the tensor's axes, with size-1 axes removed and contiguous axes merged.
typedef struct ViewAttributes {
    int64_t offset;
    int64_t rank;                  // at least 1
    uint8_t permutation[MAX_RANK]; // permutation of a transpose
    ViewAxis axes[MAX_RANK];       // only the first `rank` are stored
} ViewAttributes;

// Reading ----------------------------------------------------------------------------------------

static int64_t get_source_index(const ViewAttributes *view, int64_t index) {
    int64_t source = view->offset;
    for (int64_t i = view->rank - 1; i > 0; i--) {
        source += index % view->axes[i].size * view->axes[i].stride;
        index /= view->axes[i].size;
    }
    return source + index * view->axes[0].stride;
}

// Reads a rectangle of `operand` into `out`, whose row stride is `pitch` elements.
static void read_rectangle(const Tensor *operand, int64_t first, ViewAxis row_axis,
                           ViewAxis column_axis, char *out, int64_t pitch, TileReader reader) {
    int size = get_element_size(operand->type);
    // An axis with stride 0 is read only once.
    int64_t rows = row_axis.stride ? row_axis.size : 1,
            columns = column_axis.stride ? column_axis.size : 1;
    StridedMatrix in;
    if (operand->expression->elements) {
        in = (StridedMatrix){.start = (const char *)operand->expression->elements + first * size,
                             .row_stride = row_axis.stride,
                             .column_stride = column_axis.stride};
    } else if (column_axis.stride == 1 && rows == row_axis.size) {
        read_window_strided(
            operand,
            (Window){.first = first, .rows = rows, .columns = columns, .pitch = row_axis.stride},
            out, pitch, reader);
        return;
    } else if (column_axis.stride == 1 || columns == 1) {
        in = (StridedMatrix){.start = read_window_to_scratch(operand,
                                                             (Window){.first = first,
                                                                      .rows = rows,
                                                                      .columns = columns,
                                                                      .pitch = row_axis.stride},
                                                             &reader),
                             .row_stride = rows > 1 ? columns : 0,
                             .column_stride = columns > 1};
    } else if (row_axis.stride == 1 || rows == 1) {
        in = (StridedMatrix){.start = read_window_to_scratch(operand,
                                                             (Window){.first = first,
                                                                      .rows = columns,
                                                                      .columns = rows,
                                                                      .pitch = column_axis.stride},
                                                             &reader),
                             .row_stride = rows > 1,
                             .column_stride = rows};
    } else {
        for (int64_t row = 0; row < rows; row++)
            read_window(operand,
                        (Window){.first = first + row * row_axis.stride,
                                 .rows = columns,
                                 .columns = 1,
                                 .pitch = column_axis.stride},
                        out + row * pitch * size, reader);
        return;
    }
    copy_rectangle(out, pitch, in, row_axis.size, column_axis.size, size);
}

// Splits a contiguous range into rectangles over the last two axes.
static void read_view_range(const Tensor *tensor, int64_t first, int64_t count, char *out,
                            TileReader reader) {
    const ViewAttributes *view = tensor->expression->attributes;
    ViewAxis last = view->axes[view->rank - 1];
    while (count > 0) {
        ViewAxis row_axis = {.size = 1},
                 column_axis = {.size = min_int64(count, last.size - first % last.size),
                                .stride = last.stride};
        if (column_axis.size == last.size && view->rank > 1) {
            row_axis = view->axes[view->rank - 2];
            row_axis.size =
                min_int64(count / last.size, row_axis.size - first / last.size % row_axis.size);
        }
        read_rectangle(tensor->expression->operands[0], get_source_index(view, first), row_axis,
                       column_axis, out, column_axis.size, reader);
        int64_t done = row_axis.size * column_axis.size;
        first += done;
        count -= done;
        out += done * get_element_size(tensor->type);
    }
}

// Returns the leading rows of `window` with a constant stride in the operand: those along one axis.
static ViewAxis find_uniform_rows(const ViewAttributes *view, Window window) {
    if (window.rows == 1 || window.pitch <= 0) return (ViewAxis){.size = 1};
    int64_t axis = view->rank - 1, stride = 1;
    while (axis > 0 && window.pitch % (stride * view->axes[axis].size) == 0)
        stride *= view->axes[axis--].size;
    int64_t extent = stride * view->axes[axis].size;
    int64_t remaining = extent - window.first % extent - window.columns;
    if (remaining < window.pitch) return (ViewAxis){.size = 1};
    return (ViewAxis){.size = min_int64(window.rows, 1 + remaining / window.pitch),
                      .stride = window.pitch / stride * view->axes[axis].stride};
}

static void read_view(const Tensor *tensor, Window window, void *start, TileReader reader) {
    const ViewAttributes *view = tensor->expression->attributes;
    ViewAxis last = view->axes[view->rank - 1];
    int size = get_element_size(tensor->type);
    for (char *out = start; window.rows > 0;) {
        ViewAxis row_axis = find_uniform_rows(view, window);
        if (row_axis.size == 1) read_view_range(tensor, window.first, window.columns, out, reader);
        for (int64_t column = 0; row_axis.size > 1 && column < window.columns;) {
            int64_t first = window.first + column;
            ViewAxis column_axis = {
                .size = min_int64(window.columns - column, last.size - first % last.size),
                .stride = last.stride};
            read_rectangle(tensor->expression->operands[0], get_source_index(view, first), row_axis,
                           column_axis, out + column * size, window.columns, reader);
            column += column_axis.size;
        }
        window.first += row_axis.size * window.pitch;
        window.rows -= row_axis.size;
        out += row_axis.size * window.columns * size;
    }
}

static void read_reshaped(const Tensor *tensor, Window window, void *out, TileReader reader) {
    read_window(tensor->expression->operands[0], window, out, reader);
}

static const TensorOpVTable RESHAPE = {.name = "reshape", .read = read_reshaped};
static const TensorOpVTable TRANSPOSE = {.name = "transpose", .read = read_view};
static const TensorOpVTable BROADCAST = {.name = "broadcast", .read = read_view};
static const TensorOpVTable SLICE = {.name = "slice", .read = read_view};

// Construction -----------------------------------------------------------------------------------

static void compute_row_major_strides(const Tensor *tensor, int64_t strides[MAX_RANK]) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= tensor->dims[axis];
    }
}

static void set_axes(ViewAttributes *view, const Shape *shape, const int64_t *strides) {
    for (int axis = 0; axis < shape->rank; axis++) {
        ViewAxis next = {.size = shape->dims[axis], .stride = strides[axis]};
        if (next.size == 1) continue;
        if (view->rank && view->axes[view->rank - 1].stride == next.size * next.stride)
            next.size *= view->axes[--view->rank].size;
        view->axes[view->rank++] = next;
    }
    if (view->rank == 0) view->axes[view->rank++] = (ViewAxis){.size = 1, .stride = 1};
}

// Returns the number of operand columns in a window of a transpose.
static int64_t compute_transposed_height(const Tensor *operand) {
    TileShape source = operand->expression->tile_shape;
    // Each row of a block reduction reads `depth` rows of its source, unless it has been memoized.
    if (source.depth > 1 && !memo_covers_tensor(operand))
        return TILE_SIDE * min_int64(source.depth, TILE_SIDE);
    if (source.height <= 1 || source.transposed) return TILE_SIDE;
    return max_int64(TILE_SIZE / source.height, MIN_TILE_SIDE);
}

static TileShape compute_view_tile_shape(const ViewAttributes *view, const Tensor *operand) {
    const TileShape contiguous = {.height = 1};
    TileShape source = operand->expression->tile_shape;
    ViewAxis last = view->axes[view->rank - 1];
    if (view->rank == 1)
        return last.stride == 1 && source.height > 1 && last.size % source.width == 0 ? source
                                                                                      : contiguous;

    int64_t width = last.size;
    for (int64_t i = view->rank - 2; i >= 0; width *= view->axes[i--].size) {
        ViewAxis axis = view->axes[i];
        if (axis.stride == 1 && last.stride > 1)
            return (TileShape){.width = width,
                               .height = min_int64(axis.size, compute_transposed_height(operand)),
                               .transposed = !source.transposed};
        // Read the rows that broadcast a computed row together, so that it is evaluated once.
        if (axis.stride == 0 && last.stride != 0 &&
            expression_get_cost(tensor_strip_reshape(operand)) > 1)
            return (TileShape){.width = width,
                               .height = min_int64(axis.size, TILE_SIZE / MIN_TILE_SIDE),
                               .transposed = source.transposed};
        if (source.height > 1 && axis.stride != 0 && axis.stride % source.width == 0)
            return (TileShape){.width = width,
                               .height = source.height,
                               .transposed = source.transposed,
                               .depth = source.depth};
    }
    return contiguous;
}

static const Tensor *make_view(Context *context, const TensorOpVTable *vtable,
                               const Tensor *operand, Shape shape, ViewAttributes view,
                               const int64_t *strides) {
    int64_t count = shape_count_elements(&shape);
    if (count < 0) return nullptr;
    set_axes(&view, &shape, strides);
    return expression_intern(
        context, operand->type, shape,
        (TensorExpression){
            .vtable = vtable,
            OPERANDS(operand),
            .attributes = &view,
            .attributes_size = offsetof(ViewAttributes, axes) + view.rank * sizeof(ViewAxis),
            .tile_shape = count ? compute_view_tile_shape(&view, operand) : (TileShape){}});
}

const Tensor *tensor_strip_reshape(const Tensor *tensor) {
    return tensor->expression->vtable == &RESHAPE ? tensor->expression->operands[0] : tensor;
}

const Tensor *tensor_strip_broadcasts(const Tensor *tensor) {
    while (tensor->expression->vtable == &RESHAPE || tensor->expression->vtable == &BROADCAST)
        tensor = tensor->expression->operands[0];
    return tensor;
}

VectorBroadcast tensor_match_vector_broadcast(const Tensor *tensor) {
    if (tensor->expression->vtable != &BROADCAST) return (VectorBroadcast){};
    const ViewAttributes *view = tensor->expression->attributes;
    const Tensor *vector = tensor->expression->operands[0];
    int64_t inner = 1;
    for (int64_t i = view->rank - 1; i >= 0; inner *= view->axes[i--].size)
        if (view->axes[i].stride == 1 && view->axes[i].size == vector->count)
            return (VectorBroadcast){.vector = vector, .length = vector->count, .inner = inner};
    return (VectorBroadcast){};
}

const Tensor *tensor_reshape(Context *context, const Tensor *tensor, Shape shape) {
    if (!is_readable(tensor) || shape_count_elements(&shape) != tensor->count) return nullptr;
    tensor = tensor_strip_reshape(tensor);
    if (tensor_has_shape(tensor, &shape)) return tensor;
    return expression_intern(context, tensor->type, shape,
                             (TensorExpression){.vtable = &RESHAPE, OPERANDS(tensor)});
}

const Tensor *tensor_match_transpose(const Tensor *tensor, int permutation[MAX_RANK]) {
    if (!tensor || tensor->expression->vtable != &TRANSPOSE) return nullptr;
    const ViewAttributes *view = tensor->expression->attributes;
    for (int axis = 0; axis < tensor->rank; axis++) permutation[axis] = view->permutation[axis];
    return tensor->expression->operands[0];
}

static bool is_permutation(const int *permutation, int rank) {
    bool seen[MAX_RANK] = {};
    for (int i = 0; i < rank; i++) {
        if (permutation[i] < 0 || permutation[i] >= rank || seen[permutation[i]]) return false;
        seen[permutation[i]] = true;
    }
    return true;
}

const Tensor *tensor_transpose(Context *context, const Tensor *tensor, const int *permutation) {
    if (!is_readable(tensor) || !is_permutation(permutation, tensor->rank)) return nullptr;
    int inner_permutation[MAX_RANK];
    const Tensor *original = tensor_match_transpose(tensor, inner_permutation);
    if (original) tensor = original;

    int64_t source_strides[MAX_RANK], strides[MAX_RANK];
    compute_row_major_strides(tensor, source_strides);
    Shape shape = {.rank = tensor->rank};
    ViewAttributes view = {};
    bool is_permuted = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        int source = original ? inner_permutation[permutation[axis]] : permutation[axis];
        view.permutation[axis] = (uint8_t)source;
        shape.dims[axis] = tensor->dims[source];
        strides[axis] = source_strides[source];
        is_permuted |= source != axis;
    }
    return is_permuted ? make_view(context, &TRANSPOSE, tensor, shape, view, strides) : tensor;
}

static bool is_vector(const Tensor *tensor) {
    int non_unit_axis_count = 0;
    for (int axis = 0; axis < tensor->rank; axis++) non_unit_axis_count += tensor->dims[axis] > 1;
    return non_unit_axis_count <= 1;
}

const Tensor *tensor_broadcast(Context *context, const Tensor *tensor, Shape shape) {
    int64_t count = shape_count_elements(&shape);
    if (!is_readable(tensor) || count < 0 || shape.rank < tensor->rank) return nullptr;
    int64_t strides[MAX_RANK] = {};
    int added = shape.rank - tensor->rank;
    if (tensor->rank) compute_row_major_strides(tensor, strides + added);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->dims[axis] == 1)
            strides[added + axis] = 0;
        else if (tensor->dims[axis] != shape.dims[added + axis])
            return nullptr;
    }
    if (count == tensor->count) return tensor_reshape(context, tensor, shape);

    // A per-channel vector is cheap to materialize, and would otherwise be recomputed for each row.
    tensor = tensor_strip_reshape(tensor);
    if (is_vector(tensor) && tensor->expression->tile_shape.depth == 0)
        expression_mark_materialized(tensor);
    return make_view(context, &BROADCAST, tensor, shape, (ViewAttributes){}, strides);
}

const Tensor *tensor_slice(Context *context, const Tensor *tensor, int axis, int64_t start,
                           int64_t count, int64_t stride) {
    if (!is_readable(tensor) || axis < 0 || axis >= tensor->rank || count < 0 || stride == 0)
        return nullptr;
    int64_t dim = tensor->dims[axis], last_offset = 0;
    if (count <= 1) stride = 1;
    if (count == 0)
        start = 0;
    else if (start < 0 || start >= dim || ckd_mul(&last_offset, count - 1, stride) ||
             last_offset < -start || last_offset >= dim - start)
        return nullptr;
    if (count == dim && stride == 1) return tensor;

    int64_t strides[MAX_RANK];
    compute_row_major_strides(tensor, strides);
    ViewAttributes view = {.offset = start * strides[axis]};
    strides[axis] *= stride;
    Shape shape = tensor_get_shape(tensor);
    shape.dims[axis] = count;
    return make_view(context, &SLICE, tensor, shape, view, strides);
}

const void *tensor_get_raw_bytes(const Tensor *tensor) {
    const Storage *storage = tensor_get_storage(tensor_strip_reshape(tensor));
    return storage && storage->encoding == ENCODING_RAW ? storage->bytes : nullptr;
}

const Tensor *tensor_new_filled(Context *context, DType type, Shape shape, double value) {
    return tensor_broadcast(context, tensor_from_doubles(context, type, (Shape){}, &value), shape);
}
