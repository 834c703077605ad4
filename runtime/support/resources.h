// Checks of the process's limits, for libraries that hang when they cannot get memory or a thread.
#pragma once

#include "runtime/support/arena.h"

// Whether `ulimit -v` or `ulimit -d` is set.
bool has_memory_limit();
bool can_map_memory(size_t mebibytes);
// Whether `count` more threads can run concurrently and still allocate some memory.
bool can_start_threads(Arena *arena, int count);

// Returns the resident memory of the process in bytes, or 0 if it cannot be read.
size_t get_resident_size();
