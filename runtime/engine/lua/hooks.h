// Lua hooks: functions that rules call, run in a sandbox with bounded time and memory.
#pragma once

#include "runtime/ir/datum.h"
#include "runtime/support/source_location.h"

typedef struct Hooks Hooks;

// A global function that a chunk defines.
typedef struct Hook {
    const char *name;
    Span span;           // the line that defines it
    int parameter_count; // -1 if it is variadic
} Hook;
typedef Vec(Hook) HookList;

typedef struct HookError {
    Span span; // the innermost line of Lua that was running
    const char *message;
} HookError;

// The callbacks through which a hook accesses the model. Each returns nullptr or an error message,
// and must not call a hook.
typedef struct HookHost {
    // `value:name(...)` and `qcc.name(...)`: one of the language's built-in functions. Operators
    // on values call "+", "-", "*", "/", "negate" and "==". A match failure reaches Lua as `false,
    // reason`.
    const char *(*call)(void *caller, const char *name, DatumList arguments, Datum *result);
    // `option.name`
    const char *(*option)(void *caller, const char *name, Datum *result);
    // `print(...)` at `span`. It cannot fail.
    void (*print)(void *caller, Span span, const char *text);
    void *caller;
} HookHost;

// The result has the lifetime of `context`.
Hooks *hooks_new(Context *context);

// Runs the chunk `code`, and appends the global functions that it defines to `defined`, sorted by
// line. All chunks share their globals; a later definition replaces an earlier one.
bool hooks_load(Hooks *hooks, Span code, HookList *defined, HookError *error);

// Calls `hook`. If it returns `false, "reason"`, `result` is a false datum with that reason.
// `result` is allocated in `arena`. A type is passed to Lua as its name. The globals that chunks
// have defined are read-only from the first call on.
bool hooks_call(Hooks *hooks, const Hook *hook, DatumList arguments, HookHost host, Arena *arena,
                Datum *result, HookError *error);
