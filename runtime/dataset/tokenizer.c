#include "runtime/dataset/tokenizer.h"

#include "runtime/support/install_directory.h"
#include "runtime/support/temporary_file.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static const char script[] = {
#embed "tokenize_text.py" suffix(, 0)
};

// The child process -------------------------------------------------------------------------------

static const char *find_environment_python(Arena *arena, const char *environment) {
    const char *path = environment ? format(arena, "%s/bin/python", environment) : nullptr;
    return path && access(path, X_OK) == 0 ? path : nullptr;
}

static const char *find_python(Arena *arena) {
    const char *path = getenv("QCC_PYTHON");
    if (path && *path) return path;
    path = find_environment_python(
        arena, format(arena, "%s/.qcc-venv", find_install_directory(arena).directory));
    if (!path) path = find_environment_python(arena, getenv("VIRTUAL_ENV"));
    return path ? path : "python3";
}

static void close_descriptor(void *descriptor) {
    close(*(int *)descriptor);
}

// Returns a descriptor that is closed with `arena`, or -1 with errno set.
static int open_capture_file(Arena *arena) {
    int *descriptor = NEW(arena, int);
    *descriptor = file_open_unlinked();
    if (*descriptor >= 0) arena_defer(arena, close_descriptor, descriptor);
    return *descriptor;
}

// Returns 0, or an errno.
static int read_capture_file(Arena *arena, int descriptor, ByteString *contents) {
    off_t size = lseek(descriptor, 0, SEEK_END);
    if (size < 0) return errno;
    char *bytes = arena_alloc(arena, (size_t)size + 1, 1);
    *contents = (ByteString){.bytes = bytes, .length = (size_t)size};
    return file_read_at(descriptor, bytes, (size_t)size, 0);
}

// Returns 0, or an errno.
static int spawn_process(const char *const *arguments, int output, int messages, pid_t *process) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) return error;
    error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawnp(process, arguments[0], &actions, nullptr, (char *const *)arguments,
                             environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

// Runs a process to its end, and captures its standard streams. Returns 0, or an errno.
static int run_process(Arena *arena, const char *const *arguments, ByteString *output,
                       ByteString *messages) {
    int output_file = open_capture_file(arena);
    int message_file = output_file < 0 ? -1 : open_capture_file(arena);
    if (message_file < 0) return errno;
    pid_t process;
    int error = spawn_process(arguments, output_file, message_file, &process);
    if (error) return error;
    // The output shows whether the script succeeded, even if the host ignores SIGCHLD.
    while (waitpid(process, nullptr, 0) < 0 && errno == EINTR) {
    }
    error = read_capture_file(arena, output_file, output);
    return error ? error : read_capture_file(arena, message_file, messages);
}

// Its result --------------------------------------------------------------------------------------

// tokenize_text.py describes the layout. False if `output` is incomplete.
static bool parse_output(Arena *arena, ByteString output, TokenizedText *text) {
    enum { HEADER_SIZE = 3 };
    size_t word_count = output.length / sizeof(int32_t), offset = HEADER_SIZE;
    if (word_count < HEADER_SIZE) return false;
    int32_t *words = arena_copy(arena, output.bytes, output.length);
    *text = (TokenizedText){.padding_id = words[1], .has_unused_text = words[2]};
    while (offset < word_count) {
        size_t length = (uint32_t)words[offset++];
        PUSH(arena, text->rows, (TokenRow){.ids = words + offset, .length = length});
        offset += length;
    }
    return offset == word_count && text->rows.count && text->rows.count == (size_t)words[0];
}

static const char *get_last_line(Arena *arena, ByteString text) {
    size_t end = text.length;
    while (end && text.bytes[end - 1] == '\n') end--;
    size_t start = end;
    while (start && text.bytes[start - 1] != '\n') start--;
    return string_escape(arena, string_copy(arena, text.bytes + start, end - start));
}

bool tokenize_text(Context *context, TokenizerRequest request, TokenizedText *text) {
    Arena *arena = arena_new(context->arena);
    const char *python = find_python(arena);
    // -P keeps the working directory out of the module search path.
    const char *arguments[] = {python,
                               "-P",
                               "-c",
                               script,
                               request.text_path,
                               request.tokenizer_path,
                               request.cuts_windows ? "windows" : "records",
                               format(arena, "%zu", request.max_length),
                               format(arena, "%zu", request.max_row_count),
                               nullptr};
    ByteString output = {}, messages = {};
    int error = run_process(arena, arguments, &output, &messages);
    bool succeeded = !error && parse_output(context->arena, output, text);
    if (error)
        fail(context,
             "cannot run %s to tokenize %s: %s. Set QCC_PYTHON to a Python interpreter that has "
             "the `tokenizers` package",
             python, request.text_path, strerror(error));
    else if (!succeeded)
        fail(context, "cannot tokenize %s: %s", request.text_path,
             messages.length ? get_last_line(arena, messages)
                             : format(arena, "%s ended without a result", python));
    arena_free(arena);
    return succeeded;
}
