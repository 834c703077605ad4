#include "runtime/support/temporary_directory.h"

#include "runtime/support/shell_command.h"
#include "runtime/support/temporary_file.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Returns the name of the next file in `stream` that is not hidden, or nullptr.
static const char *read_file_name(DIR *stream) {
    const struct dirent *entry = readdir(stream);
    while (entry && entry->d_name[0] == '.') entry = readdir(stream);
    return entry ? entry->d_name : nullptr;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    remove(path);
    return 0;
}

static void remove_directory(void *path) {
    enum { MAX_OPEN_DIRECTORIES = 8 };
    if (rmdir(path) != 0)
        nftw(path, remove_entry, MAX_OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static const char *create_directory(Arena *arena) {
    char *directory = (char *)format(arena, "%s/qcc-XXXXXX", get_temporary_directory());
    if (!mkdtemp(directory)) return nullptr;
    arena_defer(arena, remove_directory, directory);
    return directory;
}

const char *create_temporary_directory(const Context *context, Arena *arena) {
    postpone_interrupts(context, arena);
    return create_directory(arena);
}

const char *create_watched_directory(Arena *arena) {
    const char *directory = create_directory(arena);
    pid_t group;
    return directory && (errno = start_watchdog(arena, directory, &group)) == 0 ? directory
                                                                                : nullptr;
}

static void close_directory(void *stream) {
    closedir(stream);
}

const char *find_file_in_directory(Arena *arena, const char *directory) {
    DIR *stream = opendir(directory);
    if (!stream) return nullptr;
    arena_defer(arena, close_directory, stream);
    const char *name = read_file_name(stream);
    return name ? format(arena, "%s/%s", directory, name) : nullptr;
}
