// State shared by one run of qcc: its arena, thread count, diagnostics and host callbacks.
#pragma once

#include "runtime/support/arena.h"
#include "runtime/support/map.h"
#include "runtime/support/text.h"
#include "runtime/support/vec.h"

#include <stdint.h>

// Also the command's exit status.
typedef enum Status { STATUS_OK, STATUS_BAD_INPUT, STATUS_BAD_USAGE, STATUS_LIMIT_NOT_MET } Status;

// Host callbacks that postpone signals such as SIGINT while temporary files exist.
typedef struct InterruptHooks {
    void (*postpone)(Arena *arena); // until the arena is freed
    bool (*is_pending)();           // called on any thread
} InterruptHooks;

typedef struct Context {
    Arena *arena;
    int threads;                  // at least 1
    struct TensorStore *tensors;  // created on first use by runtime/tensor
    struct SymbolTable *symbols;  // created on first use by runtime/ir/symbolic.c
    Map inputs;                   // see file.h
    struct Outputs *outputs;      // see output.h
    struct FlagUsage *flag_usage; // see flag_usage.h; nullptr for a single graph

    Strings op_libraries; // the files of --op-library, with kernels for each model that is run
    const struct HostQueries *host_queries; // see runtime/engine/engine.h; optional

    Status status;
    const char *error;        // the first failure
    bool error_is_diagnostic; // `error` is a formatted diagnostic with a source location
    Strings warnings;
    Strings notes; // for the summary, such as the shape that images were resized to

    // Optional. Called only on the thread that owns the context. It is called with a null `task`
    // before any output is printed.
    void (*on_progress)(void *host, const char *task, uint64_t done, uint64_t total);
    void *host;
    const InterruptHooks *interrupts; // optional
} Context;

// Record an error and return false. A message starts in lower case, names the file or tensor that
// caused the error, and has no final period.
PRINTF_LIKE(2) bool fail(Context *context, const char *format, ...);
PRINTF_LIKE(2) bool fail_usage(Context *context, const char *format, ...);
PRINTF_LIKE(2) bool fail_limit(Context *context, const char *format, ...);
// Prepends "`location`: " to the current error. Returns false.
bool prefix_error(Context *context, const char *location);
// Clears the recorded error, for a caller that has handled it and continues.
void clear_error(Context *context);

PRINTF_LIKE(2) void warn_user(Context *context, const char *format, ...);
PRINTF_LIKE(2) void add_note(Context *context, const char *format, ...);
void report_progress(Context *context, const char *task, uint64_t done, uint64_t total);
// Postpones interrupts until `arena` is freed.
void postpone_interrupts(const Context *context, Arena *arena);

// Reads a monotonic clock. Use it only for reports: no result may depend on it.
double get_monotonic_seconds();
// Likewise for the CPU time of the calling thread.
double get_thread_cpu_seconds();
