// Paths, and the files that a run reads.
#pragma once

#include "runtime/support/context.h"

#include <sys/types.h>
#include <time.h>

typedef struct MappedFile {
    const char *path;
    const uint8_t *bytes; // read-only; not nullptr even if the file is empty
    size_t size;
    uint64_t device, inode;
    struct timespec modified;
} MappedFile;

// Rejects a Git LFS pointer file. Returns false after `fail`.
bool file_check_not_lfs_pointer(Context *context, const char *path);

// Maps a regular file for the lifetime of `arena`, and registers it as an input. Rejects a Git LFS
// pointer file. Returns false after `fail`.
bool file_map(Context *context, Arena *arena, const char *path, MappedFile *file);
// Checks that the file has not been modified since it was mapped: a mapping reflects later writes,
// which invalidate the data already read. Returns false after `fail`.
bool file_check_unchanged(Context *context, const MappedFile *file);
// Evicts the file's pages from resident memory. They are reloaded on the next access.
void file_drop_pages(const MappedFile *file);

// Registers an input that is read later, or without file_map. No output may replace an input.
void file_register_input(Context *context, const char *path);
// Compares device and inode, so it recognizes any path to an input.
bool file_is_input(const Context *context, const char *path);

// Fails with "cannot VERB PATH: CAUSE".
bool file_fail(Context *context, const char *verb, const char *path, const char *cause);
// Returns an error message if `mode` is not that of a regular file, otherwise nullptr.
const char *get_file_type_error(mode_t mode);

// Return the directory part of `path` ("." if it has none) and its last component, respectively.
const char *path_get_directory(Arena *arena, const char *path);
const char *path_get_basename(const char *path);
bool path_is_directory(const char *path);
bool path_is_same_file(const char *a, const char *b);
bool path_is_within(const char *path, const char *directory); // or is the directory itself
