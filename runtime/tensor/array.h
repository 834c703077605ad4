// The inputs, outputs and activations of a running model. Unlike constants, they are plain buffers
// that are freed with their arena.
#pragma once

#include "runtime/tensor/tensor.h"

typedef enum Container { CONTAINER_NONE, CONTAINER_SEQUENCE, CONTAINER_MAP } Container;

// A string tensor's element. It may contain NUL.
typedef struct ByteString {
    const char *bytes;
    size_t length;
} ByteString;

// An input may be a string tensor, a sequence or a map. An output never is: the executor gives such
// a value as a tensor of numbers, with the value itself in `original`.
//
//   value                   array
//   string tensor           u64 of the same shape: hashes, which can only be compared for equality
//   sequence                rank 1: the elements of its items, concatenated
//   map                     rank 1: its values, in ascending order of their keys
//   optional                rank 1: the elements of its value
//
// Strings in a container are hashed too. A container without elements gives f32[0].
typedef struct Array {
    const char *name;
    DType type;
    Container container;
    Shape shape;
    // Row-major, in the machine's byte order. For DTYPE_STRING, the elements are ByteString. For a
    // container, see array_get_items. nullptr for an output of a type that DType does not list.
    void *data;
    const struct Array *original; // see above; otherwise nullptr
} Array;
typedef Vec(Array) Arrays;

// The bytes that array_new allocates for each element; at least 1.
size_t array_get_element_size(DType type);

// Allocates a zero-filled array. A shape whose size overflows is treated as out of memory.
Array array_new(Arena *arena, const char *name, DType type, Shape shape);
// A deep copy, without `original`.
Array array_copy(Arena *arena, const Array *array);

// A sequence or a map. Its shape is [item_count], and the caller fills in the items.
Array array_new_container(Arena *arena, const char *name, Container container, size_t item_count);
// A sequence's tensors or maps; or a map's two tensors, the keys and the values.
static inline Array *array_get_items(const Array *array) {
    return array->data;
}

// The numeric tensor that represents a string tensor, a container or an optional's value.
Array array_flatten(Arena *arena, const Array *array, bool is_optional);

size_t array_count(const Array *array);         // number of elements
size_t array_get_byte_size(const Array *array); // includes strings and container items

// Whether the functions below support `type`: bool, floats, and integers of whole bytes.
bool array_type_is_numeric(DType type);
// A long double holds every element of those types exactly.
long double array_get(const Array *array, size_t index);
// Rounds to a float type. For any other type, the value must fit.
void array_set(Array *array, size_t index, long double value);
void array_read_floats(const Array *array, size_t first, size_t count, float *values);

// Read-only arrays named by the tensors' labels. Only tensors that are not stored as raw data
// allocate memory; the other arrays point into the tensor's storage, which may be unaligned.
Arrays arrays_from_tensors(Context *context, Arena *arena, const Tensor *const *tensors,
                           size_t count);

// nullptr if no array is named `name`.
const Array *arrays_find(Arrays arrays, const char *name);
