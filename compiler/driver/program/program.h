// The qcc executable, which wraps the driver. Only this directory handles terminals, signals and
// argv.
#pragma once

#include "compiler/driver/driver.h"

// Fills in the driver's command line. `arguments[0]` is skipped.
bool parse_arguments(Driver *driver, const Command *command, int count, char **arguments);
void print_help(const Command *selected);

// Reports long-running tasks on standard error: as a bar on a terminal, and otherwise as lines.
// With `prints_json`, the lines hold JSON, also on a terminal.
void progress_attach(Context *context, bool prints_json);

// Ctrl-C, and the other signals that ask a process to end.
extern const InterruptHooks signal_interrupts;
