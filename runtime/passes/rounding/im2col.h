// im2col: extracts from an activation the rows that a weight multiplies. One row concatenates the
// rows of all groups in channel order, with all kernel taps of a channel adjacent.
#pragma once

#include "runtime/engine/quant_spec.h"
#include "runtime/tensor/array.h"

typedef struct Im2colView {
    const Im2colSpec *im2col;
    const Array *array;
    int64_t count; // number of rows; 0 if the array's type or shape does not match
    int64_t channels, channel_stride;     // the stride is in elements
    int64_t trailing_size;                // the element count of the axes after the window's
    int64_t output_dims[MAX_WINDOW_RANK]; // the number of window positions along each axis
} Im2colView;

int64_t count_kernel_taps(const Im2colSpec *im2col);

// `width` is the length of a whole row, over all groups.
Im2colView im2col_make_view(const Im2colSpec *im2col, const Array *array, int64_t width);
void im2col_read_row(const Im2colView *view, int64_t index, float *row);
