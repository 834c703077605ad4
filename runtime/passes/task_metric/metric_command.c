// Scores a model with the shell command of --metric-command.
#include "runtime/onnx/onnx.h"
#include "runtime/passes/task_metric/scorers.h"
#include "runtime/support/file.h"
#include "runtime/support/output.h"
#include "runtime/support/shell_command.h"
#include "runtime/support/temporary_directory.h"
#include "runtime/support/temporary_file.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TAIL_SIZE = 4096, MAX_QUOTED_LENGTH = 80 };

static size_t get_trimmed_length(const char *text, size_t length) {
    while (length && isspace((unsigned char)text[length - 1])) length--;
    return length;
}

// The model's path is the shell's $1, so it needs no escaping.
static const char *build_script(Arena *arena, const char *command) {
    static constexpr char placeholder[] = "{model}";
    if (!strstr(command, placeholder))
        return format(arena, "%.*s \"$1\"", (int)get_trimmed_length(command, strlen(command)),
                      command);
    Text script = {.arena = arena};
    for (const char *match; (match = strstr(command, placeholder));
         command = match + strlen(placeholder))
        text_add(&script, "%.*s\"$1\"", (int)(match - command), command);
    text_add(&script, "%s", command);
    return text_get_string(&script);
}

// The command may change its directory. Links are not resolved, because a model's external data is
// beside the link.
static const char *make_path_absolute(Arena *arena, const char *path) {
    char directory[PATH_MAX];
    return *path != '/' && getcwd(directory, sizeof directory)
               ? format(arena, "%s/%s", directory, path)
               : path;
}

// Commits the files apart from the outputs of the run.
static bool save_candidate(const TaskMetric *metric, const Model *model, const char *path) {
    Context *context = model->context;
    struct Outputs *run_outputs = context->outputs;
    context->outputs = nullptr;
    SaveOptions options = {.size_limit = metric->uses_external_data ? 1 : 0};
    bool is_saved = onnx_save(model, path, options, nullptr) && outputs_commit(context);
    outputs_discard(context);
    context->outputs = run_outputs;
    return is_saved;
}

// Returns the last line that is not blank, or nullptr with errno set.
static const char *read_last_line(Arena *arena, int descriptor) {
    off_t end = lseek(descriptor, 0, SEEK_END);
    if (end < 0) return nullptr;
    size_t size = end < MAX_TAIL_SIZE ? (size_t)end : MAX_TAIL_SIZE;
    char *tail = NEW_ARRAY(arena, char, size + 1);
    if ((errno = file_read_at(descriptor, tail, size, end - (off_t)size))) return nullptr;
    size_t start = get_trimmed_length(tail, size);
    tail[start] = '\0';
    while (start && tail[start - 1] != '\n' && tail[start - 1] != '\r') start--;
    return tail + start;
}

static bool read_score(Context *context, Arena *arena, int descriptor, double *score) {
    const char *line = read_last_line(arena, descriptor);
    if (!line)
        return fail(context, "cannot read the output of the metric command: %s", strerror(errno));
    if (!*line) return fail(context, "the metric command printed nothing; expected a number");
    char *end;
    *score = strtod(line, &end);
    return !*end || fail(context,
                         "the last line that the metric command printed is '%.*s'; expected only "
                         "a number",
                         MAX_QUOTED_LENGTH, line);
}

static bool run_to_completion(Context *context, ShellCommand command) {
    int status, error = run_shell_command(context, command, &status);
    if (error == EINTR) return fail(context, "interrupted while the metric command was running");
    if (error) return fail(context, "cannot run the metric command: %s", strerror(error));
    if (WIFSIGNALED(status))
        return fail(context, "the metric command was ended by a signal: %s",
                    strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ||
           fail(context, "the metric command exited with status %d", WEXITSTATUS(status));
}

static void close_descriptor(void *descriptor) {
    if (*(int *)descriptor >= 0) close(*(int *)descriptor);
}

bool run_metric_command(Context *context, const TaskMetric *metric, const Model *model,
                        const char *path, double *score) {
    Arena *arena = arena_new(context->arena);
    int *output = BOX(arena, int, -1);
    arena_defer(arena, close_descriptor, output);
    const char *directory = create_temporary_directory(context, arena);
    if (!directory || (*output = file_open_unlinked()) < 0)
        return file_fail(context, "write to", get_temporary_directory(),
                         format(arena, "%s (set TMPDIR)", strerror(errno)));
    if (!path && !save_candidate(metric, model, path = format(arena, "%s/model.onnx", directory)))
        return false;

    ShellCommand command = {.script = build_script(arena, metric->command),
                            .argument = make_path_absolute(arena, path),
                            .output = *output,
                            .temporary_directory = directory};
    // After a failure, `arena` lasts as long as the context. Freeing it would deliver a postponed
    // interrupt before the error is reported.
    if (!run_to_completion(context, command) || !read_score(context, arena, *output, score))
        return false;
    arena_free(arena);
    return true;
}
