// Stored activations, in memory and in the temporary file.
#include "runtime/execute/array_store.h"
#include "tests/unit/tap.h"

#include <stdlib.h>
#include <string.h>

enum { KEY_COUNT = 6 };

// The tensor of key 0 is empty.
static Array make_array(Arena *arena, size_t key, int offset) {
    Array array = array_new(arena, "x", DTYPE_S32, (Shape){.rank = 2, .dims = {(int64_t)key, 100}});
    for (size_t i = 0; i < array_count(&array); i++) array_set(&array, i, i * key + offset);
    return array;
}

static bool check_round_trip(ArrayStore *store, Arena *arena, int offset) {
    Array expected[KEY_COUNT], actual;
    for (size_t key = 0; key < KEY_COUNT; key++) {
        expected[key] = make_array(arena, key, offset);
        if (array_store_contains(store, key)) return false;
        array_store_put(store, key, &expected[key]);
    }
    for (size_t key = 0; key < KEY_COUNT; key++)
        if (!array_store_contains(store, key) || !array_store_get(store, key, arena, &actual) ||
            actual.type != DTYPE_S32 || actual.shape.dims[0] != (int64_t)key ||
            memcmp(actual.data, expected[key].data, array_get_byte_size(&expected[key])) != 0)
            return false;
    return true;
}

void run_tests(Context *context) {
    Arena *arena = context->arena;
    size_t budgets[] = {0, 1500, 1 << 20};
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        ArrayStore *store = array_store_new(context, arena, KEY_COUNT, budgets[i]);
        OK(check_round_trip(store, arena, 1), "tensors are kept with a budget of %zu", budgets[i]);
        array_store_clear(store);
        OK(check_round_trip(store, arena, 2), "and after clearing");
    }

    setenv("TMPDIR", "/nonexistent", true);
    OK(check_round_trip(array_store_new(context, arena, KEY_COUNT, 1 << 20), arena, 3),
       "no file is needed within the budget");
    OK(!check_round_trip(array_store_new(context, arena, KEY_COUNT, 1500), arena, 3) &&
           strstr(context->error, "/nonexistent (set TMPDIR): No such file"),
       "an unusable TMPDIR is reported");
}
