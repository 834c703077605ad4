// Files that last only as long as a run, and positioned I/O on their descriptors. None of these
// functions uses an arena, so any thread may call them.
#pragma once

#include <sys/types.h>

// Returns TMPDIR, or the system's default.
const char *get_temporary_directory();

// Creates a file without a name in the temporary directory. Returns its descriptor, or -1 with
// errno set.
int file_open_unlinked();

// Transfer exactly `size` bytes. Return 0, or an errno.
int file_write_at(int descriptor, const void *bytes, size_t size, off_t offset);
int file_read_at(int descriptor, void *bytes, size_t size, off_t offset);
