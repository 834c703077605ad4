// The files that a run writes. Nothing changes at their paths until all are committed together.
// That holds however the process ends, but not after a power loss, because there is no fsync. A
// symbolic link is followed. A device, a FIFO or "-" receives its data at the commit, and is never
// replaced. Each function returns false or nullptr after `fail`.
#pragma once

#include "runtime/support/context.h"

typedef struct Output Output;

// Checks that `path` is writable, so that the run fails before any long computation, and that it is
// neither an input nor another output. The first path reserved is the run's main output.
bool reserve_output_path(Context *context, const char *path);

// Creates a temporary file of `size` zero bytes, which the commit moves to `path`.
Output *output_open(Context *context, const char *path, uint64_t size);
// Like output_open, for a file in the same directory that `owner` refers to, such as external data.
// The path of `owner` never holds a file beside a companion from a different run.
Output *output_open_companion(Output *owner, const char *path, uint64_t size);
// Thread-safe. An error is recorded, and output_finish reports it.
bool output_write(Output *output, uint64_t offset, const void *bytes, size_t size);
bool output_finish(Output *output);
// Opens, writes and finishes.
bool output_write_file(Context *context, const char *path, const void *bytes, size_t size);

// Makes `path`, which has no trailing slash, the run's output directory. The commit creates it, and
// the subdirectories that outputs need, each with all of its files in one rename.
void set_output_directory(Context *context, const char *path);
// Makes the commit copy the file `source` to `path`, which must not be another output's path.
void output_copy_file(Context *context, const char *path, const char *source);
// Makes the commit remove the file at `path`.
void output_remove_file(Context *context, const char *path);
// Hashes the finished output for `path`; see file_hash.h.
bool output_compute_hash(Context *context, const char *path, uint64_t *hash);

// Moves the uncommitted outputs of `source` to `target`, which has none. They stay in the arena of
// the context that created the first of them.
void outputs_transfer(Context *source, Context *target);

// outputs_commit moves every finished output to its destination, or none. Both functions release
// all temporary files and reserved paths.
bool outputs_commit(Context *context);
void outputs_discard(Context *context);
