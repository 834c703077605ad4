// Memoizes the elements of one expensive tensor at a time, as they are read. A weight's quantized
// values, scales and zero points then share one scale fit, computed while the weight is in cache.
#pragma once

#include "runtime/tensor/lazy_tensor.h"

// Makes `tensor`, which has 8-byte elements, the memoized tensor, evicting the previous one. Call
// on the context's thread only.
void memo_select_tensor(Context *, const Tensor *tensor);

// Copies a window to `out` and returns true if all its elements are memoized. This function and
// memo_store_window are thread-safe.
bool memo_load_window(const Memo *, Window, void *out);
void memo_store_window(Memo *, Window, const void *elements);

// Whether `tensor` depends on a memoization target that is small enough to be memoized entirely.
bool memo_covers_tensor(const Tensor *tensor);
