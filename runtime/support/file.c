#include "runtime/support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_fail(Context *context, const char *verb, const char *path, const char *cause) {
    return fail(context, "cannot %s %s: %s", verb, string_escape(context->arena, path), cause);
}

const char *get_file_type_error(mode_t mode) {
    if (S_ISDIR(mode)) return "it is a directory, not a file";
    return S_ISREG(mode) ? nullptr : "it is not a regular file";
}

const char *path_get_basename(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_get_directory(Arena *arena, const char *path) {
    size_t length = (size_t)(path_get_basename(path) - path);
    return length ? string_copy(arena, path, length > 1 ? length - 1 : 1) : ".";
}

bool path_is_directory(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

// Mapping -----------------------------------------------------------------------------------------

// The rest of the last page reads as zeros, which would hide an overrun from the sanitizer.
#define PAGE_PADDING(file) (-(file)->size % 4096)

static void unmap_file(void *resource) {
    const MappedFile *file = resource;
    ASAN_UNPOISON_MEMORY_REGION(file->bytes + file->size, PAGE_PADDING(file));
    if (file->size) munmap((void *)file->bytes, file->size);
}

// Returns an error message, or nullptr on success.
static const char *map_descriptor(int descriptor, MappedFile *file) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return strerror(errno);
    if (get_file_type_error(status.st_mode)) return get_file_type_error(status.st_mode);
    if (status.st_size > 0) {
        void *bytes = mmap(nullptr, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (bytes == MAP_FAILED) return strerror(errno);
        file->bytes = bytes;
        file->size = (size_t)status.st_size;
        ASAN_POISON_MEMORY_REGION(file->bytes + file->size, PAGE_PADDING(file));
    }
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->modified = status.st_mtim;
    return nullptr;
}

bool file_check_not_lfs_pointer(Context *context, const char *path) {
    static const char signature[] = "version https://git-lfs.";
    char header[sizeof signature] = {};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return true;
    bool is_pointer =
        pread(descriptor, header, sizeof header - 1, 0) > 0 && string_equal(header, signature);
    close(descriptor);
    return !is_pointer ||
           fail(context, "%s is a Git LFS pointer; `git lfs pull` fetches the real file",
                string_escape(context->arena, path));
}

bool file_map(Context *context, Arena *arena, const char *path, MappedFile *file) {
    MappedFile *owned = BOX(arena, MappedFile, .path = string_copy(arena, path, strlen(path)),
                            .bytes = (const uint8_t *)"");
    arena_defer(arena, unmap_file, owned);

    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return file_fail(context, "read", path, strerror(errno));
    const char *error = map_descriptor(descriptor, owned);
    close(descriptor);
    if (error) return file_fail(context, "read", path, error);
    file_register_input(context, path);
    *file = *owned;
    return file_check_not_lfs_pointer(context, path);
}

bool file_check_unchanged(Context *context, const MappedFile *file) {
    // The mapping of a file that was replaced or removed stays valid.
    struct stat current;
    if (stat(file->path, &current) != 0 || current.st_dev != file->device ||
        current.st_ino != file->inode)
        return true;
    return ((size_t)current.st_size == file->size &&
            current.st_mtim.tv_sec == file->modified.tv_sec &&
            current.st_mtim.tv_nsec == file->modified.tv_nsec) ||
           fail(context, "%s was %s while qcc was reading it",
                string_escape(context->arena, file->path),
                (size_t)current.st_size < file->size ? "truncated" : "changed");
}

void file_drop_pages(const MappedFile *file) {
    if (file->size) madvise((void *)file->bytes, file->size, MADV_DONTNEED);
}

// Inputs ------------------------------------------------------------------------------------------

typedef struct FileIdentity {
    uint64_t device, inode;
} FileIdentity;

static bool get_file_identity(const char *path, FileIdentity *identity) {
    struct stat status;
    if (stat(path, &status) != 0) return false;
    *identity = (FileIdentity){.device = status.st_dev, .inode = status.st_ino};
    return true;
}

bool path_is_same_file(const char *a, const char *b) {
    FileIdentity first, second;
    return get_file_identity(a, &first) && get_file_identity(b, &second) &&
           first.device == second.device && first.inode == second.inode;
}

void file_register_input(Context *context, const char *path) {
    FileIdentity identity;
    if (get_file_identity(path, &identity))
        *map_find_or_insert(context->arena, &context->inputs, &identity, sizeof identity) = context;
}

bool file_is_input(const Context *context, const char *path) {
    FileIdentity identity;
    return get_file_identity(path, &identity) &&
           map_find(&context->inputs, &identity, sizeof identity);
}

bool path_is_within(const char *path, const char *directory) {
    char resolved_path[PATH_MAX], resolved_directory[PATH_MAX];
    if (!realpath(path, resolved_path) || !realpath(directory, resolved_directory)) return false;
    size_t length = strlen(resolved_directory);
    return strncmp(resolved_path, resolved_directory, length) == 0 &&
           (!resolved_path[length] || resolved_path[length] == '/');
}
