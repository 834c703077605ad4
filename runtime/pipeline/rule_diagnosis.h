// Why a rule did or did not fire in a run, for `qcc explain --rule`, `qcc test` and warnings.
#pragma once

#include "runtime/engine/rule_monitor.h"
#include "runtime/passes/compilation.h"

// Attempts that failed at the same part of a rule, for the same reason.
typedef struct FailureGroup {
    RuleAttempts attempts; // not empty
    size_t index;          // in the order of their first attempts
} FailureGroup;

typedef struct RuleDiagnosis {
    const Rule *rule;
    RuleAttempts firings;
    Vec(FailureGroup *) failures; // the deepest match first
    const char *inactive_reason;  // why the rule applied to no node at all, or nullptr
    bool is_for_other_runs;       // that is by design: it is for another mode, target or command
    Strings unmatched_globs;      // of `named`
} RuleDiagnosis;

// `rule` must be watched by the monitor of the finished `compilation`. If `node_glob` is not
// nullptr, only the nodes that it selects are included.
RuleDiagnosis diagnose_rule(const Compilation *compilation, const Rule *rule,
                            const char *node_glob);

// Formats "at NODE, REASON; DETAIL (LOCATION)" for the deepest match, or else the inactive reason.
const char *format_unfired_reason(Arena *arena, const RuleDiagnosis *diagnosis);
