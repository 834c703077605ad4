// Lists the files of a model directory, following symbolic links.
#include "compiler/driver/directory/directory.h"
#include "runtime/support/file.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

// The directories that are being listed, from the innermost.
typedef struct Ancestor {
    const char *path;
    const struct Ancestor *parent;
} Ancestor;

const char *get_input_file(const ModelDirectory *directory, const char *path) {
    return format(directory->context->arena, "%s/%s", directory->input, path);
}

const char *get_output_file(const ModelDirectory *directory, const char *path) {
    return format(directory->context->arena, "%s/%s", directory->output, path);
}

void skip_file(ModelDirectory *directory, const char *path, const char *reason) {
    PUSH(directory->context->arena, directory->skipped_files,
         (SkippedFile){.path = path, .reason = reason});
}

bool matches_any_pattern(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, 0) != 0) patterns++;
    return *patterns;
}

static bool has_entry(Arena *arena, const char *path, const char *name) {
    return access(format(arena, "%s/%s", path, name), F_OK) == 0;
}

static bool is_hub_repository(Arena *arena, const char *path) {
    return has_entry(arena, path, "snapshots") && has_entry(arena, path, "blobs");
}

static bool is_cache(Arena *arena, const char *path) {
    static const char *const names[] = {"__pycache__", "node_modules", nullptr};
    return matches_any_pattern(path_get_basename(path), names) || is_hub_repository(arena, path) ||
           has_entry(arena, path, "CACHEDIR.TAG") || has_entry(arena, path, "pyvenv.cfg");
}

static bool is_same_optional_file(const char *path, const char *optional_path) {
    return optional_path && path_is_same_file(path, optional_path);
}

// Returns nullptr for an entry that may belong to the model.
static const char *find_skip_reason(const ModelDirectory *directory, const char *path,
                                    const Ancestor *parent) {
    Arena *arena = directory->context->arena;
    const CommandLine *command_line = &directory->driver->command_line;
    if (*path_get_basename(path) == '.') return "hidden";
    if (is_same_optional_file(path, command_line->calib) ||
        is_same_optional_file(path, command_line->eval) ||
        is_same_optional_file(path, command_line->metric.top1))
        return "samples";
    if (!path_is_directory(path)) return nullptr;
    if (is_same_optional_file(path, directory->output) || has_entry(arena, path, MANIFEST_NAME))
        return "an output directory of qcc";
    for (; parent; parent = parent->parent)
        if (path_is_within(parent->path, path)) return "a link to an enclosing directory";
    return is_cache(arena, path) ? "a cache or installed packages" : nullptr;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void close_listing(void *listing) {
    closedir(listing);
}

static bool read_entries(Context *context, const char *path, Strings *entries) {
    Arena *scratch = arena_new(context->arena);
    DIR *listing = opendir(path);
    if (!listing) return file_fail(context, "read", path, strerror(errno));
    arena_defer(scratch, close_listing, listing);
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));)
        if (!string_equal(entry->d_name, ".") && !string_equal(entry->d_name, ".."))
            PUSH(context->arena, *entries, format(context->arena, "%s/%s", path, entry->d_name));
    int error = errno;
    arena_free(scratch);
    SORT(*entries, compare_paths);
    return !error || file_fail(context, "read", path, strerror(error));
}

static bool list_directory(ModelDirectory *directory, const Ancestor *current, Strings *paths) {
    Context *context = directory->context;
    Strings entries = {};
    if (!read_entries(context, current->path, &entries)) return false;
    EACH (entry, entries) {
        const char *path = entry + strlen(directory->input) + 1;
        const char *reason = find_skip_reason(directory, entry, current);
        struct stat status;
        if (reason) {
            skip_file(directory, path, reason);
        } else if (stat(entry, &status) != 0) {
            return file_fail(context, "read", entry, strerror(errno));
        } else if (S_ISDIR(status.st_mode)) {
            if (!list_directory(directory, &(Ancestor){.path = entry, .parent = current}, paths))
                return false;
        } else if (S_ISREG(status.st_mode)) {
            file_register_input(context, entry);
            PUSH(context->arena, *paths, path);
        } else {
            skip_file(directory, path, "not a regular file");
        }
    }
    return true;
}

bool list_input_files(ModelDirectory *directory, Strings *paths) {
    Context *context = directory->context;
    if (is_hub_repository(context->arena, directory->input))
        return fail(context, "%s is a Hugging Face cache; pass one of the directories in %s",
                    directory->input, get_input_file(directory, "snapshots"));
    return list_directory(directory, &(Ancestor){.path = directory->input}, paths);
}
