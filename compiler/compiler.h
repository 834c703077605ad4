// Compiles rule files into the rules that the engine runs.
#pragma once

#include "grammar/syntax.h"

enum { MAX_RULE_FILE_SIZE = 16 << 20, MAX_OPERATOR_REFERENCES = 1 << 20 };

typedef struct CompileResult {
    const Rules *rules;      // nullptr if there is an error
    Diagnostics diagnostics; // sorted by file and line
    size_t error_count;
} CompileResult;

// Each of `paths` is a directory, a file, or "std" for `standard_directory`. Later paths take
// precedence over earlier ones. Returns false after `fail` if a path cannot be read; an error
// inside a file is reported as a diagnostic.
bool compile_rules(Context *context, Strings paths, const char *standard_directory,
                   CompileResult *compiled);

// Adds warnings about rules and settings that shadow others or have ambiguous precedence. It
// compares every pair, so only `qcc check` calls it. `compiled` must have no errors.
void lint_rules(Context *context, CompileResult *compiled);

// Returns the compiled rules, or nullptr after `fail` with the first error.
const Rules *compile_rules_or_fail(Context *context, Strings paths, const char *standard_directory);

// Returns the path that an argument of -r denotes. "std" is `standard_directory`, and
// "std/optional/NAME" is one of its optional files, unless that path exists.
const char *resolve_rules_path(Arena *arena, const char *name, const char *standard_directory);
