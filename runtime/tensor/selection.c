// Selecting elements by a condition or by indices.
#include "runtime/tensor/tile_evaluation.h"

static void map_select(const Tensor *tensor, const void *const *inputs, void *out, int64_t count) {
    const uint8_t *conditions = inputs[0];
    int size = get_element_size(tensor->type);
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)out + i * size, (const char *)inputs[conditions[i] ? 1 : 2] + i * size,
               (size_t)size);
}

static const TensorOpVTable SELECT = {.name = "select", .map = map_select};

const Tensor *tensor_select(Context *context, const Tensor *condition, const Tensor *a,
                            const Tensor *b) {
    if (!is_readable(condition) || !is_readable(a) || !is_readable(b) || a->type != b->type)
        return nullptr;
    a = tensor_broadcast(context, a, compute_broadcast_shape(a, b));
    if (!a) return nullptr;
    Shape shape = compute_broadcast_shape(a, condition);
    condition = tensor_cast(context, condition, DTYPE_BOOL);
    return expression_intern(
        context, a->type, shape,
        (TensorExpression){.vtable = &SELECT,
                           OPERANDS(tensor_broadcast(context, condition, shape),
                                    tensor_broadcast(context, a, shape),
                                    tensor_broadcast(context, b, shape))});
}

// The data is a sequence of groups of `length` slices, each of `slice_size` adjacent elements.
typedef struct GatherLayout {
    int64_t length, slice_size;
} GatherLayout;

static void read_gather(const Tensor *tensor, Window window, void *start, TileReader reader) {
    const Tensor *data = tensor->expression->operands[0],
                 *indices = tensor->expression->operands[1];
    const GatherLayout *layout = tensor->expression->attributes;
    char *out = start;
    for (int64_t row = 0; row < window.rows; row++) {
        int64_t position = window.first + row * window.pitch, end = position + window.columns;
        while (position < end) {
            int64_t slice = position / layout->slice_size, offset = position % layout->slice_size,
                    index;
            int64_t count = min_int64(end - position, layout->slice_size - offset);
            read_window(indices, make_contiguous_window(slice % indices->count, 1), &index, reader);
            int64_t source_slice = slice / indices->count * layout->length +
                                   (index < 0 ? index + layout->length : index);
            read_window(data,
                        make_contiguous_window(source_slice * layout->slice_size + offset, count),
                        out, reader);
            out += count * get_element_size(tensor->type);
            position += count;
        }
    }
}

static const TensorOpVTable GATHER = {.name = "gather", .read = read_gather};

static bool are_indices_valid(Context *context, const Tensor *indices, int64_t length) {
    int64_t chunk[256];
    for (int64_t first = 0; first < indices->count; first += COUNT_OF(chunk)) {
        int64_t count = min_int64(COUNT_OF(chunk), indices->count - first);
        tensor_read_ints(context, indices, first, count, chunk);
        for (int64_t i = 0; i < count; i++)
            if (chunk[i] < -length || chunk[i] >= length) return false;
    }
    return true;
}

const Tensor *tensor_gather(Context *context, const Tensor *data, const Tensor *indices, int axis) {
    enum { MAX_INDEX_COUNT = 1 << 24 };
    if (!is_readable(data) || !is_readable(indices) || !dtype_is_integer(indices->type) ||
        axis < 0 || axis >= data->rank || data->rank + indices->rank - 1 > MAX_RANK ||
        indices->count > MAX_INDEX_COUNT || !are_indices_valid(context, indices, data->dims[axis]))
        return nullptr;
    GatherLayout layout = {.length = data->dims[axis], .slice_size = 1};
    Shape shape = tensor_get_shape(data);
    shape.rank = axis;
    for (int i = 0; i < indices->rank; i++) shape.dims[shape.rank++] = indices->dims[i];
    for (int i = axis + 1; i < data->rank; i++)
        layout.slice_size *= shape.dims[shape.rank++] = data->dims[i];
    return expression_intern(
        context, data->type, shape,
        (TensorExpression){.vtable = &GATHER,
                           OPERANDS(data, tensor_cast(context, indices, DTYPE_S64)),
                           ATTRIBUTES(layout),
                           .tile_shape = {.height = 1}});
}
