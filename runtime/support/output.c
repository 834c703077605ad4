#include "runtime/support/output.h"

#include "runtime/support/destination.h"
#include "runtime/support/file.h"
#include "runtime/support/file_hash.h"
#include "runtime/support/temporary_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum OutputKind {
    OUTPUT_WRITTEN,
    OUTPUT_COPIED, // is written during the commit, and so holds no descriptor until then
    OUTPUT_REMOVED,
    OUTPUT_NEW_DIRECTORY, // is filled at its `temp_path` during the commit
} OutputKind;

struct Output {
    struct Outputs *outputs;
    OutputKind kind;
    const char *path;   // as the user gave it
    const char *source; // of OUTPUT_COPIED
    OutputDestination destination;
    Output *new_directory;   // the outermost directory of `path` that does not exist, or nullptr
    const char *directory;   // directory of the destination, or of `new_directory`
    const char *temp_path;   // the new file's name until it is committed
    const char *backup_path; // the old file's name during the commit
    int descriptor;
    bool temp_path_exists, has_companion, is_finished;
    atomic_int error; // the errno of a failed write
};

typedef struct Outputs {
    Context *context;
    Arena *arena;
    Vec(Output *) all;
    const char *directory; // see set_output_directory; may be nullptr
    Map new_directories;   // by path
    Map finished_files;    // by path
} Outputs;

static bool fail_output(const Output *output, int error) {
    return file_fail(output->outputs->context, "write", output->path, strerror(error));
}

static bool is_interrupted(const Context *context) {
    return context->interrupts && context->interrupts->is_pending();
}

static void close_descriptor(void *descriptor) {
    if (*(int *)descriptor >= 0) close(*(int *)descriptor);
}

// Returns a descriptor that is open until `arena` is freed; or -1, with errno set.
static int open_in_arena(Arena *arena, const char *path, int flags) {
    int *descriptor = BOX(arena, int, -1);
    arena_defer(arena, close_descriptor, descriptor);
    return *descriptor = open(path, flags | O_CLOEXEC);
}

// Path reservation --------------------------------------------------------------------------------

static bool is_file(const Output *output) {
    return output->destination.kind == DESTINATION_FILE;
}

static Outputs *get_outputs(Context *context) {
    if (!context->outputs)
        context->outputs =
            BOX(context->arena, Outputs, .context = context, .arena = arena_new(context->arena));
    return context->outputs;
}

static Output *allocate_output(Outputs *outputs, OutputKind kind, const char *path) {
    Arena *arena = outputs->arena;
    OutputDestination destination = resolve_destination(arena, path);
    return BOX(arena, Output, .outputs = outputs, .kind = kind, .path = format(arena, "%s", path),
               .destination = destination, .directory = path_get_directory(arena, destination.path),
               .descriptor = -1);
}

static void choose_temp_paths(Output *output) {
    Arena *arena = output->outputs->arena;
    unsigned long long random_id = 0;
    if (getrandom(&random_id, sizeof random_id, 0) < 0) output->destination.error = strerror(errno);
    output->temp_path = format(arena, "%s/.qcc-%016llx.new", output->directory, random_id);
    output->backup_path = format(arena, "%s/.qcc-%016llx.old", output->directory, random_id);
}

static Output *get_new_directory(Outputs *outputs, const char *path) {
    Output *directory = map_get(&outputs->new_directories, path);
    if (directory) return directory;
    directory = allocate_output(outputs, OUTPUT_NEW_DIRECTORY, path);
    choose_temp_paths(directory);
    map_put(outputs->arena, &outputs->new_directories, path, directory);
    PUSH(outputs->arena, outputs->all, directory);
    return directory;
}

// Returns nullptr if `path` is outside the output directory, or if its own directory exists.
static Output *find_new_directory(Outputs *outputs, const char *path) {
    size_t length = outputs->directory ? strlen(outputs->directory) : 0;
    if (!length || strncmp(path, outputs->directory, length) != 0 || path[length] != '/')
        return nullptr;
    for (const char *slash = path + length; slash; slash = strchr(slash + 1, '/')) {
        const char *prefix = string_copy(outputs->arena, path, (size_t)(slash - path));
        if (access(prefix, F_OK) != 0 && errno == ENOENT) return get_new_directory(outputs, prefix);
    }
    return nullptr;
}

static Output *create_output(Context *context, OutputKind kind, const char *path) {
    Outputs *outputs = get_outputs(context);
    Output *output = allocate_output(outputs, kind, path);
    Output *directory = output->new_directory = find_new_directory(outputs, path);
    if (directory) {
        output->directory = directory->directory;
        output->destination.path =
            format(outputs->arena, "%s%s", directory->temp_path, path + strlen(directory->path));
    }
    choose_temp_paths(output);
    return output;
}

static bool has_same_destination(const Output *a, const Output *b) {
    if (a->destination.kind != b->destination.kind) return false;
    if (a->new_directory || b->new_directory)
        return string_equal(a->destination.path, b->destination.path);
    switch (a->destination.kind) {
    case DESTINATION_FILE:
        return string_equal(path_get_basename(a->destination.path),
                            path_get_basename(b->destination.path)) &&
               path_is_same_file(a->directory, b->directory);
    case DESTINATION_STREAM: return path_is_same_file(a->path, b->path);
    default: return a->destination.kind == DESTINATION_STANDARD_OUTPUT;
    }
}

static Output *find_reservation(const Output *output) {
    EACH (reservation, output->outputs->all)
        if (has_same_destination(reservation, output)) return reservation;
    return nullptr;
}

// Temporary files ---------------------------------------------------------------------------------

static void discard_temp_file(void *resource) {
    Output *output = resource;
    if (output->descriptor >= 0) close(output->descriptor);
    if (output->temp_path_exists) unlink(output->temp_path);
    output->descriptor = -1;
    output->temp_path_exists = false;
}

// An O_TMPFILE file is deleted even if the process is killed. Not every file system supports it,
// and linking it to a name later requires /proc.
static bool create_temp_file(Output *output, Arena *arena) {
    if (access("/proc/self/fd", X_OK) == 0)
        output->descriptor = open(output->directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (output->descriptor < 0) {
        postpone_interrupts(output->outputs->context, arena);
        output->descriptor = open(output->temp_path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
        if (output->descriptor < 0) return false;
        output->temp_path_exists = true;
    }
    arena_defer(arena, discard_temp_file, output);
    return true;
}

// Preallocation detects a full disk early. It also avoids the flush that ext4 starts when a file
// with unallocated blocks is renamed over another.
static bool preallocate_file(const Output *output, uint64_t size) {
    if (size == 0 || fallocate(output->descriptor, 0, 0, (off_t)size) == 0) return true;
    return (errno == EOPNOTSUPP || errno == EINTR) &&
           ftruncate(output->descriptor, (off_t)size) == 0;
}

// Tensors are written out of order, and a failed run must write nothing, so the data for a stream
// is kept in an unlinked temporary file until the commit.
static bool open_spool_file(Output *output, Arena *arena, uint64_t size) {
    if (output->destination.kind == DESTINATION_NULL_DEVICE) return true;
    arena_defer(arena, discard_temp_file, output);
    output->descriptor = file_open_unlinked();
    if (output->descriptor >= 0 && preallocate_file(output, size)) return true;
    const char *cause = strerror(errno);
    return file_fail(output->outputs->context, "write", output->path,
                     format(arena, "its temporary file in %s (set TMPDIR) failed: %s",
                            string_escape(arena, get_temporary_directory()), cause));
}

// The temporary file exists until `arena` is freed.
static bool open_temp_file(Output *output, Arena *arena, uint64_t size) {
    const char *path = output->destination.path;
    if (output->destination.error)
        return file_fail(output->outputs->context, "write", output->path,
                         output->destination.error);
    if (!is_file(output)) return open_spool_file(output, arena, size);

    struct stat old;
    bool file_exists = stat(path, &old) == 0;
    if (file_exists && get_file_type_error(old.st_mode))
        return file_fail(output->outputs->context, "write", output->path,
                         get_file_type_error(old.st_mode));
    if ((access(path, W_OK) != 0 && (errno != ENOENT || !*path)) ||
        !create_temp_file(output, arena) || !preallocate_file(output, size))
        return fail_output(output, errno);
    // Failure is ignored: it means that the file system has no permissions to preserve.
    if (file_exists) (void)fchmod(output->descriptor, old.st_mode & ACCESSPERMS);
    return true;
}

bool reserve_output_path(Context *context, const char *path) {
    Output *output = create_output(context, OUTPUT_WRITTEN, path);
    if (file_is_input(context, string_equal(path, "-") ? "/proc/self/fd/1" : path))
        return file_fail(context, "write", path, "it is an input of this run");
    if (find_reservation(output))
        return fail_usage(context, "two outputs cannot both be written to %s",
                          string_escape(context->arena, path));
    PUSH(context->outputs->arena, context->outputs->all, output);
    Arena *scratch = arena_new(context->outputs->arena);
    bool is_writable = open_temp_file(output, scratch, 0);
    arena_free(scratch);
    return is_writable;
}

Output *output_open(Context *context, const char *path, uint64_t size) {
    Output *output = create_output(context, OUTPUT_WRITTEN, path),
           *reservation = find_reservation(output);
    if (reservation)
        output = reservation;
    else
        PUSH(context->outputs->arena, context->outputs->all, output);
    return open_temp_file(output, context->outputs->arena, size) ? output : nullptr;
}

// If the path of `owner` is a symbolic link, the companion is written beside the link, where a
// reader of that path looks for it. Fails if the directory of the link's target has an older file
// of the same name, which a reader of the target would load.
static bool check_companion(const Output *owner, const char *path) {
    Context *context = owner->outputs->context;
    if (!is_file(owner))
        return file_fail(context, "write", owner->path,
                         "a model with external data needs a regular file, not a stream");
    const char *sibling =
        format(context->arena, "%s/%s", path_get_directory(context->arena, owner->destination.path),
               path_get_basename(path));
    return access(sibling, F_OK) != 0 || path_is_same_file(sibling, path) ||
           fail(context,
                "cannot write %s: the link's target would read the older data in %s; pass the "
                "target as -o, or make %s a link to that data",
                owner->path, sibling, path);
}

Output *output_open_companion(Output *owner, const char *path, uint64_t size) {
    if (owner->destination.kind == DESTINATION_NULL_DEVICE) return owner;
    owner->has_companion = true;
    return check_companion(owner, path) && reserve_output_path(owner->outputs->context, path)
               ? output_open(owner->outputs->context, path, size)
               : nullptr;
}

bool output_write(Output *output, uint64_t offset, const void *bytes, size_t size) {
    if (output->destination.kind == DESTINATION_NULL_DEVICE) return true;
    if (output->error) return false;
    // Threads write concurrently, so a success must not clear the error of another.
    int error = file_write_at(output->descriptor, bytes, size, (off_t)offset);
    if (is_interrupted(output->outputs->context)) error = EINTR;
    if (error) output->error = error;
    return !output->error;
}

static void mark_finished(Output *output) {
    output->is_finished = true;
    map_put(output->outputs->arena, &output->outputs->finished_files, output->path, output);
    if (output->new_directory) output->new_directory->is_finished = true;
}

bool output_finish(Output *output) {
    if (output->error) return fail_output(output, output->error);
    mark_finished(output);
    return true;
}

bool output_write_file(Context *context, const char *path, const void *bytes, size_t size) {
    Output *output = output_open(context, path, size);
    if (output) output_write(output, 0, bytes, size);
    return output && output_finish(output);
}

// The output directory ----------------------------------------------------------------------------

void set_output_directory(Context *context, const char *path) {
    get_outputs(context)->directory = path;
}

static Output *add_finished_output(Context *context, OutputKind kind, const char *path) {
    Output *output = create_output(context, kind, path);
    PUSH(context->outputs->arena, context->outputs->all, output);
    mark_finished(output);
    return output;
}

void output_copy_file(Context *context, const char *path, const char *source) {
    add_finished_output(context, OUTPUT_COPIED, path)->source = source;
}

void output_remove_file(Context *context, const char *path) {
    add_finished_output(context, OUTPUT_REMOVED, path);
}

bool output_compute_hash(Context *context, const char *path, uint64_t *hash) {
    const Output *output = map_get(&context->outputs->finished_files, path);
    int error = output->source ? hash_file(output->source, hash)
                               : hash_descriptor(output->descriptor, hash);
    return !error ||
           file_fail(context, "read", output->source ? output->source : path, strerror(error));
}

void outputs_transfer(Context *source, Context *target) {
    target->outputs = get_outputs(source);
    target->outputs->context = target;
    source->outputs = nullptr;
}

static bool write_copy(Output *output) {
    Context *context = output->outputs->context;
    Arena *scratch = arena_new(output->outputs->arena);
    int source = open_in_arena(scratch, output->source, O_RDONLY | O_NONBLOCK);
    bool is_open = source >= 0 && open_temp_file(output, output->outputs->arena, 0);
    char buffer[64 * 1024];
    ssize_t size = -1;
    uint64_t offset = 0;
    while (is_open && (size = read(source, buffer, sizeof buffer)) > 0 &&
           output_write(output, offset, buffer, (size_t)size))
        offset += (uint64_t)size;
    bool is_copied = size >= 0 ? output_finish(output)
                               : file_fail(context, "read", output->source, strerror(errno));
    arena_free(scratch);
    return is_copied;
}

static void remove_empty_directory(void *path) {
    rmdir(path);
}

// Creates the directories of the destination, from the `temp_path` of its new directory on. They
// are removed again unless the commit renames them.
static bool create_temp_directories(const Output *output) {
    Arena *arena = output->outputs->arena;
    const char *path = output->destination.path;
    for (const char *slash = path + strlen(output->new_directory->temp_path); slash;
         slash = strchr(slash + 1, '/')) {
        char *prefix = string_copy(arena, path, (size_t)(slash - path));
        if (mkdir(prefix, ACCESSPERMS) == 0)
            arena_defer(arena, remove_empty_directory, prefix);
        else if (errno != EEXIST)
            return fail_output(output, errno);
    }
    return true;
}

// Committing --------------------------------------------------------------------------------------

typedef struct FileRename {
    const Output *output;
    const char *from, *to;
    bool is_done;
} FileRename;
typedef Vec(FileRename) FileRenames;

static bool needs_rename(const Output *output) {
    return output->is_finished && is_file(output);
}

// A new directory has no backup: its rename fails if another process has since filled that path.
static bool needs_backup(const Output *output) {
    if (!needs_rename(output) || output->kind == OUTPUT_NEW_DIRECTORY || output->new_directory)
        return false;
    return output != output->outputs->all.items[0] || output->has_companion ||
           output->kind == OUTPUT_REMOVED;
}

// The old version of a file is moved away before its companion's, and the new version is installed
// after its companion's. The main output is installed last, so that rename is never rolled back.
// Without a companion, it replaces the old file atomically. A new directory follows its files.
static FileRenames plan_renames(const Outputs *outputs) {
    FileRenames renames = {};
    EACH (output, outputs->all)
        if (needs_backup(output))
            PUSH(outputs->arena, renames,
                 (FileRename){.output = output,
                              .from = output->destination.path,
                              .to = output->backup_path});
    for (size_t i = outputs->all.count; i-- > 0;) {
        const Output *output = outputs->all.items[i];
        if (needs_rename(output) && output->kind != OUTPUT_REMOVED)
            PUSH(outputs->arena, renames,
                 (FileRename){
                     .output = output, .from = output->temp_path, .to = output->destination.path});
    }
    return renames;
}

static bool apply_renames(FileRenames renames) {
    EACH_REF (step, renames) {
        step->is_done = rename(step->from, step->to) == 0;
        if (step->is_done || (step->to == step->output->backup_path && errno == ENOENT)) continue;
        int error = errno;
        for (const FileRename *previous = step; previous-- != renames.items;)
            if (previous->is_done && rename(previous->to, previous->from) != 0) break;
        return fail_output(step->output, error);
    }
    EACH (step, renames)
        if (step.is_done && step.to == step.output->backup_path) unlink(step.to);
    return true;
}

// Closes the temporary file, which then exists at `temp_path`.
static bool close_temp_file(Output *output) {
    if (!output->temp_path_exists) {
        char descriptor_path[sizeof "/proc/self/fd/-2147483648"];
        snprintf(descriptor_path, sizeof descriptor_path, "/proc/self/fd/%d", output->descriptor);
        if (linkat(AT_FDCWD, descriptor_path, AT_FDCWD, output->temp_path, AT_SYMLINK_FOLLOW) != 0)
            return fail_output(output, errno);
        output->temp_path_exists = true;
    }
    int descriptor = output->descriptor;
    output->descriptor = -1;
    return close(descriptor) == 0 || fail_output(output, errno);
}

// Moves the contents of `output` to its `temp_path`.
static bool prepare_rename(Output *output) {
    if (output->kind == OUTPUT_REMOVED || output->kind == OUTPUT_NEW_DIRECTORY) return true;
    return (output->kind != OUTPUT_COPIED || write_copy(output)) && close_temp_file(output) &&
           (!output->new_directory || create_temp_directories(output));
}

// Excludes a concurrent run with the same output, if the file system supports locks.
static void lock_directory(Arena *arena, const char *directory) {
    int lock = open_in_arena(arena, directory, O_RDONLY | O_DIRECTORY);
    if (lock >= 0) flock(lock, LOCK_EX);
}

static bool commit_all_outputs(Context *context) {
    Outputs *outputs = context->outputs;
    // Streams come first: they can block or fail, and cannot be undone.
    EACH (output, outputs->all) {
        if (!output->is_finished || is_file(output)) continue;
        int error = copy_to_stream(output->descriptor, output->destination);
        if (error) return fail_output(output, error);
    }
    FileRenames renames = plan_renames(outputs);
    if (!renames.count) return true;
    lock_directory(outputs->arena, LAST(renames).output->directory);
    postpone_interrupts(context, outputs->arena);
    // Register the cleanup again, so that the temporary files are unlinked before a pending
    // interrupt ends the process.
    EACH (output, outputs->all) arena_defer(outputs->arena, discard_temp_file, output);
    EACH (output, outputs->all)
        if (needs_rename(output) && !prepare_rename(output)) return false;
    return is_interrupted(context) ? fail_output(renames.items[0].output, EINTR)
                                   : apply_renames(renames);
}

bool outputs_commit(Context *context) {
    bool committed = !context->outputs || commit_all_outputs(context);
    outputs_discard(context);
    return committed;
}

void outputs_discard(Context *context) {
    if (context->outputs) arena_free(context->outputs->arena);
    context->outputs = nullptr;
}
