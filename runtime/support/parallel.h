// Running independent tasks on several threads.
#pragma once

#include "runtime/support/arena.h"

typedef struct Pool Pool;

// `thread` is less than the pool's size, and no two tasks with the same `thread` run concurrently.
// A task must not use an arena or the pool.
typedef void Task(void *job, size_t index, int thread);

// The caller is thread 0. The other threads start on demand, and are joined when `arena` is freed.
// If a thread cannot be created, the remaining threads run its tasks.
Pool *pool_new(Arena *arena, int threads);

// Starts tasks 0 to `count` - 1 in order, and returns when all have finished.
void pool_run(Pool *pool, size_t count, Task *task, void *job);

// Threads that belong to other code, such as a runtime, and are lent for the duration of a
// callback.
typedef struct Workers Workers;
struct Workers {
    int count;
    // Calls `work(user, i)` for each i below `count`, on several threads, and waits.
    void (*run)(const Workers *workers, void (*work)(void *user, size_t index), size_t count,
                void *user);
};
