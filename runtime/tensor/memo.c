#include "runtime/tensor/memo.h"

#include <stdatomic.h>

// 64 MiB. Elements at higher indices are recomputed on every read.
enum { MAX_MEMOIZED_ELEMENTS = 8 << 20 };

// Concurrent writers of an element store the same value, so no lock is needed.
struct Memo {
    Arena *arena;
    int64_t count, capacity;
    _Atomic uint64_t *elements; // 0 if not memoized; an actual 0 is recomputed
};

void memo_select_tensor(Context *context, const Tensor *tensor) {
    TensorStore *store = get_tensor_store(context);
    if (store->memoized == tensor) return;
    Memo *memo = store->memoized ? store->memoized->expression->memo : NEW(context->arena, Memo);
    if (store->memoized) store->memoized->expression->memo = nullptr;
    store->memoized = tensor;
    tensor->expression->memo = memo;

    memo->count = min_int64(tensor->count, MAX_MEMOIZED_ELEMENTS);
    if (memo->count > memo->capacity) {
        arena_free(memo->arena);
        memo->arena = arena_new(context->arena);
        memo->elements = arena_alloc(memo->arena, memo->count, sizeof *memo->elements);
        memo->capacity = memo->count;
    } else if (memo->count) {
        memset((void *)memo->elements, 0, memo->count * sizeof *memo->elements);
    }
}

bool memo_covers_tensor(const Tensor *tensor) {
    const Tensor *target = tensor->expression->memo_target;
    return target && target->count <= MAX_MEMOIZED_ELEMENTS;
}

static bool contains_window(const Memo *memo, Window window) {
    int64_t last_row = window.first + (window.rows - 1) * window.pitch;
    return max_int64(window.first, last_row) + window.columns <= memo->count;
}

// Windows are usually read from left to right, and span too many rows for the hardware prefetcher.
static void prefetch_next_window(const Memo *memo, Window window) {
    window.first += window.columns;
    if (!contains_window(memo, window)) return;
    for (int64_t row = 0; row < window.rows; row++)
        for (int64_t i = 0; i < window.columns; i += CACHE_LINE / sizeof *memo->elements)
            __builtin_prefetch(
                (const void *)(memo->elements + window.first + row * window.pitch + i), 0, 2);
}

bool memo_load_window(const Memo *memo, Window window, void *out) {
    if (!contains_window(memo, window)) return false;
    prefetch_next_window(memo, window);
    uint64_t *next = out;
    for (int64_t row = 0; row < window.rows; row++) {
        _Atomic uint64_t *cached = memo->elements + window.first + row * window.pitch;
#pragma GCC unroll 4
        for (int64_t i = 0; i < window.columns; i++)
            if (!(*next++ = atomic_load_explicit(&cached[i], memory_order_relaxed))) return false;
    }
    return true;
}

void memo_store_window(Memo *memo, Window window, const void *elements) {
    if (!contains_window(memo, window)) return;
    const uint64_t *next = elements;
    for (int64_t row = 0; row < window.rows; row++) {
        _Atomic uint64_t *cached = memo->elements + window.first + row * window.pitch;
        for (int64_t i = 0; i < window.columns; i++)
            atomic_store_explicit(&cached[i], *next++, memory_order_relaxed);
    }
}
