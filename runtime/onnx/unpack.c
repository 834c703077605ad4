// Maps a model file and its external data files.
#include "runtime/onnx/source.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

static MappedFile *add_mapping(SourceFiles *files, const char *path) {
    Arena *arena = files->context->arena;
    MappedFile *file = NEW(arena, MappedFile);
    if (!file_map(files->context, arena, path, file)) return nullptr;
    PUSH(arena, files->mappings, file);
    return file;
}

// External data paths -----------------------------------------------------------------------------

static bool has_parent_reference(const char *location) {
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++)
        if ((dots == location || dots[-1] == '/') && (!dots[2] || dots[2] == '/')) return true;
    return false;
}

// `directory` and `path` must be canonical, as returned by realpath.
static bool is_in_directory(const char *directory, const char *path) {
    size_t length = strlen(directory);
    return strncmp(directory, path, length) == 0 && (path[length] == '/' || length == 1);
}

// A Hugging Face cache that shares files among repositories keeps each at CACHE/REPOSITORY/blobs/X
// or at CACHE/blobs/XX/X. Returns CACHE for such a file, otherwise nullptr.
static const char *find_shared_cache(Arena *arena, const char *resolved) {
    const char *directory = path_get_directory(arena, resolved),
               *parent = path_get_directory(arena, directory);
    const char *cache = path_get_directory(arena, parent);
    bool is_blob = string_equal(path_get_basename(directory), "blobs") ||
                   string_equal(path_get_basename(parent), "blobs");
    const char *marker = format(arena, "%s/blobs/.huggingface-shared-blobs", cache);
    return is_blob && access(marker, F_OK) == 0 ? cache : nullptr;
}

// Whether the canonical path `resolved` is in the model's directory. In the Hugging Face cache the
// model is itself a symlink, so the directory of its target and other blobs of the same cache are
// also allowed.
static bool is_allowed_data_path(Arena *arena, const char *model_path, const char *resolved) {
    char base_path[PATH_MAX];
    if (realpath(path_get_directory(arena, model_path), base_path) &&
        is_in_directory(base_path, resolved))
        return true;
    if (!realpath(model_path, base_path)) return false;
    if (is_in_directory(path_get_directory(arena, base_path), resolved)) return true;
    const char *model_cache = find_shared_cache(arena, base_path),
               *cache = find_shared_cache(arena, resolved);
    return model_cache && cache && string_equal(model_cache, cache);
}

// Writers on Windows separate directories with backslashes.
static const char *normalize_separators(Arena *arena, const char *location) {
    char *normalized = string_copy(arena, location, strlen(location));
    for (char *separator = normalized; (separator = strchr(separator, '\\'));) *separator = '/';
    return normalized;
}

static bool is_absolute(const char *location) {
    bool has_drive = isalpha((unsigned char)location[0]) && strncmp(location + 1, ":/", 2) == 0;
    return location[0] == '/' || has_drive;
}

static const MappedFile *map_data_file(SourceFiles *files, const char *tensor,
                                       const char *location) {
    MappedFile *file = map_get(&files->by_location, location);
    if (file) return file;

    Arena *arena = files->context->arena;
    const char *model_path = files->mappings.items[0]->path;
    const char *directory = path_get_directory(arena, model_path);
    const char *normalized = normalize_separators(arena, location);
    // A file name may also contain the backslash itself.
    const char *path = format(arena, "%s/%s", directory, location);
    if (access(path, F_OK) != 0) path = format(arena, "%s/%s", directory, normalized);
    char resolved[PATH_MAX];
    const char *error = nullptr;
    if (is_absolute(normalized) || has_parent_reference(normalized))
        error = "must be a relative path without `..`";
    else if (!realpath(path, resolved))
        error = format(arena, "cannot be read: %s", strerror(errno));
    else if (!is_allowed_data_path(arena, model_path, resolved))
        error = "is a link to a file outside the model's directory";
    if (error) {
        files_fail(files, "the data file '%s' of tensor '%s' %s", location, tensor, error);
        return nullptr;
    }

    file = add_mapping(files, resolved);
    if (!file) return nullptr;
    file_drop_pages(file);
    map_put(arena, &files->by_location, location, file);
    return file;
}

// External data -----------------------------------------------------------------------------------

// "" if there is no such entry.
static const char *get_external_entry(const SourceFiles *files, const Onnx__Tensor *tensor,
                                      const char *key) {
    for (size_t i = tensor->n_external_data; i-- > 0;) {
        const Onnx__Entry *entry = tensor->external_data[i];
        if (string_equal(default_to_empty(entry->key), key))
            return bytes_to_string(files->context->arena, entry->value);
    }
    return "";
}

// Sets `number` to 0 if there is no entry `key`. A value that overflows 64 bits saturates, and so
// exceeds any file size.
static bool parse_external_number(const SourceFiles *files, const Onnx__Tensor *tensor,
                                  const char *key, uint64_t *number) {
    const char *digits = get_external_entry(files, tensor, key);
    *number = strtoull(digits, nullptr, 10);
    return !digits[strspn(digits, "0123456789")] ||
           files_fail(files,
                      "tensor '%s' has the invalid value '%s' as the %s of its external data",
                      default_to_empty(tensor->name), digits, key);
}

static bool resolve_external_data(void *user, Onnx__Tensor *tensor) {
    SourceFiles *files = user;
    if (tensor->data_location != DATA_IS_EXTERNAL) return true;

    const char *name = default_to_empty(tensor->name);
    const char *location = get_external_entry(files, tensor, "location");
    if (!*location)
        return files_fail(files, "tensor '%s' has no location for its external data", name);
    uint64_t offset, length, expected;
    if (!parse_external_number(files, tensor, "offset", &offset) ||
        !parse_external_number(files, tensor, "length", &length) ||
        !compute_raw_data_size(files, tensor, &expected))
        return false;
    const MappedFile *file = map_data_file(files, name, location);
    if (!file) return false;

    uint64_t available = offset <= file->size ? file->size - offset : 0;
    if (length == 0) length = dtype_get_bit_width((DType)tensor->data_type) ? expected : available;
    if (offset > file->size || length > available)
        return files_fail(files,
                          "the data file '%s' is too short: it has %zu bytes, and tensor '%s' "
                          "needs %" PRIu64 " from byte %" PRIu64,
                          location, file->size, name, length, offset);

    tensor->has_raw_data = true;
    tensor->raw_data =
        (ProtobufCBinaryData){.len = length, .data = (uint8_t *)file->bytes + offset};
    tensor->has_data_location = false;
    tensor->data_location = 0;
    tensor->n_external_data = 0;
    return true;
}

void *files_unpack(SourceFiles *files, const char *path, const ProtobufCMessageDescriptor *type,
                   const char *type_name) {
    files->path = string_escape(files->context->arena, path);
    const MappedFile *file = add_mapping(files, path);
    ProtobufCMessage *message = file ? wire_unpack(files->context, file, type, type_name) : nullptr;
    return message && wire_visit_tensors(message, resolve_external_data, files) ? message : nullptr;
}
