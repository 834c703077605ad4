// Fills the output directory. Its manifest has the hash of each file that qcc wrote there, and qcc
// replaces or removes a file only if it still has that hash.
#include "compiler/driver/directory/directory.h"
#include "runtime/support/file.h"
#include "runtime/support/file_hash.h"
#include "runtime/support/output.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

static const char *format_hash(Arena *arena, uint64_t hash) {
    return format(arena, "%016" PRIx64, hash);
}

// The earlier run ---------------------------------------------------------------------------------

static bool has_directory_entry(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

static bool read_manifest(ModelDirectory *directory, const char *path) {
    Arena *arena = directory->context->arena;
    const cJSON *manifest = json_read_file(directory->context, path, nullptr);
    for (cJSON *entry = manifest ? manifest->child : nullptr; entry; entry = entry->next) {
        if (!cJSON_IsString(entry)) continue;
        map_put(arena, &directory->earlier_hashes, entry->string, entry->valuestring);
        PUSH(arena, directory->earlier_files, entry->string);
    }
    return manifest;
}

static bool is_unchanged_output(const ModelDirectory *directory, const char *path) {
    const char *expected = map_get(&directory->earlier_hashes, path);
    const char *file = get_output_file(directory, path);
    struct stat status;
    uint64_t hash;
    return expected && lstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
           !file_is_input(directory->context, file) && hash_file(file, &hash) == 0 &&
           string_equal(format_hash(directory->context->arena, hash), expected);
}

static bool check_replaceable(const ModelDirectory *directory, const char *path) {
    Context *context = directory->context;
    const char *file = get_output_file(directory, path);
    if (!has_directory_entry(file) || is_unchanged_output(directory, path)) return true;
    const char *cause = file_is_input(context, file) ? "it is an input of this run"
                        : map_get(&directory->earlier_hashes, path)
                            ? "it has changed since qcc wrote it"
                            : "it exists, and qcc did not write it";
    return file_fail(context, "write", file,
                     format(context->arena, "%s; move it, or pass another directory as -o", cause));
}

static Strings list_output_files(const ModelDirectory *directory) {
    Arena *arena = directory->context->arena;
    Strings paths = {};
    EACH_REF (graph, directory->graphs) {
        PUSH(arena, paths, graph->output_path);
        if (graph->data_path) PUSH(arena, paths, graph->data_path);
    }
    EACH (path, directory->copied_files) PUSH(arena, paths, path);
    return paths;
}

static bool check_all_replaceable(const ModelDirectory *directory) {
    Strings paths = list_output_files(directory);
    EACH (path, paths)
        if (!check_replaceable(directory, path)) return false;
    return true;
}

static bool is_edited_file(const ModelDirectory *directory, const char *path) {
    return directory->layout == LAYOUT_TRANSFORMERS_JS && string_equal(path, CONFIG_NAME);
}

// The copies are registered first, so that no other output can take their paths.
bool reserve_output_directory(ModelDirectory *directory) {
    Context *context = directory->context;
    const char *manifest = get_output_file(directory, MANIFEST_NAME);
    set_output_directory(context, directory->output);
    if (!reserve_output_path(context, manifest) ||
        (has_directory_entry(manifest) && !read_manifest(directory, manifest)) ||
        !check_all_replaceable(directory))
        return false;
    EACH (path, directory->copied_files) {
        const char *file = get_output_file(directory, path);
        if (!is_edited_file(directory, path))
            output_copy_file(context, file, get_input_file(directory, path));
        else if (!reserve_output_path(context, file))
            return false;
    }
    return true;
}

// This run ----------------------------------------------------------------------------------------

static bool write_text(const ModelDirectory *directory, const char *path, const char *text) {
    return output_write_file(directory->context, get_output_file(directory, path), text,
                             strlen(text));
}

static bool record_file(const ModelDirectory *directory, cJSON *manifest, const char *path) {
    Context *context = directory->context;
    uint64_t hash;
    if (!output_compute_hash(context, get_output_file(directory, path), &hash)) return false;
    cJSON_AddStringToObject(manifest, path, format_hash(context->arena, hash));
    return true;
}

static void remove_stale_files(const ModelDirectory *directory, const cJSON *manifest) {
    Context *context = directory->context;
    Map current_files = {};
    for (cJSON *entry = manifest->child; entry; entry = entry->next)
        map_put(context->arena, &current_files, entry->string, entry);
    EACH (path, directory->earlier_files) {
        const char *file = get_output_file(directory, path);
        if (!map_get(&current_files, path) && path_is_within(file, directory->output) &&
            is_unchanged_output(directory, path))
            output_remove_file(context, file);
    }
}

// The check is repeated because the run may have been long, and has added the data files.
bool complete_output_directory(const ModelDirectory *directory) {
    Arena *arena = directory->context->arena;
    if (!check_all_replaceable(directory) ||
        (directory->layout == LAYOUT_TRANSFORMERS_JS &&
         !write_text(directory, CONFIG_NAME, update_transformers_js_config(directory))))
        return false;
    cJSON *manifest = cJSON_CreateObject();
    arena_defer(arena, json_delete, manifest);
    Strings paths = list_output_files(directory);
    EACH (path, paths)
        if (!record_file(directory, manifest, path)) return false;
    remove_stale_files(directory, manifest);
    return write_text(directory, MANIFEST_NAME,
                      format(arena, "%s\n", json_serialize(arena, manifest, true)));
}
