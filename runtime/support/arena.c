#include "runtime/support/arena.h"

#include <sanitizer/asan_interface.h>
#include <stdckdint.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE // before glibc 2.35
#define MADV_POPULATE_WRITE 23
#endif

enum {
    BLOCK_SIZE = 64 * 1024,
    HUGE_PAGE = 2 << 20,
    LARGE_ARENA = 1 << 19, // an arena of at least this size grows by huge pages
    LARGE_BLOCK_SIZE = 4 * HUGE_PAGE,
    ALIGNMENT = alignof(max_align_t),
#ifdef __SANITIZE_ADDRESS__
    GUARD_SIZE = ALIGNMENT, // a poisoned gap lets the sanitizer see overruns inside a block
#else
    GUARD_SIZE = 0,
#endif
};

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    alignas(max_align_t) char bytes[];
} ArenaBlock;

typedef struct ArenaCleanup {
    struct ArenaCleanup *next;
    void (*release)(void *);
    void *resource;
} ArenaCleanup;

struct Arena {
    jmp_buf *out_of_memory;
    Arena *first_child, *next_sibling;
    Arena **link; // the pointer to this arena in its parent's list
    ArenaBlock *blocks;
    char *free_space;
    size_t free_size, reserved_size;
    ArenaCleanup *cleanups;
};

Arena *arena_new_root(jmp_buf *out_of_memory) {
    Arena *arena = calloc(1, sizeof *arena);
    if (arena) arena->out_of_memory = out_of_memory;
    return arena;
}

Arena *arena_new(Arena *parent) {
    Arena *arena = arena_new_root(parent->out_of_memory);
    if (!arena) arena_fail_out_of_memory(parent);
    arena->next_sibling = parent->first_child;
    if (arena->next_sibling) arena->next_sibling->link = &arena->next_sibling;
    arena->link = &parent->first_child;
    parent->first_child = arena;
    return arena;
}

void arena_free(Arena *arena) {
    if (!arena) return;
    for (Arena *child = arena->first_child, *next; child; child = next) {
        next = child->next_sibling;
        arena_free(child);
    }
    for (ArenaCleanup *cleanup = arena->cleanups, *next; cleanup; cleanup = next) {
        next = cleanup->next;
        cleanup->release(cleanup->resource);
        free(cleanup);
    }
    for (ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    if (arena->link) *arena->link = arena->next_sibling;
    if (arena->next_sibling) arena->next_sibling->link = arena->link;
    free(arena);
}

[[noreturn]] void arena_fail_out_of_memory(Arena *arena) {
    longjmp(*arena->out_of_memory, 1);
}

static char *add_block(Arena *arena, size_t size) {
    ArenaBlock *block = calloc(1, sizeof *block + size);
    if (!block) arena_fail_out_of_memory(arena);
    block->next = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

// MADV_HUGEPAGE and MADV_POPULATE_WRITE both avoid one fault per page. They are only hints, so
// failure is ignored. Returns `bytes`.
static char *advise_pages(char *bytes, size_t size, int advice) {
    enum { PAGE = 4096 };
    size_t padding = -(uintptr_t)bytes % PAGE;
    madvise(bytes + padding, (size - padding) / PAGE * PAGE, advice);
    return bytes;
}

static void refill_free_space(Arena *arena) {
    bool is_large = arena->reserved_size >= LARGE_ARENA;
    size_t size = arena->free_size = is_large ? LARGE_BLOCK_SIZE : BLOCK_SIZE;
    arena->free_space = add_block(arena, size);
    if (arena->reserved_size)
        advise_pages(arena->free_space, size, is_large ? MADV_HUGEPAGE : MADV_POPULATE_WRITE);
    arena->reserved_size += size;
    ASAN_POISON_MEMORY_REGION(arena->free_space, size);
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (ckd_mul(&bytes, count, size) || bytes > PTRDIFF_MAX / 2) arena_fail_out_of_memory(arena);
    if (bytes >= 2 * (size_t)HUGE_PAGE)
        return advise_pages(add_block(arena, bytes), bytes, MADV_HUGEPAGE);
    if (bytes > BLOCK_SIZE / 4) return add_block(arena, bytes);

    size_t padded = (bytes + GUARD_SIZE + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (padded >= arena->free_size) refill_free_space(arena);
    char *memory = arena->free_space;
    arena->free_space += padded;
    arena->free_size -= padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memory;
}

void *arena_copy(Arena *arena, const void *bytes, size_t size) {
    void *copy = arena_alloc(arena, 1, size);
    return size ? memcpy(copy, bytes, size) : copy;
}

void arena_defer(Arena *arena, void (*release)(void *), void *resource) {
    ArenaCleanup *cleanup = malloc(sizeof *cleanup);
    if (!cleanup) {
        release(resource);
        arena_fail_out_of_memory(arena);
    }
    *cleanup = (ArenaCleanup){.next = arena->cleanups, .release = release, .resource = resource};
    arena->cleanups = cleanup;
}
