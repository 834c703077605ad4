// Mapping between a tensor's elements and its groups.
#pragma once

#include "runtime/tensor/lazy_tensor.h"

// A tensor's shape collapsed to three dimensions: the axes before the grouping axis, that axis, and
// the axes after it. WHOLE_TENSOR is one group along an axis of length 1.
typedef struct GroupLayout {
    int64_t outer, length, inner;
    int64_t block; // at most `length`; 0 for one group per index
} GroupLayout;

bool grouping_is_valid(const Tensor *tensor, Grouping grouping);
// Both require grouping_is_valid(tensor, grouping).
GroupLayout group_get_layout(const Tensor *tensor, Grouping grouping);
Shape group_get_shape(const Tensor *tensor, Grouping grouping);

// Consecutive blocks of equal size.
typedef struct BlockRange {
    int64_t count;
    Window elements;  // may exceed TILE_SIZE elements
    bool column_wise; // each block is a column of `elements` instead of a row
} BlockRange;

// Returns between 1 and `count` blocks, starting at block index `first`.
BlockRange group_get_blocks(GroupLayout, int64_t first, int64_t count);

// Splits a window into rectangles in which each row, or each column, is in one channel. Element i
// of the tensor is in channel i / `inner` % `length`.
typedef struct ChannelWalk {
    Window window;
    int64_t length, inner;
    int64_t row, column; // the next element of `window`
} ChannelWalk;

typedef struct ChannelRectangle {
    int64_t offset; // in the window's elements, where the rectangle is contiguous
    int64_t rows, columns;
    int64_t channel; // of the first element
    bool by_row;     // consecutive rows, instead of columns, are in consecutive channels
} ChannelRectangle;

// Returns false at the end of the window.
bool find_next_channel_rectangle(ChannelWalk *, ChannelRectangle *);

// Expands `group_values`, one per group or one for all groups, to the shape of `reference`.
const Tensor *group_expand_values(Context *, const Tensor *group_values, const Tensor *reference,
                                  Grouping);

// The minimum and maximum of a group: both NaN if any element is NaN, both 0 if the group is empty.
typedef struct MinMax {
    float low, high;
} MinMax;

// Returns a tensor with one MinMax per group, stored as a u64 element.
const Tensor *tensor_reduce_min_max(Context *, const Tensor *, Grouping);
