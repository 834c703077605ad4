#include "runtime/tensor/group.h"

bool grouping_is_valid(const Tensor *tensor, Grouping grouping) {
    if (!is_readable(tensor)) return false;
    if (grouping.axis == NO_AXIS) return grouping.block == 0;
    return grouping.axis >= 0 && grouping.axis < tensor->rank && grouping.block >= 0;
}

GroupLayout group_get_layout(const Tensor *tensor, Grouping grouping) {
    GroupLayout layout = {.outer = 1, .length = 1, .inner = 1};
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (axis < grouping.axis) layout.outer *= tensor->dims[axis];
        if (axis == grouping.axis) layout.length = tensor->dims[axis];
        if (axis > grouping.axis) layout.inner *= tensor->dims[axis];
    }
    layout.block = min_int64(grouping.block, max_int64(layout.length, 1));
    return layout;
}

Shape group_get_shape(const Tensor *tensor, Grouping grouping) {
    if (grouping.axis == NO_AXIS) return (Shape){};
    int64_t length = tensor->dims[grouping.axis];
    if (grouping.block == 0) return (Shape){.rank = 1, .dims = {length}};
    Shape shape = tensor_get_shape(tensor);
    shape.dims[grouping.axis] = divide_round_up(length, grouping.block);
    return shape;
}

BlockRange group_get_blocks(GroupLayout layout, int64_t first, int64_t count) {
    int64_t block_count = divide_round_up(layout.length, layout.block),
            column = first % layout.inner;
    int64_t outer = first / layout.inner / block_count;
    int64_t index = first / layout.inner % block_count * layout.block;
    int64_t size = min_int64(layout.block, layout.length - index);
    int64_t source = (outer * layout.length + index) * layout.inner + column;
    if (layout.inner > 1) {
        count = min_int64(count, layout.inner - column);
        return (BlockRange){
            .count = count,
            .elements = {.first = source, .rows = size, .columns = count, .pitch = layout.inner},
            .column_wise = true};
    }
    if (layout.length % layout.block) count = min_int64(count, (layout.length - index) / size);
    return (BlockRange){
        .count = count,
        .elements = {.first = source, .rows = count, .columns = size, .pitch = size}};
}

bool find_next_channel_rectangle(ChannelWalk *walk, ChannelRectangle *rectangle) {
    Window window = walk->window;
    if (walk->row == window.rows) return false;
    bool by_row = walk->inner > 1;
    int64_t first = window.first + walk->row * window.pitch + walk->column;
    int64_t width = by_row ? walk->inner : walk->length, remaining = window.columns - walk->column;
    int64_t channel = first / walk->inner % walk->length;
    int64_t columns = min_int64(remaining, width - first % width);

    bool spans_window_rows = columns == window.columns && window.pitch == width;
    int64_t rows = spans_window_rows  ? window.rows - walk->row
                   : columns == width ? remaining / width
                                      : 1;
    if (by_row) rows = min_int64(rows, walk->length - channel);
    *rectangle = (ChannelRectangle){.offset = walk->row * window.columns + walk->column,
                                    .rows = rows,
                                    .columns = columns,
                                    .channel = channel,
                                    .by_row = by_row};

    walk->column += rows * columns;
    walk->row += walk->column / window.columns;
    walk->column %= window.columns;
    return true;
}

static const Tensor *expand_blocks(Context *context, const Tensor *group_values,
                                   GroupLayout layout) {
    int64_t block_count = divide_round_up(layout.length, layout.block);
    Shape shape = {.rank = 4, .dims = {layout.outer, block_count, 1, layout.inner}};
    group_values = tensor_reshape(context, group_values, shape);
    shape.dims[2] = layout.block;
    group_values = tensor_broadcast(context, group_values, shape);
    shape = (Shape){.rank = 3, .dims = {layout.outer, block_count * layout.block, layout.inner}};
    return tensor_slice(context, tensor_reshape(context, group_values, shape), 1, 0, layout.length,
                        1);
}

static const Tensor *expand_channels(Context *context, const Tensor *group_values,
                                     GroupLayout layout) {
    group_values =
        tensor_reshape(context, group_values, (Shape){.rank = 2, .dims = {layout.length, 1}});
    return tensor_broadcast(
        context, group_values,
        (Shape){.rank = 3, .dims = {layout.outer, layout.length, layout.inner}});
}

const Tensor *group_expand_values(Context *context, const Tensor *group_values,
                                  const Tensor *reference, Grouping grouping) {
    if (!is_readable(group_values) || !grouping_is_valid(reference, grouping)) return nullptr;
    Shape shape = tensor_get_shape(reference), expected = group_get_shape(reference, grouping);
    if (group_values->count == 1)
        return tensor_broadcast(context, tensor_reshape(context, group_values, (Shape){}), shape);
    if (!tensor_has_shape(group_values, &expected)) return nullptr;
    GroupLayout layout = group_get_layout(reference, grouping);
    group_values = (layout.block ? expand_blocks : expand_channels)(context, group_values, layout);
    return tensor_reshape(context, group_values, shape);
}
