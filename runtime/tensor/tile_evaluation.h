// Tile-by-tile evaluation of lazy tensor expressions.
#pragma once

#include "runtime/tensor/lazy_tensor.h"

// The minimum number of elements that justifies a separate thread pool task.
enum { TASK_SIZE = 8 * TILE_SIZE };

// Evaluates the materialized tensors that a tensor depends on. Call on the context's thread only.
void tensor_prepare(Context *, const Tensor *);

// Evaluates a window of a prepared tensor into `out`, in row-major order. Thread-safe.
void read_window(const Tensor *, Window, void *out, TileReader);
// As read_window, with a row stride of `pitch` elements in `out`.
void read_window_strided(const Tensor *, Window, void *out, int64_t pitch, TileReader);
// As read_window, into the reader's scratch memory, unless the elements are already in memory.
const void *read_window_to_scratch(const Tensor *, Window, TileReader *);
// As read_window, for a contiguous range of any length.
void read_range(const Tensor *, int64_t first, int64_t count, void *out, TileReader);

// A partition of a range of matrix rows into windows, in the order that suits a TileShape.
typedef struct Tiling {
    Window area;
    int64_t rows, columns; // size of a full window
    int64_t vertical_count, horizontal_count, count;
    bool transposed;
} Tiling;

// If `tile_shape.height` > 1, `first` and `count` must be multiples of `tile_shape.width`.
Tiling compute_tiling(TileShape tile_shape, int64_t first, int64_t count);
Window tiling_get_window(const Tiling *tiling, int64_t index);

// Evaluates a range on all threads. `first` and `count` are constrained as for compute_tiling.
// Unless `side_task` is nullptr, one thread first calls it with `side_job` and index 0.
void read_in_parallel(Context *, const Tensor *, int64_t first, int64_t count, void *out,
                      Task *side_task, void *side_job);
