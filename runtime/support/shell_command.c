#include "runtime/support/shell_command.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { NULL_DEVICE = -1, POLL_INTERVAL_NANOSECONDS = 5'000'000 };

// The time in seconds that an interrupted command gets between SIGTERM and SIGKILL.
static constexpr double termination_timeout = 2;

// The watchdog leads the command's process group. Its standard input is a pipe from this process,
// which reaches its end however this process dies.
static constexpr char watchdog_script[] =
    "trap '' TERM; read -r line; kill -TERM 0; rm -rf -- \"$1\"; kill -KILL 0";

typedef struct Shell {
    const char *script, *argument;
    int input, output; // descriptors, or NULL_DEVICE
    pid_t group;       // 0 for a new process group
} Shell;

static int redirect_stream(posix_spawn_file_actions_t *actions, int stream, int descriptor) {
    return descriptor == NULL_DEVICE
               ? posix_spawn_file_actions_addopen(actions, stream, "/dev/null", O_RDWR, 0)
               : posix_spawn_file_actions_adddup2(actions, descriptor, stream);
}

// The shell does not inherit the signals that this process ignores or blocks.
static int start_shell(Shell shell, pid_t *process) {
    sigset_t all_signals, no_signals;
    sigfillset(&all_signals);
    sigemptyset(&no_signals);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all_signals);
    posix_spawnattr_setsigmask(&attributes, &no_signals);
    posix_spawnattr_setpgroup(&attributes, shell.group);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETPGROUP);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    char *arguments[] = {"sh", "-c", (char *)shell.script, "sh", (char *)shell.argument, nullptr};
    int error = redirect_stream(&actions, STDOUT_FILENO, shell.output);
    if (!error) error = redirect_stream(&actions, STDIN_FILENO, shell.input);
    if (!error) error = posix_spawn(process, "/bin/sh", &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static void reap_process(pid_t process) {
    while (waitpid(process, nullptr, 0) < 0 && errno == EINTR) {
    }
}

// Polls, because the handler of an interrupt may run on another thread.
static int wait_for_command(const Context *context, pid_t process, pid_t group, int *status) {
    double deadline = INFINITY;
    pid_t result;
    while ((result = waitpid(process, status, WNOHANG)) == 0) {
        if (deadline == INFINITY && context->interrupts && context->interrupts->is_pending()) {
            kill(-group, SIGTERM);
            deadline = get_monotonic_seconds() + termination_timeout;
        }
        if (get_monotonic_seconds() > deadline) kill(process, SIGKILL);
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL_NANOSECONDS}, nullptr);
    }
    return result < 0 ? errno : deadline < INFINITY ? EINTR : 0;
}

static int run_in_group(const Context *context, ShellCommand command, pid_t group, int *status) {
    pid_t process;
    int error = start_shell((Shell){.script = command.script,
                                    .argument = command.argument,
                                    .input = NULL_DEVICE,
                                    .output = command.output,
                                    .group = group},
                            &process);
    return error ? error : wait_for_command(context, process, group, status);
}

typedef struct Watchdog {
    pid_t process;
    int pipe_ends[2];
} Watchdog;

static void stop_watchdog(void *resource) {
    const Watchdog *watchdog = resource;
    if (watchdog->process) {
        kill(-watchdog->process, SIGKILL);
        reap_process(watchdog->process);
    }
    close(watchdog->pipe_ends[0]);
    close(watchdog->pipe_ends[1]);
}

int start_watchdog(Arena *arena, const char *directory, pid_t *group) {
    Watchdog *watchdog = NEW(arena, Watchdog);
    if (pipe2(watchdog->pipe_ends, O_CLOEXEC) != 0) return errno;
    arena_defer(arena, stop_watchdog, watchdog);
    int error = start_shell((Shell){.script = watchdog_script,
                                    .argument = directory,
                                    .input = watchdog->pipe_ends[0],
                                    .output = NULL_DEVICE},
                            group);
    if (!error) watchdog->process = *group;
    return error;
}

int run_shell_command(const Context *context, ShellCommand command, int *status) {
    Arena *arena = arena_new(context->arena);
    pid_t group = 0;
    int error = start_watchdog(arena, command.temporary_directory, &group);
    if (!error) error = run_in_group(context, command, group, status);
    arena_free(arena);
    return error;
}
