// Preloaded into qcc, this injects a fault into one call. Environment variables configure it:
//
//   FAULT_CALLS  "memory" or "files": the calls to count, from 1
//   FAULT_LOG    a file that gets a line for each counted call: its function and its caller
//   FAULT_AT     the number of the call that gets the fault
//   FAULT        what happens there: "fail", "fail-from" (all later calls too), "signal N" or
//                "truncate SIZE PATH"
//   FAULT_NAMED  if set, the file system does not support O_TMPFILE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the C library's names for its own allocator
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

enum { MAX_DESCRIPTORS = 1024 };

static const char *counted = "", *fault = "";
static long fault_at;
static int log_file = -1;
static atomic_long calls;
static bool is_draft[MAX_DESCRIPTORS];

static const char *get_setting(const char *name) {
    return getenv(name) ? getenv(name) : "";
}

[[gnu::constructor]] static void start() {
    if (*get_setting("FAULT_LOG"))
        log_file = open(get_setting("FAULT_LOG"), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0666);
    fault_at = strtol(get_setting("FAULT_AT"), nullptr, 10);
    fault = get_setting("FAULT");
    counted = get_setting("FAULT_CALLS");
}

// ONNX Runtime, OpenBLAS and the loader are excluded: qcc cannot handle their allocation failures.
static bool is_instrumented(const char *library) {
    static const char *const watched[] = {"liblua", "libcjson", "libzip",
                                          "libz.",  "libstb",   "libprotobuf-c"};
    const char *name = strrchr(library, '/') ? strrchr(library, '/') + 1 : library;
    for (size_t i = 0; i < sizeof watched / sizeof *watched; i++)
        if (strncmp(name, watched[i], strlen(watched[i])) == 0) return true;
    return false;
}

static bool should_fail(const char *kind, const char *function, const void *caller) {
    struct dl_find_object object;
    if (strcmp(kind, counted) != 0 || _dl_find_object((void *)caller, &object) != 0) return false;
    const char *library = object.dlfo_link_map->l_name;
    if (*library && !is_instrumented(library)) return false;

    long number = ++calls;
    char line[1024];
    if (log_file >= 0) {
        int length = snprintf(line, sizeof line, "%s %s+%tx\n", function, library,
                              (const char *)caller - (const char *)object.dlfo_map_start);
        if (write(log_file, line, (size_t)length) != length) abort();
    }
    if (strcmp(fault, "fail-from") == 0 ? number >= fault_at
                                        : number == fault_at && strcmp(fault, "fail") == 0) {
        errno = strcmp(kind, "memory") == 0 ? ENOMEM : ENOSPC;
        return true;
    }
    if (number != fault_at) return false;

    char *rest;
    long argument = strtol(strchr(fault, ' '), &rest, 10);
    if (*rest && truncate(rest + 1, argument) != 0) abort();
    if (!*rest) {
        kill(getpid(), (int)argument);
        usleep(2000); // in case another thread takes the signal
    }
    return false;
}
#define MEMORY_FAILS should_fail("memory", __func__, __builtin_return_address(0))
#define FILES_FAIL should_fail("files", __func__, __builtin_return_address(0))

// Memory ------------------------------------------------------------------------------------------

#ifndef SANITIZED // sanitizers replace the allocator
void *malloc(size_t size) {
    return MEMORY_FAILS ? nullptr : __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return MEMORY_FAILS ? nullptr : __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
    return MEMORY_FAILS ? nullptr : __libc_realloc(block, size);
}

// For the functions that allocate inside the C library.
#define WRAP(Result, name, failure, parameters, ...)                                               \
    Result name parameters {                                                                       \
        typeof(name) *real;                                                                        \
        *(void **)&real = dlsym(RTLD_NEXT, #name);                                                 \
        return MEMORY_FAILS ? (failure) : real(__VA_ARGS__);                                       \
    }
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int file, off_t from),
     at, size, access, flags, file, from)
WRAP(FILE *, fopen, nullptr, (const char *path, const char *mode), path, mode)
WRAP(DIR *, opendir, nullptr, (const char *path), path)
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *options, void *(*run)(void *), void *argument),
     thread, options, run, argument)
#endif

// Files -------------------------------------------------------------------------------------------

int open(const char *path, int flags, ...) {
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE, creates = is_nameless || flags & O_CREAT;
    va_list arguments;
    va_start(arguments, flags);
    int mode = creates ? va_arg(arguments, int) : 0;
    va_end(arguments);
    if (is_nameless && *get_setting("FAULT_NAMED")) {
        errno = EOPNOTSUPP;
        return -1;
    }
    if (creates && FILES_FAIL) return -1;
    int file = (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    if (file >= 0 && file < MAX_DESCRIPTORS) is_draft[file] = creates;
    return file;
}

int fallocate(int file, int mode, off_t offset, off_t size) {
    return FILES_FAIL ? -1 : (int)syscall(SYS_fallocate, file, mode, offset, size);
}

// Large writes are always partial, as POSIX allows.
ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset) {
    size_t part = size > 16384 ? size / 2 : size;
    return FILES_FAIL ? -1 : syscall(SYS_pwrite64, file, bytes, part, offset);
}

// Network file systems report a failed write only here.
int close(int file) {
    bool fails = file >= 0 && file < MAX_DESCRIPTORS && is_draft[file] && FILES_FAIL;
    return syscall(SYS_close, file) != 0 || fails ? -1 : 0;
}

int linkat(int from_directory, const char *from, int to_directory, const char *to, int flags) {
    return FILES_FAIL ? -1
                      : (int)syscall(SYS_linkat, from_directory, from, to_directory, to, flags);
}

// Renaming a file back to its previous name succeeds even on a full disk.
int rename(const char *from, const char *to) {
    static bool has_failed;
    if (!has_failed && (has_failed = FILES_FAIL)) return -1;
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
