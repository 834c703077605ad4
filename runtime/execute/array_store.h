// Activations that are kept between runs: in memory up to a budget, and then in an unlinked
// temporary file.
#pragma once

#include "runtime/tensor/array.h"

typedef struct ArrayStore ArrayStore;

// Creates a store for the keys 0 to `key_count` - 1. It is valid until `arena` is freed.
ArrayStore *array_store_new(Context *context, Arena *arena, size_t key_count, size_t memory_budget);

// Copies a numeric tensor, without its name, and replaces any earlier one of that key. This uses no
// arena, so probe callbacks may call it, concurrently for different keys. array_store_get reports
// a failure.
void array_store_put(ArrayStore *store, size_t key, const Array *array);

bool array_store_contains(const ArrayStore *store, size_t key);
Shape array_store_get_shape(const ArrayStore *store, size_t key);

// Reads the tensor of a key that the store contains. Its data is read-only, and valid until `arena`
// is freed or the store is cleared. False after `fail`.
bool array_store_get(const ArrayStore *store, size_t key, Arena *arena, Array *array);

// Reads `count` elements from index `first` as floats. This uses no arena, so probe callbacks may
// call it. Returns 0, or an errno for array_store_fail.
int array_store_read_floats(const ArrayStore *store, size_t key, size_t first, size_t count,
                            float *values);
// Calls `fail` for the errno `error`, and returns false.
bool array_store_fail(const ArrayStore *store, int error);

// Removes every tensor. Later ones reuse the space.
void array_store_clear(ArrayStore *store);
