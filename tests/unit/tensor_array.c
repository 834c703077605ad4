// The tensors of numbers that stand for string and container outputs.
#include "runtime/tensor/array.h"
#include "tests/unit/tap.h"

static Array make_floats(float *values, int64_t count) {
    return (Array){.type = DTYPE_F32, .shape = {.rank = 2, .dims = {1, count}}, .data = values};
}

static Array make_strings(ByteString *strings, int64_t count) {
    return (Array){.type = DTYPE_STRING, .shape = {.rank = 1, .dims = {count}}, .data = strings};
}

static bool is_float_vector(Array array, const float *values, int64_t count) {
    bool is_equal = array.type == DTYPE_F32 && !array.container && array.shape.rank == 1 &&
                    array.shape.dims[0] == count;
    for (int64_t i = 0; is_equal && i < count; i++)
        is_equal = array_get(&array, (size_t)i) == values[i];
    return is_equal;
}

void run_tests(Context *context) {
    Arena *arena = context->arena;
    float values[] = {1, 2, 3, 4, 5, 6};
    ByteString strings[] = {{"a\0b", 3}, {"a\0c", 3}, {"a\0b", 3}};

    Array maps = array_new_container(arena, "maps", CONTAINER_SEQUENCE, 2);
    for (size_t i = 0; i < 2; i++) {
        Array map = array_get_items(&maps)[i] =
            array_new_container(arena, nullptr, CONTAINER_MAP, 2);
        array_get_items(&map)[0] = make_strings(strings, 3);
        array_get_items(&map)[1] = make_floats(values + 3 * i, 3);
    }
    OK(is_float_vector(array_flatten(arena, &maps, false), values, 6),
       "a sequence of maps gives their values in order");

    Array tensor = make_floats(values, 6),
          empty = array_new_container(arena, "empty", CONTAINER_SEQUENCE, 0);
    OK(is_float_vector(array_flatten(arena, &tensor, true), values, 6),
       "an optional gives its tensor's elements");
    OK(is_float_vector(array_flatten(arena, &empty, false), values, 0),
       "an empty sequence gives f32[0]");

    Array text = make_strings(strings, 3), hashes = array_flatten(arena, &text, false);
    OK(hashes.type == DTYPE_U64 && array_get(&hashes, 0) == array_get(&hashes, 2) &&
           array_get(&hashes, 0) != array_get(&hashes, 1),
       "only equal strings have equal hashes");

    Array copy = array_copy(arena, &maps);
    values[0] = -1;
    OK(is_float_vector(array_flatten(arena, &copy, false), (float[]){1, 2, 3, 4, 5, 6}, 6),
       "a copy shares no items");
}
