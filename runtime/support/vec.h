// Growable arrays in an arena. A zeroed vector is empty.
#pragma once

#include "runtime/support/arena.h"

#include <stdlib.h>

#define Vec(Type)                                                                                  \
    struct {                                                                                       \
        Type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

typedef Vec(const char *) Strings;

// Returns `items`, or a larger copy, with capacity for one more item.
void *vec_ensure_capacity(Arena *arena, void *items, size_t count, size_t *capacity,
                          size_t item_size);

// Appends the item, which is evaluated first and so may itself grow the vector.
#define PUSH(arena, vec, ...)                                                                      \
    do {                                                                                           \
        typeof(*(vec).items) pushed_ = __VA_ARGS__;                                                \
        (vec).items = vec_ensure_capacity((arena), (vec).items, (vec).count, &(vec).capacity,      \
                                          sizeof(typeof(pushed_)));                                \
        (vec).items[(vec).count++] = pushed_;                                                      \
    } while (0)

#define LAST(vec) ((vec).items[(vec).count - 1])

// Loops over copies of the items, or pointers to them. The vector must not grow during the loop.
#define EACH(item, vec)                                                                            \
    for (typeof(*(vec).items) *item##_at = (vec).items, item;                                      \
         item##_at && item##_at < (vec).items + (vec).count && (item = *item##_at, true);          \
         item##_at++)
#define EACH_REF(item, vec)                                                                        \
    for (typeof((vec).items + 0) item = (vec).items; item && item < (vec).items + (vec).count;     \
         item++)

// Removes each `item` for which `condition` is false, and keeps the order of the others.
#define RETAIN(item, vec, condition)                                                               \
    do {                                                                                           \
        size_t retained_ = 0;                                                                      \
        EACH (item, vec)                                                                           \
            if (condition) (vec).items[retained_++] = item;                                        \
        (vec).count = retained_;                                                                   \
    } while (0)

#define SORT(vec, compare)                                                                         \
    ((vec).count ? qsort((vec).items, (vec).count, sizeof(typeof(*(vec).items)), compare) : (void)0)
