#include "runtime/tensor/array.h"

#include "runtime/tensor/convert.h"

#include <stdckdint.h>
#include <xxhash.h>

size_t array_get_element_size(DType type) {
    if (type == DTYPE_STRING) return sizeof(ByteString);
    int size = get_element_size(dtype_get_storage_type(type));
    return size ? (size_t)size : 1;
}

Array array_new(Arena *arena, const char *name, DType type, Shape shape) {
    size_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        if (ckd_mul(&count, count, shape.dims[axis])) arena_fail_out_of_memory(arena);
    return (Array){.name = name,
                   .type = type,
                   .shape = shape,
                   .data = arena_alloc(arena, count, array_get_element_size(type))};
}

Array array_new_container(Arena *arena, const char *name, Container container, size_t item_count) {
    return (Array){.name = name,
                   .shape = {.rank = 1, .dims = {(int64_t)item_count}},
                   .data = NEW_ARRAY(arena, Array, item_count),
                   .container = container};
}

Array array_copy(Arena *arena, const Array *array) {
    Array copy = *array;
    copy.original = nullptr;
    size_t count = array_count(array);
    if (array->container) {
        copy.data = NEW_ARRAY(arena, Array, count);
        for (size_t i = 0; i < count; i++)
            array_get_items(&copy)[i] = array_copy(arena, &array_get_items(array)[i]);
    } else if (array->type == DTYPE_STRING) {
        ByteString *strings = copy.data = arena_copy(arena, array->data, count * sizeof *strings);
        for (size_t i = 0; i < count; i++)
            strings[i].bytes = arena_copy(arena, strings[i].bytes, strings[i].length);
    } else {
        copy.data = arena_copy(arena, array->data, array_get_byte_size(array));
    }
    return copy;
}

size_t array_count(const Array *array) {
    size_t count = 1;
    for (int axis = 0; axis < array->shape.rank; axis++) count *= (size_t)array->shape.dims[axis];
    return count;
}

size_t array_get_byte_size(const Array *array) {
    size_t count = array_count(array), size = 0;
    if (!array->container && array->type != DTYPE_STRING)
        return (count * (size_t)dtype_get_bit_width(dtype_get_storage_type(array->type)) + 7) / 8;
    for (size_t i = 0; i < count; i++)
        size += array->container ? array_get_byte_size(&array_get_items(array)[i])
                                 : ((const ByteString *)array->data)[i].length;
    return size;
}

// Flattening --------------------------------------------------------------------------------------

static Array hash_strings(Arena *arena, const Array *array) {
    Array hashes = array_new(arena, array->name, DTYPE_U64, array->shape);
    const ByteString *strings = array->data;
    for (size_t i = 0, count = array_count(array); i < count; i++)
        ((uint64_t *)hashes.data)[i] = XXH3_64bits(strings[i].bytes, strings[i].length);
    return hashes;
}

// Collects the tensors in `array`, except for the keys of maps.
static void collect_tensors(Arena *arena, const Array *array, Arrays *tensors) {
    if (array->container) {
        for (size_t i = array->container == CONTAINER_MAP; i < array_count(array); i++)
            collect_tensors(arena, &array_get_items(array)[i], tensors);
    } else if (array->type == DTYPE_STRING) {
        PUSH(arena, *tensors, hash_strings(arena, array));
    } else if (array_type_is_numeric(array->type)) {
        PUSH(arena, *tensors, *array);
    }
}

Array array_flatten(Arena *arena, const Array *array, bool is_optional) {
    if (!array->container && !is_optional) return hash_strings(arena, array);
    Arrays tensors = {};
    collect_tensors(arena, array, &tensors);
    Shape shape = {.rank = 1};
    EACH_REF (tensor, tensors) shape.dims[0] += (int64_t)array_count(tensor);
    // ONNX gives all the tensors in a container one type.
    Array flat =
        array_new(arena, array->name, tensors.count ? tensors.items[0].type : DTYPE_F32, shape);
    char *end = flat.data;
    EACH_REF (tensor, tensors) end = mempcpy(end, tensor->data, array_get_byte_size(tensor));
    return flat;
}

// Elements ----------------------------------------------------------------------------------------

bool array_type_is_numeric(DType type) {
    return dtype_get_bit_width(type) >= 8;
}

static void *get_element_address(const Array *array, size_t index) {
    return (char *)array->data + index * (size_t)get_element_size(array->type);
}

long double array_get(const Array *array, size_t index) {
    switch (array->type) {
    case DTYPE_F32: return ((const float *)array->data)[index];
    case DTYPE_F64: return ((const double *)array->data)[index];
    case DTYPE_S64: return ((const int64_t *)array->data)[index];
    case DTYPE_U64: return ((const uint64_t *)array->data)[index];
    default: {
        double value;
        convert_elements(DTYPE_F64, &value, array->type, get_element_address(array, index), 1);
        return value;
    }
    }
}

void array_set(Array *array, size_t index, long double value) {
    switch (array->type) {
    case DTYPE_F32: ((float *)array->data)[index] = (float)value; break;
    case DTYPE_S64: ((int64_t *)array->data)[index] = (int64_t)value; break;
    case DTYPE_U64: ((uint64_t *)array->data)[index] = (uint64_t)value; break;
    default:
        convert_elements(array->type, get_element_address(array, index), DTYPE_F64,
                         &(double){(double)value}, 1);
    }
}

void array_read_floats(const Array *array, size_t first, size_t count, float *values) {
    // The runtime may return a pointer into a weight's storage, which may be unaligned.
    uint64_t aligned[256];
    for (size_t offset = 0, batch_size; offset < count; offset += batch_size) {
        batch_size = count - offset < COUNT_OF(aligned) ? count - offset : COUNT_OF(aligned);
        memcpy(aligned, get_element_address(array, first + offset),
               batch_size * (size_t)get_element_size(array->type));
        convert_elements(DTYPE_F32, values + offset, array->type, aligned, (int64_t)batch_size);
    }
}

// Lists -------------------------------------------------------------------------------------------

static bool store_chunk(void *buffers, size_t index, uint64_t offset, const void *bytes,
                        size_t size) {
    memcpy(((char **)buffers)[index] + offset, bytes, size);
    return true;
}

Arrays arrays_from_tensors(Context *context, Arena *arena, const Tensor *const *tensors,
                           size_t count) {
    Arrays arrays = {};
    Vec(const Tensor *) lazy_tensors = {};
    Vec(char *) buffers = {};
    for (size_t i = 0; i < count; i++) {
        const Tensor *tensor = tensors[i];
        void *data = (void *)tensor_get_raw_bytes(tensor);
        if (!data) {
            data = arena_alloc(arena, 1, tensor_get_byte_size(tensor));
            PUSH(arena, lazy_tensors, tensor);
            PUSH(arena, buffers, data);
        }
        PUSH(arena, arrays,
             (Array){.name = tensor->label,
                     .type = tensor->type,
                     .shape = tensor_get_shape(tensor),
                     .data = data});
    }
    if (lazy_tensors.count)
        tensor_stream(context, "loading weights", lazy_tensors.items, lazy_tensors.count,
                      store_chunk, buffers.items);
    return arrays;
}

const Array *arrays_find(Arrays arrays, const char *name) {
    EACH_REF (array, arrays)
        if (string_equal(array->name, name)) return array;
    return nullptr;
}
