// Running a user's shell command, so that none of its processes outlives it.
#pragma once

#include "runtime/support/context.h"

#include <sys/types.h>

typedef struct ShellCommand {
    const char *script;   // for /bin/sh
    const char *argument; // its $1
    int output;           // the descriptor for its standard output
    // Removed if this process dies while the command runs. Otherwise the caller removes it.
    const char *temporary_directory;
} ShellCommand;

// Runs the command without standard input, and then kills the processes that it left behind. Stores
// its wait status in `status`. Returns 0 or an errno, which is EINTR if an interrupt is pending.
int run_shell_command(const Context *context, ShellCommand command, int *status);

// Starts a process that leads the new process group `group`. If this process dies before `arena` is
// freed, it removes `directory` and kills the group. Returns 0 or an errno.
int start_watchdog(Arena *arena, const char *directory, pid_t *group);
