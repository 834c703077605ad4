// Directories for the files that the inference runtime or a metric command reads or writes.
#pragma once

#include "runtime/support/context.h"

// Creates an empty directory in TMPDIR, which is removed with its contents when `arena` is freed.
// Returns its path; or nullptr, with errno set.
const char *create_temporary_directory(const Context *context, Arena *arena);
// The same for a long computation. Interrupts are not postponed, and a watchdog process removes the
// directory after one.
const char *create_watched_directory(Arena *arena);

// Returns the path of any one file in `directory`, or nullptr if there is none.
const char *find_file_in_directory(Arena *arena, const char *directory);
