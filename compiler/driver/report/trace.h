// Tracing of a run, for --trace, --dump and `qcc explain`.
#pragma once

#include "compiler/driver/driver.h"

// Installs an observer on the command line's job that prints the output of --trace and --dump. It
// forwards each event to the job's previous observer. False after `fail`.
bool install_tracer(Driver *driver);
